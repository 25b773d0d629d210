package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/anishathalye/porcupine"

	"github.com/keyload/keyload/commands"
)

// linearizable races appends that expect a revision against reads on every node. It sends each
// append once only, so an unknown outcome stays unknown until the final read settles it.
type linearizable struct {
	Session
	appends atomic.Uint64

	mu         sync.Mutex
	operations map[string][]porcupine.Operation // By stream.
}

// A head is a stream's last revision, and the ID of the command that wrote it.
type head struct {
	revision uint64
	writer   string
}

// A step is an append if it has a writer, and otherwise a read.
type step struct {
	writer   string
	expected uint64
}

// A finding is a step's result: the head that it read or made, or the revision that refused it.
type finding struct {
	head
	refused, unknown bool
}

var streamModel = porcupine.Model{
	Init: func() any { return head{} },
	Step: func(state, input, output any) (bool, any) {
		now, s, f := state.(head), input.(step), output.(finding)
		switch {
		case s.writer == "":
			return f.head == now, now
		case f.refused:
			return s.expected != now.revision && f.revision == now.revision, now
		}
		return s.expected == now.revision && f.revision == now.revision+1, f.head
	},
	DescribeOperation: func(input, output any) string { return fmt.Sprintf("%+v gave %+v", input, output) },
}

func (w *linearizable) Start(context.Context) ([]Actor, error) {
	w.operations = map[string][]porcupine.Operation{}
	var actors []Actor
	for i, e := range w.endpoints {
		actors = append(actors,
			func(ctx context.Context, _ *rand.Rand) error { return w.write(ctx, 2*i) },
			// A reader stays with its node, and so is still there when that node is cut off.
			func(ctx context.Context, _ *rand.Rand) error {
				_, err := w.read(ctx, w.on(e), 2*i+1, w.stream())
				return unless(err, undecided(err))
			})
	}
	return actors, nil
}

// stream moves on now and then, which keeps each history short enough to check.
func (w *linearizable) stream() string { return fmt.Sprint("s", w.appends.Load()/200) }

func (w *linearizable) record(stream string, op porcupine.Operation) {
	op.Return = int64(w.history.Now())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.operations[stream] = append(w.operations[stream], op)
}

func (w *linearizable) read(ctx context.Context, s Session, actor int, stream string) (found head, err error) {
	start := w.history.Now()
	x, err := s.attempt(ctx, 2*firstTimeout, commands.OpReadStream.Operation, &commands.ReadStreamRequest{
		Meta: s.scope(), Log: &commands.Log{Set: set, Stream: stream}, Direction: "backward", Limit: 1,
	})
	if err != nil {
		return found, err
	}
	page := x.reply.(*commands.StreamPage)
	found.revision = page.Head.GetRevision()
	if len(page.Events) > 0 {
		found.writer, err = decode[string](page.Events[0].Data)
	}
	w.record(stream, porcupine.Operation{ClientId: actor, Call: int64(start), Input: step{}, Output: finding{head: found}})
	return found, err
}

// write reads, appends at that revision, and reads again at once.
func (w *linearizable) write(ctx context.Context, actor int) error {
	stream := w.stream()
	before, err := w.read(ctx, w.Session, actor, stream)
	if err != nil {
		return unless(err, undecided(err))
	}
	w.appends.Add(1)
	meta := w.command()
	mutation := appendTo(stream, meta.CommandId)
	mutation.Append.ExpectedRevision = &before.revision
	start := w.history.Now()
	x, err := w.attempt(ctx, 2*firstTimeout, commands.OpCommit.Operation,
		&commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{mutation}})
	var f finding
	switch {
	case err == nil:
		f.head = head{x.reply.(*commands.Receipt).Results[0].GetRevision(), meta.CommandId}
	case errors.Is(err, commands.RevisionConflict):
		f.refused, f.revision = true, commands.AsProblem(err).GetCurrentRevision()
	case errors.Is(err, commands.Unavailable):
		return nil // It is in no history, so the check fails if it was applied after all.
	case undecided(err):
		f.unknown = true
	default:
		return err
	}
	w.record(stream, porcupine.Operation{ClientId: actor, Call: int64(start), Input: step{meta.CommandId, before.revision}, Output: f})
	_, err = w.read(ctx, w.Session, actor, stream)
	return unless(err, undecided(err))
}

func (w *linearizable) Check(ctx context.Context) error {
	for _, stream := range slices.Sorted(maps.Keys(w.operations)) {
		start := w.history.Now()
		writers, err := payloads[string](ctx, w.Session, stream)
		if err != nil {
			return err
		}
		operations := resolve(w.operations[stream], writers, int64(start))
		if result, info := porcupine.CheckOperationsVerbose(streamModel, operations, 0); result != porcupine.Ok {
			page := filepath.Join(w.rig.Dir, "linearizability.html")
			return errors.Join(fmt.Errorf("stream %s is not linearizable: see %s", stream, page),
				porcupine.VisualizePath(streamModel, info, page))
		}
		if err := sameList("appends to "+stream, writers, accepted(operations)); err != nil {
			return err
		}
	}
	return nil
}

// resolve settles unknown appends by the stream's final content, read at the given time. One that
// is there may have happened at any moment after it was sent.
func resolve(recorded []porcupine.Operation, writers []string, readAt int64) []porcupine.Operation {
	var operations []porcupine.Operation
	for _, op := range recorded {
		if op.Output.(finding).unknown {
			writer := op.Input.(step).writer
			place := slices.Index(writers, writer)
			if place < 0 {
				continue
			}
			op.Output, op.Return = finding{head: head{uint64(place + 1), writer}}, math.MaxInt64
		}
		operations = append(operations, op)
	}
	last := head{revision: uint64(len(writers))}
	if len(writers) > 0 {
		last.writer = writers[len(writers)-1]
	}
	return append(operations, porcupine.Operation{Call: readAt, Return: math.MaxInt64, Input: step{}, Output: finding{head: last}})
}

// accepted lists the writers of a linearizable history in the order of their revisions.
func accepted(operations []porcupine.Operation) []string {
	byRevision := map[uint64]string{}
	for _, op := range operations {
		if f := op.Output.(finding); op.Input.(step).writer != "" && !f.refused {
			byRevision[f.revision] = f.writer
		}
	}
	writers := make([]string, len(byRevision))
	for i := range writers {
		writers[i] = byRevision[uint64(i+1)]
	}
	return writers
}
