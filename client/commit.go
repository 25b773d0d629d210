package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyload/keyload/commands"
)

// A Mutation is one change of a commit. If it could not be built, Commit says why.
type Mutation struct {
	wire *commands.Mutation
	// from is the client of the collection, queue or log that made it.
	from *Client
	err  error
}

// mutation ties a mutation to the client's scope.
func (c *Client) mutation(wire *commands.Mutation, err error) Mutation {
	return Mutation{wire: wire, from: c, err: err}
}

// Raw wraps a mutation that the caller built.
func Raw(mutation *commands.Mutation) Mutation { return Mutation{wire: mutation} }

// Inbox marks a message from outside as handled, together with the rest of its commit. A second
// commit for the same message fails with DuplicateMessage.
func Inbox(consumer, messageID string) Mutation {
	return Raw(&commands.Mutation{Inbox: &commands.Inbox{Consumer: consumer, MessageId: messageID}})
}

// Commit applies all the mutations, in order, or none. Sent again under the same ID it returns the
// same receipt, and does nothing twice. An empty ID stands for a new one, which expires.
func (c *Client) Commit(ctx context.Context, id string, mutations ...Mutation) (*commands.Receipt, error) {
	wire, err := c.unwrap(mutations)
	if err != nil {
		return nil, err
	}
	return c.conn.Commit(ctx, id, wire...)
}

// ExpiringID returns a command ID whose receipt is kept only until lifetime after requested. From then on
// the ID is refused with CommandExpired.
//
// requested is a fixed time of the request that you serve, such as the one in its message. Never give
// time.Now(): each retry would have another ID, and so take effect again.
func ExpiringID(name string, requested time.Time, lifetime time.Duration) string {
	return commands.ExpiringID(requested.Add(lifetime), name)
}

// Receipt returns what one of the caller's commits came to: its receipt, or the problem that it
// was refused with, whose Stored is true. For an ID without an outcome, the error is a NotFound
// that is not Stored, and for one past its deadline it is CommandExpired.
func (c *Client) Receipt(ctx context.Context, id string) (*commands.Receipt, error) {
	outcome, err := Call(ctx, c, commands.OpGetReceipt, &commands.PlainRequest{Meta: &commands.Meta{CommandId: id}})
	if err != nil {
		return nil, err
	}
	return receiptIn(outcome, id)
}

func receiptIn(outcome *commands.StoredOutcome, id string) (*commands.Receipt, error) {
	switch {
	case outcome.Operation != commands.OpCommit.Name:
		return nil, commands.Conflict.Errorf("the command ID %q was used for %s; choose another", id, outcome.Operation)
	case outcome.Error != nil:
		return nil, outcome.Error
	}
	receipt := &commands.Receipt{}
	return receipt, commands.DecodeJSON(outcome.Receipt, receipt)
}

// hasNoOutcome reports whether an error from Receipt says that the command has no outcome.
func hasNoOutcome(err error) bool {
	return errors.Is(err, commands.NotFound) && !commands.AsProblem(err).Stored
}

func (c *Client) unwrap(mutations []Mutation) ([]*commands.Mutation, error) {
	wire := make([]*commands.Mutation, len(mutations))
	for i, m := range mutations {
		err := cmp.Or(m.err, c.checkScope(m.from))
		if err != nil {
			problem := commands.Validation.Errorf("mutations[%d]: %v", i, err)
			problem.Mutation = new(uint32(i))
			return nil, problem
		}
		wire[i] = m.wire
	}
	return wire, nil
}

// checkScope refuses what was made from a client of another scope.
func (c *Client) checkScope(from *Client) error {
	// INVARIANT(mutation-keeps-its-scope): What was made for one partition is never written to another.
	if from != nil && from != c && from.conn.Scope.OrDefault() != c.conn.Scope.OrDefault() {
		return fmt.Errorf("it was made for %+v, but the commit is in %+v; make both from the same client", from.conn.Scope.OrDefault(), c.conn.Scope.OrDefault())
	}
	return nil
}
