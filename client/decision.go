package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// A decision reads, and then commits what depends on its reads.
type decision struct {
	intent string
	// prepare reads through reader. Without mutations, there is nothing to commit.
	prepare func(reader *Client) ([]Mutation, error)
	// owns reports whether the decision made a commit that was sent under its ID, but without an intent.
	owns func(*commands.Receipt) (bool, error)
}

// decide makes a decision until it has an outcome, or loses the same race twice.
func (c *Client) decide(ctx context.Context, id string, d decision) (*commands.Receipt, error) {
	meta := &commands.Meta{CommandId: cmp.Or(id, rand.Text()), Intent: d.intent}
	reader := *c
	if id != "" {
		reader.conn.CommandID, reader.conn.Intent = id, d.intent
	}
	var missed []expectation
	for start := time.Now(); ; {
		mutations, err := d.prepare(&reader)
		if errors.Is(err, commands.AlreadyDecided) {
			return c.outcomeOf(ctx, meta, d)
		} else if err != nil || len(mutations) == 0 {
			return nil, err
		}
		request := &commands.CommitRequest{Meta: meta}
		if request.Mutations, err = c.unwrap(mutations); err != nil {
			return nil, err
		}
		receipt, err := Call(ctx, c, commands.OpCommit, request)
		switch problem := commands.AsProblem(err); {
		case err == nil || problem.GetStored():
			return receipt, err
		case errors.Is(err, commands.UnknownWriteOutcome):
			return nil, fmt.Errorf("decide again with the ID %q: %w", meta.CommandId, err)
		case errors.Is(err, commands.Conflict): // The ID was used meanwhile.
			return c.outcomeOf(ctx, meta, d)
		case !errors.Is(err, commands.RevisionConflict):
			return nil, err
		default:
			e := expectationOf(request.Mutations[problem.GetMutation()])
			if slices.Contains(missed, e) {
				return nil, err
			}
			missed = append(missed, e)
		}
		if err := c.conn.Sleep(ctx, conn.Backoff(start), nil); err != nil {
			return nil, fmt.Errorf("%w: %w", commands.Unavailable.Errorf("other writers kept coming first, and nothing was committed; try again"), err)
		}
	}
}

func (c *Client) outcomeOf(ctx context.Context, meta *commands.Meta, d decision) (*commands.Receipt, error) {
	outcome, err := Call(ctx, c, commands.OpGetReceipt, &commands.PlainRequest{Meta: meta})
	if err != nil {
		return nil, err
	}
	receipt, err := receiptIn(outcome, meta.CommandId)
	if err != nil || outcome.GetHadIntent() {
		return receipt, err
	}
	if owned, err := d.owns(receipt); !owned {
		return nil, cmp.Or(err, error(commands.Conflict.Errorf("the command ID %q was used for another commit; choose another", meta.CommandId)))
	}
	return receipt, nil
}

// An expectation is a mutation, encoded, without what it writes.
type expectation string

func expectationOf(m *commands.Mutation) expectation {
	m = proto.CloneOf(m)
	switch {
	case m.Append != nil:
		m.Append.Events = nil
	case m.Publish != nil:
		m.Publish.Events = nil
	case m.PutDocument != nil:
		m.PutDocument.Data = nil
	case m.StoreSnapshot != nil:
		m.StoreSnapshot.State = nil
	}
	return expectation(wire.AppendMessage(nil, m))
}
