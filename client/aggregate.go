package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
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
// fails with RevisionConflict if the stream has got another snapshot meanwhile.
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
	request := &commands.ReadStreamRequest{Log: a.set.Stream(stream).wire(), After: new(uint64(0)), Limit: commands.MaxPageItems}
	var state State[S]
	for page, err := range Pages(ctx, c, commands.OpReadStream, request) {
		state.Generation = page.GetHead().GetGeneration()
		if err := cmp.Or(err, a.checkEvents(stream, state, page.GetEvents())); err != nil {
			return State[S]{}, err
		}
		events, err := a.decode(page.Events)
		if err != nil {
			return State[S]{}, err
		}
		if state.Revision == 0 {
			state.Value = a.initial()
		}
		if err := a.apply(ctx, &state, events); err != nil {
			return State[S]{}, err
		}
	}
	state, err := a.finish(state, nil)
	for err == nil && state.Revision > 0 {
		var receipt *commands.Receipt
		if receipt, err = c.Commit(ctx, "", a.StoreSnapshot(stream, state)); err == nil {
			state.snapshotVersion = receipt.Results[0].GetVersion()
			break
		}
		if current := commands.AsProblem(err).GetCurrentRevision(); errors.Is(err, commands.RevisionConflict) && current != state.snapshotVersion {
			state.snapshotVersion, err = current, nil
		}
	}
	return state, err
}

// A Decision is what Execute commits.
type Decision[E Typed] struct {
	Events []E
	// Also is committed along with the events.
	Also []Mutation
}

// Execute loads a stream's state, lets decide choose, and appends at the revision that it loaded.
// If another writer came first, it starts over. So decide must do nothing but decide. Its error is
// returned as it is. A decision without events commits nothing, and has no receipt.
//
// Called again with the ID of a decision that was committed, it returns the same receipt without
// deciding again. An empty ID stands for a new one.
func (a *Aggregate[S, E]) Execute(ctx context.Context, id, stream string, decide func(state S) (Decision[E], error)) (*commands.Receipt, error) {
	c, start := a.set.client.linearizable(), time.Now()
	tries := tries{id: cmp.Or(id, rand.Text())}
	for {
		state, err := a.load(ctx, c, stream, false)
		// The receipt lookup comes after the load, so that decide never sees the effect of its own command.
		// A decision that was committed keeps its receipt, even if the stream no longer loads.
		if id != "" {
			if receipt, err := tries.skipSpent(ctx, c); !hasNoOutcome(err) {
				return receipt, err
			}
		}
		if err != nil {
			return nil, err
		}
		mutations, err := a.prepare(ctx, c, stream, state, decide)
		if mutations == nil {
			return nil, err
		}
		receipt, err := c.Commit(ctx, tries.current(), mutations...)
		switch problem := commands.AsProblem(err); {
		case lostRace(err):
			tries.lost++
		case id != "" && errors.Is(err, commands.Conflict) && !problem.Stored:
			// The same command was under way elsewhere, and has its outcome now.
		case errors.Is(err, commands.UnknownWriteOutcome):
			problem.CommandId = tries.id
			return nil, fmt.Errorf("call Execute again with the ID %q: %w", tries.id, err)
		default:
			return receipt, err
		}
		if err := c.conn.Sleep(ctx, conn.Backoff(start), nil); err != nil {
			return nil, fmt.Errorf("%w: %w", commands.Unavailable.Errorf("other writers kept coming first, and nothing was appended; try again"), err)
		}
	}
}

// tries gives each try of a decision a command ID of its own, since a refusal spends one.
type tries struct {
	id   string
	lost int
}

func (t *tries) current() string {
	if t.lost == 0 {
		return t.id
	}
	return conn.StepID(t.id, t.lost)
}

// skipSpent returns the outcome of the first try that has not lost a race.
//
// INVARIANT(decision-commits-once): A try is made only if all earlier ones lost their race.
func (t *tries) skipSpent(ctx context.Context, c *Client) (*commands.Receipt, error) {
	for ; ; t.lost++ {
		if receipt, err := c.Receipt(ctx, t.current()); !lostRace(err) {
			return receipt, err
		}
	}
}

func (a *Aggregate[S, E]) prepare(ctx context.Context, c *Client, stream string, state State[S], decide func(S) (Decision[E], error)) ([]Mutation, error) {
	if err := a.keepSnapshot(ctx, c, stream, state); err != nil {
		return nil, err
	}
	decision, err := decide(state.Value)
	switch {
	case err != nil:
		return nil, err
	case len(decision.Events) == 0 && len(decision.Also) > 0:
		return nil, commands.Validation.Errorf("a decision without events cannot be tied to the stream's revision; add an event, or commit the mutations yourself")
	case len(decision.Events) == 0:
		return nil, nil
	}
	appended := a.set.Stream(stream).AppendAll(decision.Events, Expect(state.Revision), Generation(state.Generation))
	return append([]Mutation{appended}, decision.Also...), nil
}

func (a *Aggregate[S, E]) keepSnapshot(ctx context.Context, c *Client, stream string, state State[S]) error {
	if a.reducer.SnapshotEvery == 0 || state.applied < a.reducer.SnapshotEvery {
		return nil
	}
	_, err := c.Commit(ctx, "", a.StoreSnapshot(stream, state))
	switch {
	case commands.AsProblem(err).GetStored():
		return nil // The stream or its snapshot has moved on.
	case errors.Is(err, commands.UnknownWriteOutcome):
		return errors.Join(commands.Unavailable.Errorf("storing a snapshot got no answer, and nothing was appended; try again"), ctx.Err())
	}
	return err
}

func lostRace(err error) bool {
	return errors.Is(err, commands.RevisionConflict) && commands.AsProblem(err).GetMutation() == 0
}
