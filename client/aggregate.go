package client

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"google.golang.org/protobuf/proto"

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
	reducer.MaxStateBytes = cmp.Or(reducer.MaxStateBytes, commands.MaxPayloadBytes)
	a := &Aggregate[S, E]{set: set, reducer: reducer}
	if _, isMessage := any(*new(S)).(proto.Message); !isMessage || set.types.codec == nil {
		a.lossy = lossyPart(reflect.TypeFor[S](), map[reflect.Type]bool{})
	}
	return a
}

// Load computes a stream's state from its snapshot and the events after it. Without a snapshot of
// this reducer's version, it starts from the first event.
func (a *Aggregate[S, E]) Load(ctx context.Context, stream string) (State[S], error) {
	return a.load(ctx, a.set.client, stream, false)
}

// LoadFromStart is Load without the snapshot.
func (a *Aggregate[S, E]) LoadFromStart(ctx context.Context, stream string) (State[S], error) {
	return a.load(ctx, a.set.client, stream, true)
}

func (a *Aggregate[S, E]) load(ctx context.Context, c *Client, stream string, fromStart bool) (State[S], error) {
	limit := a.reducer.MaxEvents
	request := &commands.ReplayRequest{
		Set: a.set.name, Stream: stream, Reducer: a.reducer.Name, StateSchema: a.reducer.StateSchema,
		FromStart: fromStart, MaxEvents: min(limit, commands.MaxWork), Partial: a.reducer.SkipErased || limit > commands.MaxWork,
	}
	for {
		replay, err := Call(ctx, c, commands.OpReplayStream, request)
		switch {
		case !request.FromStart && (errors.Is(err, commands.FormatUnsupported) || !a.canStartFrom(replay.GetSnapshot())):
			request.FromStart, request.Partial, request.MaxEvents, limit = true, true, 0, 0
		case !request.Partial && limit == 0 && errors.Is(err, commands.BudgetExceeded):
			request.Partial = true
		case err != nil:
			return State[S]{}, err
		default:
			state, err := a.reduce(ctx, stream, replay, limit)
			if err == nil && state.Revision < replay.Head.Revision {
				state, err = a.catchUp(ctx, c, stream, state)
			}
			return a.finish(state, err)
		}
	}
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
		SkippedTypes: state.skippedTypes,
	}}, err)
}

// Rebuild computes a stream's state from its first event, however long it is, and stores it as
// the snapshot. It checks and applies a page at a time.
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
	state.cut = nil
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
