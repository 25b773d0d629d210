package client

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// Transact runs decide, and commits what it wrote if all that it read through tx is still so.
// Otherwise it runs decide again, so decide must do nothing but read and decide.
//
//	_, err := c.Transact(ctx, requestID, func(tx *client.Tx) error {
//		visits := counters.In(tx, "visits")
//		visits.Put(visits.Data + 1)
//		return nil
//	})
//
// An error from decide commits nothing, and is returned as it is. If decide writes nothing, there is
// no receipt. In both cases its reads were all true at one moment. A receipt's last results are those
// of the writes.
//
// Called again with the ID of a transaction that has an outcome, it returns that outcome, and decide
// gets no further than its first read. In another scope that ID is a Conflict. An empty ID stands for
// a new one.
func (c *Client) Transact(ctx context.Context, id string, decide func(tx *Tx) error) (*commands.Receipt, error) {
	return c.decide(ctx, id, decision{intent: "transact", run: decide})
}

// A Tx is one run of a transaction's function, for that goroutine alone. The In methods of
// collections, aggregates and selections read through it, and see its writes. A read or a write that fails does
// not return: the function is unwound as by a panic, and Transact returns the error.
type Tx struct {
	ctx            context.Context
	client, reader *Client
	handles        *Client // Its scope is that of the handles that can be used.
	steps          *steps  // Of a projection.

	checks []*commands.Check
	writes []*commands.Mutation
	items  map[item]*itemState

	position uint64 // Of the first read.
	mixed    bool   // The reads may have seen different states.
	err      error
	ended    bool
}

// An item is a document, a stream, a range of an index, or the events that match a query.
type item struct {
	isStream       bool
	resource, name string
}

// itemState is what a transaction has done with an item.
type itemState struct {
	check    *commands.Check
	document *commands.Document
	writes   []*commands.Mutation
	handles  []txHandle

	// Of the steps that have succeeded: whether one wrote the item, the put that a later one may replace, and
	// the put that can do the work of check. Those two count tx.writes from 1.
	written              bool
	replaceable, carrier int
}

// A txHandle shows an item as the transaction's writes have left it.
type txHandle interface {
	follow(*commands.Mutation) error
}

// itemOf returns the zero item for a mutation that concerns neither a document nor a stream.
func itemOf(m *commands.Mutation) item {
	switch {
	case m.PutDocument != nil:
		return item{false, m.PutDocument.Collection, m.PutDocument.Id}
	case m.DeleteDocument != nil:
		return item{false, m.DeleteDocument.Collection, m.DeleteDocument.Id}
	case m.EraseDocument != nil:
		return item{false, m.EraseDocument.Collection, m.EraseDocument.Id}
	case m.Append != nil:
		return item{true, m.Append.Set, m.Append.Stream}
	case m.DeleteStream != nil:
		return item{true, m.DeleteStream.Set, m.DeleteStream.Stream}
	case m.Check.GetStream() != "":
		return item{true, m.Check.Set, m.Check.Stream}
	case m.Check.GetRange() != nil: // No ID has a line break.
		return item{false, m.Check.Collection, fmt.Sprintf("%s\n%s", m.Check.Range.Range.GetIndex(), m.Check.Range.Range.GetEqual())}
	case len(m.Check.GetSets())+len(m.Check.GetTopics()) > 0:
		return item{true, fmt.Sprint(m.Check.Sets, m.Check.Topics), "\n" + string(wire.AppendMessage(nil, &commands.Check{Query: m.Check.Query}))}
	case m.Check != nil:
		return item{false, m.Check.Collection, m.Check.Id}
	}
	return item{}
}

// Add has mutations committed with the transaction, in order.
func (tx *Tx) Add(mutations ...Mutation) {
	tx.enter(nil)
	unwrapped, err := tx.handles.unwrap(mutations)
	tx.must(err)
	for _, m := range unwrapped {
		if m == nil {
			tx.must(commands.Validation.Errorf("a mutation is empty; make it with a collection, a stream or a queue"))
		}
		tx.writes = append(tx.writes, m)
		if written := itemOf(m); written != (item{}) && m.Check == nil {
			state := tx.item(written)
			state.writes = append(state.writes, m)
			// INVARIANT(transaction-reads-its-writes): What a transaction holds of an item follows its writes to it.
			for _, handle := range state.handles {
				tx.must(handle.follow(m))
			}
		}
	}
}

func (tx *Tx) item(of item) *itemState {
	if tx.items == nil {
		tx.items = map[item]*itemState{}
	}
	state := tx.items[of]
	if state == nil {
		state = new(itemState)
		tx.items[of] = state
	}
	return state
}

// hold brings a new handle up to date, and keeps it so.
func (tx *Tx) hold(state *itemState, handle txHandle) {
	for _, m := range state.writes {
		tx.must(handle.follow(m))
	}
	state.handles = append(state.handles, handle)
	if tx.steps != nil {
		tx.steps.holding = append(tx.steps.holding, state)
	}
}

// enter comes before each use of the transaction, by a handle that was made from a client.
func (tx *Tx) enter(from *Client) {
	if tx.ended {
		panic("keyload client: a transaction is used after its function has returned")
	}
	tx.must(tx.err)
	if err := tx.handles.checkScope(from); err != nil {
		tx.must(commands.Validation.Errorf("a read of the transaction: %v", err))
	}
}

// unwinding is the panic that ends a transaction's function.
type unwinding struct{}

// must ends the function at an error, so that it never decides on what it could not read.
func (tx *Tx) must(err error) {
	if err != nil {
		tx.err, tx.mixed = err, len(tx.checks) > 0 // The error may be of a later state than the reads.
		panic(unwinding{})
	}
}

// noteRead has the commit depend on what a read found. The cut is nil if the read's state is unknown.
func (tx *Tx) noteRead(cut *commands.Cut, checks ...*commands.Check) {
	if len(tx.checks) == 0 {
		tx.position = cut.GetPosition()
	} else if cut == nil || cut.Position != tx.position {
		tx.mixed = true
	}
	// INVARIANT(reads-become-checks): A transaction commits only if all that it read is still so.
	tx.checks = append(tx.checks, checks...)
}

// run runs the function. It returns a lostRace if that came to no commit, on reads that do not hold together.
func (tx *Tx) run(function func(*Tx) error) (err error) {
	returned := false
	defer func() {
		tx.ended = true
		if tx.err != nil {
			_, err, returned = recover(), tx.err, true
		}
		if returned && err == nil && len(tx.writes) > 0 {
			return
		}
		// INVARIANT(no-decision-on-mixed-reads): Even without a commit, a transaction's reads were all true at one moment.
		switch failure := tx.verify(); {
		case failure == nil:
		case returned:
			err = failure
		case errors.As(failure, new(*lostRace)): // The panic may come of a state that never was.
			_, err = recover(), failure
		}
	}()
	err, returned = function(tx), true
	return err
}

func (tx *Tx) verify() error {
	if !tx.mixed || errors.Is(tx.err, commands.AlreadyDecided) || commands.Retryable(tx.err) {
		return nil
	}
	_, err := Call(tx.ctx, tx.reader, commands.OpVerifyChecks, &commands.VerifyChecksRequest{Checks: tx.checks})
	if problem := commands.AsProblem(err); errors.Is(err, commands.RevisionConflict) {
		return &lostRace{itemOf(&commands.Mutation{Check: tx.checks[problem.GetMutation()]})}
	}
	return err
}

// mutations returns the commit, whose first mutations stand for the reads. So a stale read is a
// lost race, and never the cause of a refusal that would be the ID's outcome.
func (tx *Tx) mutations() (mutations []*commands.Mutation, reads int) {
	if tx.steps != nil && tx.steps.taken > 1 {
		return tx.mutationsOfSteps(), len(tx.checks)
	}
	writes, carried := tx.writes, (*commands.Check)(nil)
	var first *commands.Mutation
	if state := tx.items[itemOf(writes[0])]; state != nil && state.check != nil {
		if first = expecting(writes[0], state.check); first != nil {
			writes, carried = writes[1:], state.check
		}
	}
	mutations = make([]*commands.Mutation, 0, len(tx.checks)+len(tx.writes))
	for _, check := range tx.checks {
		if check != carried {
			mutations = append(mutations, &commands.Mutation{Check: check})
		}
	}
	if first != nil {
		mutations = append(mutations, first)
	}
	return append(mutations, writes...), len(tx.checks)
}

// expecting returns a copy of a write that does the work of a check too, or nil if it cannot.
func expecting(write *commands.Mutation, check *commands.Check) *commands.Mutation {
	switch {
	case write.PutDocument != nil && write.PutDocument.ExpectedRevision == nil:
		put := write.PutDocument // A clone would cost a projection more than all else that it does with a put.
		write = &commands.Mutation{PutDocument: &commands.PutDocument{Collection: put.Collection, Id: put.Id, Data: put.Data, ExpectedRevision: check.ExpectedRevision}}
	case write.Append != nil && write.Append.ExpectedRevision == nil && write.Append.Generation == nil:
		write = proto.CloneOf(write)
		write.Append.ExpectedRevision, write.Append.Generation = check.ExpectedRevision, check.Generation
	default:
		return nil
	}
	return write
}
