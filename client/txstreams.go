package client

import (
	"cmp"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// A TxStream is a stream within a transaction. Its fields follow the transaction's writes. In the
// events that the reducer gets for those, Sequence is zero, and Time is by this machine's clock.
type TxStream[S any, E Typed] struct {
	State S
	// Revision is 0 for a stream without events.
	Revision uint64

	tx         *Tx
	aggregate  *Aggregate[S, E]
	name       string
	generation uint64
}

// In loads a stream's state within a transaction, which then depends on it. Asked again, it returns
// the same TxStream.
func (a *Aggregate[S, E]) In(tx *Tx, stream string) *TxStream[S, E] {
	tx.enter(a.set.client)
	held := tx.item(item{true, a.set.name, stream})
	for _, handle := range held.handles {
		if same, ok := handle.(*TxStream[S, E]); ok && same.aggregate == a {
			return same
		}
	}
	state := a.loadIn(tx, stream)
	handle := &TxStream[S, E]{State: state.Value, Revision: state.Revision, tx: tx, aggregate: a, name: stream, generation: state.Generation}
	tx.hold(held, handle)
	return handle
}

// loadIn returns a stream's state as it was before the transaction.
func (a *Aggregate[S, E]) loadIn(tx *Tx, stream string) State[S] {
	state, err := a.load(tx.ctx, tx.reader, stream, false)
	tx.must(err)
	tx.must(a.keepSnapshot(tx, stream, state))
	check := a.set.Stream(stream).check(state.Generation, state.Revision)
	tx.item(item{true, a.set.name, stream}).check = check
	tx.noteRead(state.cut, check)
	return state
}

func (a *Aggregate[S, E]) keepSnapshot(tx *Tx, stream string, state State[S]) error {
	if a.reducer.SnapshotEvery == 0 || state.applied < a.reducer.SnapshotEvery {
		return nil
	}
	store := a.StoreSnapshot(stream, state)
	store.from = nil // A projection's handles act in the partition of its event.
	_, err := tx.client.Commit(tx.ctx, "", store)
	switch {
	case commands.AsProblem(err).GetStored():
		return nil // The stream or its snapshot has moved on.
	case errors.Is(err, commands.UnknownWriteOutcome):
		return errors.Join(commands.Unavailable.Errorf("storing a snapshot got no answer, and nothing was appended; try again"), tx.ctx.Err())
	}
	return err
}

// Append adds an event, and applies it to State.
func (s *TxStream[S, E]) Append(event E, options ...AppendOption) {
	s.AppendAll([]E{event}, options...)
}

// AppendAll is Append for any number of events.
func (s *TxStream[S, E]) AppendAll(events []E, options ...AppendOption) {
	if len(events) > 0 {
		s.tx.Add(s.aggregate.set.Stream(s.name).AppendAll(events, options...))
	}
}

func (s *TxStream[S, E]) follow(m *commands.Mutation) error {
	switch {
	case m.DeleteStream != nil:
		s.State, s.Revision, s.generation = s.aggregate.initial(), 0, s.generation+1
		return nil
	case m.Append.SkipKnown:
		return commands.Validation.Errorf("with SkipKnown, the state of stream %q is unknown until the commit; leave it out in a transaction that reads the stream", s.name)
	}
	state, now := State[S]{Value: s.State, Revision: s.Revision}, timestamppb.Now()
	events := make([]*commands.Event, len(m.Append.Events))
	for i, e := range m.Append.Events {
		events[i] = &commands.Event{
			Set: m.Append.Set, Stream: s.name, Generation: s.generation, Revision: s.Revision + uint64(i) + 1, Time: now,
			Id: e.GetId(), Type: e.GetType(), SchemaVersion: cmp.Or(e.GetSchemaVersion(), 1), Key: e.GetKey(), Occurred: e.GetOccurred(),
			Data: e.GetData(), Headers: e.GetHeaders(), Tags: e.GetTags(), Erased: e.GetErased(),
		}
	}
	decoded, err := s.aggregate.decode(events)
	if err == nil {
		err = s.aggregate.apply(s.tx.ctx, &state, decoded)
	}
	s.State, s.Revision = state.Value, state.Revision
	return err
}
