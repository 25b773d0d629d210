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
	// Options apply to the events, as Headers and Tags do.
	Options []AppendOption
	// Also is committed along with the events.
	Also []Mutation
}

// Execute is a transaction on one stream: it loads the state, lets decide choose, and appends. If
// another writer came first, there or at an expectation in Also, it starts over. So decide must do
// nothing but decide. Its error is returned as it is. A decision that writes nothing has no receipt.
//
// Called again with the ID of a decision that was committed, it returns the same receipt without
// deciding again; for another stream or scope, that ID is a Conflict. An empty ID stands for a new one.
func (a *Aggregate[S, E]) Execute(ctx context.Context, id, stream string, decide func(state S) (Decision[E], error)) (*commands.Receipt, error) {
	return a.set.client.decide(ctx, id, decision{
		intent: "execute\n" + a.set.name + "\n" + stream,
		run: func(tx *Tx) error {
			decision, err := decide(a.loadIn(tx, stream).Value)
			if err != nil {
				return err
			}
			if len(decision.Events) > 0 {
				tx.Add(a.set.Stream(stream).AppendAll(decision.Events, decision.Options...))
			}
			tx.Add(decision.Also...)
			return nil
		},
		owns: func(receipt *commands.Receipt) (bool, error) {
			return a.appendedBy(ctx, a.set.client.linearizable(), stream, receipt)
		},
	})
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
