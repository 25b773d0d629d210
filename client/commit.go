package client

import (
	"context"
	"fmt"

	"github.com/keyload/keyload/commands"
)

// A Mutation is one change of a commit. If it could not be built, Commit says why.
type Mutation struct {
	wire *commands.Mutation
	// from is the client of the collection, queue or log that made it.
	from *Client
	err  error
}

// Raw wraps a mutation that the caller built.
func Raw(mutation *commands.Mutation) Mutation { return Mutation{wire: mutation} }

// Inbox marks a message from outside as handled, together with the rest of its commit. A second
// commit for the same message fails with DuplicateMessage.
func Inbox(consumer, messageID string) Mutation {
	return Raw(&commands.Mutation{Inbox: &commands.Inbox{Consumer: consumer, MessageId: messageID}})
}

// Commit applies all the mutations, in order, or none. Sent again under the same ID it returns the
// same receipt, and does nothing twice. An empty ID stands for a new one.
func (c *Client) Commit(ctx context.Context, id string, mutations ...Mutation) (*commands.Receipt, error) {
	wire, err := c.unwrap(make([]*commands.Mutation, 0, len(mutations)), mutations)
	if err != nil {
		return nil, err
	}
	return c.commit(ctx, id, wire...)
}

func (c *Client) commit(ctx context.Context, id string, mutations ...*commands.Mutation) (*commands.Receipt, error) {
	reply, err := c.do(ctx, commands.OpCommit.Operation, &commands.CommitRequest{Mutations: mutations}, id, nil)
	receipt, _ := reply.(*commands.Receipt)
	return receipt, err
}

func (c *Client) unwrap(wire []*commands.Mutation, mutations []Mutation) ([]*commands.Mutation, error) {
	for i, m := range mutations {
		err := m.err
		// INVARIANT(mutation-keeps-its-scope): What was made for one partition is never written to another.
		if m.from != nil && m.from != c && m.from.scope.normal() != c.scope.normal() {
			err = fmt.Errorf("it was made for %+v, but the commit is in %+v; make both from the same client", m.from.scope.normal(), c.scope.normal())
		}
		if err != nil {
			problem := commands.Validation.Errorf("mutations[%d]: %v", i, err)
			problem.Mutation = new(uint32(i))
			return nil, problem
		}
		wire = append(wire, m.wire)
	}
	return wire, nil
}
