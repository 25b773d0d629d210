package client

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/keyload/keyload/commands"
)

// A Reducer computes a state of type S from events of type E.
type Reducer[S any, E Typed] struct {
	// Name and StateSchema go into snapshots. Change one of them whenever Apply, S or an upcaster
	// changes in meaning. Old and new code then each keep their own snapshot.
	Name        string
	StateSchema uint32
	// Initial returns the state of an empty stream. Default: the zero S.
	Initial func() S
	// Apply returns the state after one more event. It must depend on nothing else.
	Apply func(state S, event Event[E]) (S, error)
	// Check, if set, can refuse the resulting state.
	Check func(state S) error
	// SkipUnknown passes over events of a type of which the set knows no version, and SkipErased over
	// erased ones. By default either fails the load.
	SkipUnknown, SkipErased bool
	// MaxEvents is the most events that a load applies, unless the stream's snapshots are all those of
	// other code. Default: any number.
	MaxEvents uint32
	// MaxStateBytes is the largest state, as JSON. Default: commands.MaxPayloadBytes.
	MaxStateBytes int
	// SnapshotEvery makes a transaction store a snapshot when it had to apply this many events. Zero is never.
	SnapshotEvery int
}

// State is what a stream's events come to.
type State[S any] struct {
	Value S
	// Generation and Revision are the stream's, as of this state.
	Generation, Revision uint64

	encoded         []byte
	applied         int
	skippedTypes    []string
	snapshotVersion uint64
	cut             *commands.Cut // Unless it took several reads.
}

// Reduce computes a stream's state from a reply of streams/replay, and does nothing else. Unless
// the whole reply is in order, it calls none of the reducer's functions.
func (a *Aggregate[S, E]) Reduce(ctx context.Context, stream string, replay *commands.Replay) (State[S], error) {
	switch reached := replay.GetSnapshot().GetRevision() + uint64(len(replay.GetEvents())); {
	case reached < replay.GetHead().GetRevision():
		return State[S]{}, commands.Corruption.Errorf("the replay reaches revision %d, but the stream's head is %d; read it again", reached, replay.Head.Revision)
	case !a.canStartFrom(replay.GetSnapshot()):
		return State[S]{}, commands.FormatUnsupported.Errorf("the snapshot leaves out events that this reducer takes; replay with from_start")
	}
	return a.finish(a.reduce(ctx, stream, replay, a.reducer.MaxEvents))
}

// canStartFrom reports whether this code would have passed over all that a snapshot has.
func (a *Aggregate[S, E]) canStartFrom(snapshot *commands.Snapshot) bool {
	// INVARIANT(skipped-types-outdate-snapshots): Code that knows a type never starts from a state that passed over it.
	return !slices.ContainsFunc(snapshot.GetSkippedTypes(), func(name string) bool { return !a.skipsType(name) })
}

func (a *Aggregate[S, E]) skipsType(name string) bool {
	return a.reducer.SkipUnknown && !a.set.types.knowsType(name)
}

func (a *Aggregate[S, E]) skips(e *commands.Event) bool {
	return e.Erased && a.reducer.SkipErased || a.skipsType(e.Type)
}

// reduce applies the events of a replay, which may end before its head. A limit of zero is none.
func (a *Aggregate[S, E]) reduce(ctx context.Context, stream string, replay *commands.Replay, limit uint32) (State[S], error) {
	head, snapshot := replay.GetHead(), replay.GetSnapshot()
	state := State[S]{
		Generation: head.GetGeneration(), Revision: snapshot.GetRevision(),
		skippedTypes: snapshot.GetSkippedTypes(), snapshotVersion: replay.GetSnapshotVersion(), cut: replay.GetCut(),
	}
	// INVARIANT(reducer-checks-first): The user's code sees no event of a page that is refused.
	if err := cmp.Or(ctx.Err(), a.checkReplay(replay, limit), a.checkEvents(stream, state, replay.GetEvents())); err != nil {
		return state, err
	}
	events, err := a.decode(replay.Events)
	if err == nil && snapshot != nil {
		state.Value, err = decode[S](a.set.types.codec, snapshot.State)
	} else if err == nil {
		state.Value = a.initial()
	}
	if err == nil {
		err = a.apply(ctx, &state, events)
	}
	return state, err
}

func (a *Aggregate[S, E]) checkReplay(replay *commands.Replay, limit uint32) error {
	snapshot, head := replay.GetSnapshot(), replay.GetHead().GetRevision()
	switch tail := head - snapshot.GetRevision(); {
	case replay.GetHead() == nil, snapshot.GetRevision()+uint64(len(replay.Events)) > head:
		return commands.Corruption.Errorf("the replay goes past the stream's head, revision %d; read it again", head)
	case limit > 0 && tail > uint64(limit):
		return commands.BudgetExceeded.Errorf("the replay has %d events, and the reducer takes %d; rebuild the snapshot", tail, limit)
	case snapshot != nil && len(snapshot.State) > a.reducer.MaxStateBytes:
		return commands.BudgetExceeded.Errorf("the snapshot is larger than the reducer's limit of %d bytes; raise MaxStateBytes", a.reducer.MaxStateBytes)
	case snapshot != nil && !json.Valid(snapshot.State):
		return commands.Corruption.Errorf("the snapshot is not valid JSON; rebuild it")
	}
	return nil
}

// checkEvents makes sure that events are the ones that come next after state, and can be applied.
func (a *Aggregate[S, E]) checkEvents(stream string, state State[S], events []*commands.Event) error {
	var sequence uint64
	for i, e := range events {
		revision := state.Revision + uint64(i) + 1
		switch {
		case e.GetSet() != a.set.name || e.Stream != stream || e.Generation != state.Generation:
			return commands.Corruption.Errorf("the event in the place of revision %d belongs to another stream or generation; read the stream again", revision)
		case e.Revision != revision || e.Sequence <= sequence:
			return commands.Corruption.Errorf("the event in the place of revision %d is out of order; read the stream again", revision)
		case a.skips(e):
		case e.Erased:
			return commands.HistoryUnavailable.Errorf("revision %d is erased, so no state can be computed across it; if it can, set the reducer's SkipErased", revision)
		case e.Redacted:
			return commands.PermissionDenied.Errorf("revision %d lacks its protected fields; use a key with the raw permission", revision)
		}
		sequence = e.Sequence
	}
	return nil
}

func (a *Aggregate[S, E]) decode(events []*commands.Event) ([]Event[E], error) {
	decoded := make([]Event[E], len(events))
	for i, e := range events {
		var err error
		if a.skips(e) {
			decoded[i].Event = e
		} else if decoded[i], err = a.set.types.decode(e); err != nil && !json.Valid(e.Data) {
			return nil, commands.Corruption.Errorf("revision %d is not valid JSON; read the stream again", e.Revision)
		} else if err != nil {
			return nil, err
		}
	}
	return decoded, nil
}

func (a *Aggregate[S, E]) initial() (state S) {
	if a.reducer.Initial != nil {
		state = a.reducer.Initial()
	}
	return state
}

func (a *Aggregate[S, E]) apply(ctx context.Context, state *State[S], events []Event[E]) error {
	for _, event := range events {
		err := ctx.Err()
		switch {
		case err != nil:
		case !a.skips(event.Event):
			state.Value, err = a.reducer.Apply(state.Value, event)
		case a.skipsType(event.Type) && !slices.Contains(state.skippedTypes, event.Type):
			state.skippedTypes = append(slices.Clip(state.skippedTypes), event.Type)
		}
		if err != nil {
			return fmt.Errorf("apply revision %d: %w", state.Revision+1, err)
		}
		state.Revision++
		state.applied++
	}
	return nil
}

// finish checks the resulting state, and returns none with an error.
func (a *Aggregate[S, E]) finish(state State[S], err error) (State[S], error) {
	if err == nil && a.reducer.Check != nil {
		err = a.reducer.Check(state.Value)
	}
	if err != nil {
		return State[S]{}, err
	}
	if state.encoded, err = encode(a.set.types.codec, state.Value); err != nil {
		return State[S]{}, commands.Validation.Errorf("the state cannot be written as JSON: %v", err)
	}
	if len(state.encoded) > a.reducer.MaxStateBytes {
		return State[S]{}, commands.BudgetExceeded.Errorf("the state is larger than %d bytes as JSON; keep less in it", a.reducer.MaxStateBytes)
	}
	return state, nil
}

// lossyPart names a part of t that would not come back from JSON as it was, if there is one.
func lossyPart(t reflect.Type, seen map[reflect.Type]bool) string {
	pointer := reflect.PointerTo(t)
	if seen[t] || pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return ""
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		return "a value of the interface type " + t.String()
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return lossyPart(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if promoted := field.Anonymous && field.Type.Kind() == reflect.Struct; !field.IsExported() && !promoted || field.Tag.Get("json") == "-" {
				return fmt.Sprintf("the field %s of %v", field.Name, t)
			}
			if part := lossyPart(field.Type, seen); part != "" {
				return part
			}
		}
	}
	return ""
}
