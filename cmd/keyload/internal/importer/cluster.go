package importer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/commands"
)

// A Cluster gets one request answered, in the partition that is imported or exported. It gives a
// write a new command ID, and retries under that.
type Cluster func(context.Context, *commands.Operation, commands.Request) (commands.Message, error)

func call[Q commands.Request, R commands.Message](ctx context.Context, c Cluster, op commands.Op[Q, R], request Q) (R, error) {
	reply, err := c(ctx, op.Operation, request)
	typed, _ := reply.(R)
	return typed, err
}

// readsInFlight is how many streams are read at once.
const readsInFlight = 32

// A logName names a stream or a topic.
type logName struct{ set, stream, topic string }

func logOf(m *commands.Mutation) logName {
	return logName{m.Append.GetSet(), m.Append.GetStream(), m.Publish.GetTopic()}
}

func storedIn(e *commands.Event) logName { return logName{e.Set, e.Stream, e.Topic} }

func (l logName) key() scratch.Key { return scratch.Key{}.And(l.set).And(l.stream).And(l.topic) }

// clone frees a name that is kept from the record or the payload that it points into.
func (l logName) clone() logName {
	return logName{strings.Clone(l.set), strings.Clone(l.stream), strings.Clone(l.topic)}
}

func (l logName) resource() logName { return logName{set: l.set, topic: l.topic} }

// A logSet holds names, up to a limit that its user gives.
type logSet map[logName]bool

func (s *logSet) add(log logName, limit int) {
	if *s == nil {
		*s = logSet{}
	}
	if len(*s) < limit && !(*s)[log] {
		(*s)[log.clone()] = true
	}
}

func (l logName) String() string {
	if l.topic != "" {
		return fmt.Sprintf("topic %q", l.topic)
	}
	return fmt.Sprintf("stream %q of set %q", l.stream, l.set)
}

// adding returns the mutation that adds events to the log, and leaves out those that it has.
func (l logName) adding(events ...*commands.NewEvent) *commands.Mutation {
	if l.topic != "" {
		return &commands.Mutation{Publish: &commands.Publish{Topic: l.topic, Events: events, SkipKnown: true}}
	}
	return &commands.Mutation{Append: &commands.Append{Set: l.set, Stream: l.stream, Events: events, SkipKnown: true}}
}

// readLog hands visit a log's retained events, until it returns false.
func (c Cluster) readLog(ctx context.Context, log logName, pageSize uint32, visit func([]*commands.Event) bool) (*commands.Head, error) {
	request := &commands.ReadStreamRequest{Log: &commands.Log{Set: log.set, Stream: log.stream, Topic: log.topic}, Limit: pageSize, MaxBytes: 2 << 20}
	for {
		page, err := call(ctx, c, commands.OpReadStream, request)
		if err != nil || !visit(page.Events) || !page.More.GetHasMore() {
			return page.GetHead(), err
		}
		request.Cursor, request.Limit = page.More.Cursor, commands.MaxPageItems
	}
}

// readEvents hands visit the events that a request selects, until it returns false.
func (c Cluster) readEvents(ctx context.Context, request *commands.ReadEventsRequest, visit func([]*commands.Event) bool) error {
	for request.Limit = commands.MaxPageItems; ; {
		page, err := call(ctx, c, commands.OpReadEvents, request)
		if err != nil || !visit(page.Events) || !page.HasMore {
			return err
		}
		request.After = page.Next
	}
}

// try returns the refusal, if any, that a mutation would get. Unlike a read, that needs only the
// write permission, and sees what was purged.
func (c Cluster) try(ctx context.Context, m *commands.Mutation) error {
	// INVARIANT(import-probe-writes-nothing): A mutation is tried in a commit that is sure to be refused.
	stop, never := logOf(m).adding(m.Events()...), new(uint64(math.MaxUint64))
	if stop.Append != nil {
		stop.Append.Generation = never
	} else {
		stop.Publish.Generation = never
	}
	_, err := call(ctx, c, commands.OpCommit, &commands.CommitRequest{Mutations: []*commands.Mutation{m, stop}})
	if errors.Is(err, commands.TokenInvalidated) {
		return nil
	}
	return err
}

// has reports whether the cluster has taken a mutation's one event, as far as the key may write there.
func (c Cluster) has(ctx context.Context, m *commands.Mutation) (bool, error) {
	probe := logOf(m).adding(m.Events()...)
	if probe.Append != nil {
		probe.Append.SkipKnown = false
	} else {
		probe.Publish.SkipKnown = false
	}
	switch err := c.try(ctx, probe); {
	case errors.Is(err, commands.DuplicateEventID):
		return true, nil
	case errors.Is(err, commands.Conflict), errors.Is(err, commands.PermissionDenied):
		return false, nil
	default:
		return false, err
	}
}

// hasEntry is has for an event as it is read now, or as it was formerly.
func (c Cluster) hasEntry(ctx context.Context, e entry) (bool, error) {
	if known, err := c.has(ctx, e.mutation); known || err != nil || e.former == nil {
		return known, err
	}
	return c.has(ctx, e.former)
}
