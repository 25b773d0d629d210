package client

import (
	"context"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
)

// Log is what a Stream and a Topic have in common.
type Log[E Typed] struct {
	client             *Client
	types              eventTypes[E]
	set, stream, topic string
	wholeSet           bool
}

// checkName keeps a stream whose name is empty from selecting every stream of its set.
func (l Log[E]) checkName() error {
	if l.stream == "" && l.topic == "" && !l.wholeSet {
		return commands.Validation.Errorf("the name of the stream or topic is empty; give one, or use the Set itself for all its streams")
	}
	return nil
}

func (l Log[E]) wire(options ...PurgeOption) *commands.Log {
	return &commands.Log{Set: l.set, Stream: l.stream, Topic: l.topic, Generation: collect(options).generation}
}

// A Head is where a stream or a topic stands.
type Head struct {
	// Generation counts from 1, and rises when the stream is deleted.
	Generation uint64
	// FirstRevision is the oldest event that has not been purged.
	FirstRevision uint64
	// Revision is the latest event, and the one to Expect. It is 0 before the first.
	Revision uint64
}

func newHead(h *commands.Head) Head {
	return Head{Generation: h.GetGeneration(), FirstRevision: h.GetFirstRevision(), Revision: h.GetRevision()}
}

// Head says where the log stands.
func (l Log[E]) Head(ctx context.Context) (Head, error) {
	return l.client.head(ctx, l.wire())
}

func (c *Client) head(ctx context.Context, log *commands.Log) (Head, error) {
	page, err := Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{Log: log, Before: new(uint64(1))})
	return newHead(page.GetHead()), err
}

// Read yields the retained events, oldest first, up to the head as it was when the read began.
func (l Log[E]) Read(ctx context.Context) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{Limit: commands.MaxPageItems})
}

// ReadAfter is Read from above a revision. It fails with HistoryUnavailable rather than skip any.
func (l Log[E]) ReadAfter(ctx context.Context, revision uint64) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{After: &revision, Limit: commands.MaxPageItems})
}

// ReadBackward yields the retained events, newest first.
func (l Log[E]) ReadBackward(ctx context.Context) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{Direction: "backward"})
}

func (l Log[E]) read(ctx context.Context, request *commands.ReadStreamRequest) iter.Seq2[Event[E], error] {
	request.Log = l.wire()
	return items(Pages(ctx, l.client, commands.OpReadStream, request), (*commands.StreamPage).GetEvents, l.types.decode)
}

// Page is one page of Read.
func (l Log[E]) Page(ctx context.Context, limit int, cursor string) (Page[Event[E]], error) {
	return l.page(ctx, "forward", limit, cursor)
}

// PageBackward is one page of ReadBackward.
func (l Log[E]) PageBackward(ctx context.Context, limit int, cursor string) (Page[Event[E]], error) {
	return l.page(ctx, "backward", limit, cursor)
}

func (l Log[E]) page(ctx context.Context, direction string, limit int, cursor string) (Page[Event[E]], error) {
	request := &commands.ReadStreamRequest{Log: l.wire(), Direction: direction, Limit: pageLimit(limit), Cursor: cursor}
	return page(ctx, l.client, commands.OpReadStream, request, (*commands.StreamPage).GetEvents, l.types.decode)
}

// Follow yields the events above a sequence (not a revision), and then each new one, across
// failures of nodes. It ends only with an error, such as the context's.
func (l Log[E]) Follow(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	if err := l.checkName(); err != nil {
		return func(yield func(Event[E], error) bool) { yieldError(yield, err) }
	}
	request := &commands.ReadEventsRequest{Sets: []string{l.set}, Stream: l.stream, After: after, Limit: commands.MaxPageItems}
	if l.topic != "" {
		request.Sets, request.Topics = nil, []string{l.topic}
	}
	return items(l.client.Follow(ctx, request), (*commands.EventPage).GetEvents, l.types.decode)
}

// Purge drops the events up to and including a revision. For more than
// commands.MaxWork events, see Client.Purge.
func (l Log[E]) Purge(through uint64, options ...PurgeOption) Mutation {
	return l.client.mutation(&commands.Mutation{Purge: &commands.Purge{Log: l.wire(options...), Through: through}}, nil)
}

// Erase removes the bodies of the events in a range of revisions, and the stream's snapshot.
// For more than commands.MaxWork events, see Client.Erase.
func (l Log[E]) Erase(from, through uint64, options ...PurgeOption) Mutation {
	return l.client.mutation(&commands.Mutation{Erase: &commands.Erase{Log: l.wire(options...), From: &from, Through: &through}}, nil)
}

// EraseFields is Erase for only what the pointers name, such as /data/student, /headers/ip and
// /tags/student:ada. TagPointer makes the last kind.
func (l Log[E]) EraseFields(from, through uint64, pointers []string, options ...PurgeOption) Mutation {
	erase := &commands.Mutation{Erase: &commands.Erase{Log: l.wire(options...), From: &from, Through: &through, Pointers: append([]string{}, pointers...)}}
	return l.client.mutation(erase, erase.Validate())
}

// TagPointer names a tag for an erase.
func TagPointer(tag string) string { return string(jsontext.Pointer("/tags").AppendToken(tag)) }

// Group names a group that reads this log.
func (l Log[E]) Group(name string) *Group[E] { return &Group[E]{log: l, name: name} }
