package client

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/keyload/keyload/commands"
)

// An Aggregate gives each stream of a set a state, and lets decisions depend on it.
type Aggregate[S any, E Typed] struct {
	set     *Set[E]
	reducer Reducer[S, E]
	lossy   string
}

// NewAggregate joins a set and its reducer, which needs at least a Name and Apply.
func NewAggregate[S any, E Typed](set *Set[E], reducer Reducer[S, E]) *Aggregate[S, E] {
	reducer.MaxEvents = cmp.Or(reducer.MaxEvents, commands.MaxWork)
	reducer.MaxStateBytes = cmp.Or(reducer.MaxStateBytes, commands.MaxPayloadBytes)
	return &Aggregate[S, E]{set: set, reducer: reducer, lossy: lossyPart(reflect.TypeFor[S](), map[reflect.Type]bool{})}
}

// Load computes a stream's state from its snapshot and the events after it. If the snapshot is
// another reducer's (FormatUnsupported) or too far behind (BudgetExceeded), call Rebuild.
func (a *Aggregate[S, E]) Load(ctx context.Context, stream string) (State[S], error) {
	return a.load(ctx, a.set.client, stream, false)
}

// LoadFromStart is Load without the snapshot.
func (a *Aggregate[S, E]) LoadFromStart(ctx context.Context, stream string) (State[S], error) {
	return a.load(ctx, a.set.client, stream, true)
}

func (a *Aggregate[S, E]) load(ctx context.Context, c *Client, stream string, fromStart bool) (State[S], error) {
	replay, err := Call(ctx, c, commands.OpReplayStream, &commands.ReplayRequest{
		Set: a.set.name, Stream: stream, Reducer: a.reducer.Name, StateSchema: a.reducer.StateSchema,
		FromStart: fromStart, MaxEvents: a.reducer.MaxEvents,
	})
	if err != nil {
		return State[S]{}, err
	}
	return a.Reduce(ctx, stream, replay)
}

// StoreSnapshot stores a state as it was loaded, whatever has been done to its Value since. It
// fails with RevisionConflict if the stream has got another snapshot meanwhile, or was erased.
func (a *Aggregate[S, E]) StoreSnapshot(stream string, state State[S]) Mutation {
	var err error
	// INVARIANT(snapshot-loses-nothing): A state is stored only if JSON holds all of it.
	if a.lossy != "" {
		err = errors.New("a snapshot would not restore " + a.lossy + "; use exported fields of concrete types, or give the state MarshalJSON and UnmarshalJSON")
	}
	return a.set.client.mutation(&commands.Mutation{StoreSnapshot: &commands.StoreSnapshot{
		Set: a.set.name, Stream: stream, Generation: &state.Generation, Revision: &state.Revision,
		ExpectedVersion: &state.snapshotVersion, Reducer: a.reducer.Name, StateSchema: a.reducer.StateSchema, State: state.encoded,
	}}, err)
}

// Rebuild computes a stream's state from its first event, however long it is, and replaces
// whatever snapshot it has. It checks and applies a page at a time.
func (a *Aggregate[S, E]) Rebuild(ctx context.Context, stream string) (State[S], error) {
	c := a.set.client.linearizable()
	var state State[S]
	for {
		slot, err := Call(ctx, c, commands.OpReplayStream, &commands.ReplayRequest{Set: a.set.name, Stream: stream, Reducer: a.reducer.Name, HeadOnly: true})
		if err != nil {
			return State[S]{}, err
		}
		// INVARIANT(rebuild-forgets-the-erased): What was read before an erase is not stored after it.
		if state.Revision == 0 || slot.GetErasedVersion() > state.snapshotVersion {
			state = State[S]{Value: a.initial(), Generation: slot.Head.GetGeneration()}
		}
		state.snapshotVersion = slot.SnapshotVersion
		if state, err = a.finish(a.catchUp(ctx, c, stream, state)); err != nil || state.Revision == 0 {
			return state, err
		}
		receipt, err := c.Commit(ctx, "", a.StoreSnapshot(stream, state))
		if err == nil {
			state.snapshotVersion = receipt.Results[0].GetVersion()
			return state, nil
		} else if !errors.Is(err, commands.RevisionConflict) {
			return State[S]{}, err
		}
	}
}

// catchUp applies the events after a state.
func (a *Aggregate[S, E]) catchUp(ctx context.Context, c *Client, stream string, state State[S]) (State[S], error) {
	request := &commands.ReadStreamRequest{Log: a.set.Stream(stream).wire(), After: new(state.Revision), Limit: commands.MaxPageItems}
	request.Log.Generation = new(state.Generation)
	for page, err := range Pages(ctx, c, commands.OpReadStream, request) {
		if err := cmp.Or(err, a.checkEvents(stream, state, page.GetEvents())); err != nil {
			return state, err
		}
		events, err := a.decode(page.Events)
		if err == nil {
			err = a.apply(ctx, &state, events)
		}
		if err != nil {
			return state, err
		}
	}
	return state, nil
}
