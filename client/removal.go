package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// Purge drops a log's oldest events, however many they are, and returns the last receipt.
//
// A purge that is too large for one command takes several, and then also needs the read permission.
// It is not atomic: after an error a part may be done. Run it again under the same ID to finish it.
func (c *Client) Purge(ctx context.Context, id string, purge *commands.Purge) (*commands.Receipt, error) {
	whole := &commands.Mutation{Purge: purge}
	return c.inSteps(ctx, id, whole, purge.GetLog(), func(head Head) (plan, error) {
		if purge.Through > head.Revision {
			return plan{}, commands.Validation.Errorf("through is above the last revision, %d; purge less", head.Revision)
		}
		last := &commands.Purge{Log: inGeneration(purge.Log, head), Through: purge.Through}
		return plan{head.FirstRevision, purge.Through, purgeStep, &commands.Mutation{Purge: last}}, nil
	})
}

// Erase removes the bodies of events, however many they are. See Purge.
func (c *Client) Erase(ctx context.Context, id string, erase *commands.Erase) (*commands.Receipt, error) {
	whole := &commands.Mutation{Erase: erase}
	if pointers := erase.GetPointers(); pointers != nil && len(pointers) == 0 { // A node cannot tell that from none.
		return nil, whole.Validate()
	}
	return c.inSteps(ctx, id, whole, erase.GetLog(), func(head Head) (plan, error) {
		end := min(cmp.Or(erase.GetThrough(), head.Revision), head.Revision)
		step := func(log *commands.Log, from, through uint64) *commands.Mutation {
			if from == head.FirstRevision {
				from = max(erase.GetFrom(), 1) // Purged events have digests to erase.
			}
			// INVARIANT(steps-erase-only-the-fields): An erase of some fields never turns into one of whole events.
			return &commands.Mutation{Erase: &commands.Erase{Log: log, From: &from, Through: &through, Pointers: erase.Pointers}}
		}
		last := &commands.Erase{Log: inGeneration(erase.Log, head), From: new(max(end, erase.GetFrom(), 1)), Through: erase.Through, Pointers: erase.Pointers}
		return plan{max(erase.GetFrom(), head.FirstRevision), end, step, &commands.Mutation{Erase: last}}, nil
	})
}

// DeleteStream deletes a stream, however long it is. See Purge. If an event is appended to a long
// stream meanwhile, an expected revision stops the deletion, but what was purged by then is gone.
func (c *Client) DeleteStream(ctx context.Context, id string, deletion *commands.DeleteStream) (*commands.Receipt, error) {
	whole, log := &commands.Mutation{DeleteStream: deletion}, &commands.Log{Set: deletion.GetSet(), Stream: deletion.GetStream()}
	return c.inSteps(ctx, id, whole, log, func(head Head) (plan, error) {
		if want := deletion.ExpectedRevision; want != nil && *want != head.Revision {
			problem := commands.RevisionConflict.Errorf("the stream is at revision %d; read it again", head.Revision)
			problem.CurrentRevision = &head.Revision
			return plan{}, problem
		}
		return plan{head.FirstRevision, head.Revision, purgeStep, whole}, nil
	})
}

// A plan covers the revisions from first up to, but not including, end with steps, and the rest
// with last.
type plan struct {
	first, end uint64
	step       func(log *commands.Log, from, through uint64) *commands.Mutation
	last       *commands.Mutation
}

func purgeStep(log *commands.Log, _, through uint64) *commands.Mutation {
	return &commands.Mutation{Purge: &commands.Purge{Log: log, Through: through}}
}

func inGeneration(log *commands.Log, head Head) *commands.Log {
	return &commands.Log{Set: log.Set, Stream: log.Stream, Topic: log.Topic, Generation: &head.Generation}
}

func (c *Client) inSteps(ctx context.Context, id string, whole *commands.Mutation, log *commands.Log, makePlan func(Head) (plan, error)) (*commands.Receipt, error) {
	receipt, err := c.conn.Commit(ctx, id, whole)
	if !errors.Is(err, commands.BudgetExceeded) {
		return receipt, err
	}
	c = c.linearizable()
	head, err := c.head(ctx, log)
	if err != nil {
		return nil, err
	}
	// INVARIANT(stepped-removal-runs-once): A removal that has finished is not run again on what the stream
	// has come to hold since.
	lastID := ""
	if id != "" {
		lastID = conn.StepID(id, 0)
		if receipt, err := c.Receipt(ctx, lastID); !hasNoOutcome(err) {
			return receipt, err
		}
	}
	p, err := makePlan(head)
	if err != nil {
		return nil, err
	}
	for from, size := p.first, uint64(commands.MaxWork); from < p.end; {
		through := min(from+size, p.end) - 1
		_, err := c.conn.Commit(ctx, "", p.step(inGeneration(log, head), from, through))
		switch {
		case errors.Is(err, commands.BudgetExceeded) && size > 1:
			size /= 2
		case err != nil:
			return nil, fmt.Errorf("the removal is done below revision %d: %w", from, err)
		default:
			from = through + 1
		}
	}
	return c.conn.Commit(ctx, lastID, p.last)
}
