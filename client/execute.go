package client

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// A Decision is what Execute commits.
type Decision[E Typed] struct {
	Events []E
	// Also is committed along with the events.
	Also []Mutation
}

// Execute loads a stream's state, lets decide choose, and appends at the revision that it loaded.
// If another writer came first, there or at an expectation in Also, it starts over. So decide must do
// nothing but decide. Its error is returned as it is. A decision without events commits nothing, and
// has no receipt.
//
// Called again with the ID of a decision that was committed, it returns the same receipt without
// deciding again; for another stream or scope, that ID is a Conflict. An empty ID stands for a new one.
func (a *Aggregate[S, E]) Execute(ctx context.Context, id, stream string, decide func(state S) (Decision[E], error)) (*commands.Receipt, error) {
	c := a.set.client.linearizable()
	return c.decide(ctx, id, decision{
		intent: "execute\n" + a.set.name + "\n" + stream,
		prepare: func(reader *Client) ([]Mutation, error) {
			state, err := a.load(ctx, reader, stream, false)
			if err != nil {
				return nil, err
			}
			return a.prepare(ctx, c, stream, state, decide)
		},
		owns: func(receipt *commands.Receipt) (bool, error) { return a.appendedBy(ctx, c, stream, receipt) },
	})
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

// appendedBy reports whether a commit began with an append to a stream, as far as that still shows.
func (a *Aggregate[S, E]) appendedBy(ctx context.Context, c *Client, stream string, receipt *commands.Receipt) (bool, error) {
	result := receipt.Results[0]
	if result.Sequence == nil || result.GetRevision() == 0 {
		return false, nil
	}
	page, err := Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{Log: a.set.Stream(stream).wire(), After: new(*result.Revision - 1), Limit: 1})
	switch {
	case errors.Is(err, commands.HistoryUnavailable), page.GetHead().GetGeneration() > result.GetGeneration():
		return true, nil
	case err != nil || len(page.Events) == 0:
		return false, err
	}
	// INVARIANT(decision-owns-its-receipt): The receipt of a commit to another stream is not a decision's outcome.
	return page.Events[0].Sequence == *result.Sequence && proto.Equal(page.Events[0].Time, receipt.Stamp.Time), nil
}
