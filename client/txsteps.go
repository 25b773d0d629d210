package client

import (
	"fmt"
	"runtime/debug"

	"github.com/keyload/keyload/commands"
)

// steps is the state of a transaction that runs many functions, each as if it were a transaction of its own.
type steps struct {
	documents *prefetcher
	taken     int          // Those that succeeded.
	holding   []*itemState // The items that this step has handles of.
	carried   int          // Checks that need no mutation of their own.
	bytes     int          // Read and written.
}

// beginSteps forgets all that the transaction has done. From then on it takes the handles of one client.
func (tx *Tx) beginSteps(handles *Client, documents *prefetcher) {
	items := make(map[item]*itemState, len(documents.keys))
	*tx = Tx{ctx: tx.ctx, client: tx.client, reader: tx.reader, handles: handles, items: items, steps: &steps{documents: documents}}
}

// A panicked is the error of a step that panicked.
type panicked struct {
	cause any
	stack []byte
}

func (p *panicked) Error() string { return fmt.Sprint("panic: ", p.cause) }

// step runs a function, and drops its writes if it fails. byTx says that the error is that of a read or a write.
func (tx *Tx) step(function func() error) (byTx bool, err error) {
	tx.must(tx.ctx.Err())
	from := len(tx.writes)
	err = recovering(function)
	if byTx = tx.err != nil; byTx {
		err, tx.err = tx.err, nil
	}
	// INVARIANT(steps-share-no-values): A step sees a document as it would be stored, whatever others did to their copies.
	for _, state := range tx.steps.holding {
		state.handles = nil
	}
	tx.steps.holding = tx.steps.holding[:0]
	switch {
	case err == nil:
		tx.coalesce(from)
	case byTx && commands.Retryable(err):
		tx.must(err)
	default:
		// INVARIANT(failed-step-writes-nothing): Nothing that a failed event wrote is committed, or seen by another.
		tx.dropWrites(from)
	}
	return byTx, err
}

func recovering(function func() error) (err error) {
	defer func() {
		if cause := recover(); cause == (unwinding{}) {
			err = nil // The transaction has the error.
		} else if cause != nil {
			err = &panicked{cause, debug.Stack()}
		}
	}()
	return function()
}

func (tx *Tx) dropWrites(from int) {
	for _, m := range tx.writes[from:] {
		if state := tx.items[itemOf(m)]; state != nil && m.Check == nil {
			state.writes = state.writes[:len(state.writes)-1]
		}
	}
	tx.writes = tx.writes[:from]
}

// coalesce lets each new put take the place of an earlier one of its document, if nothing came between them.
func (tx *Tx) coalesce(from int) {
	kept := tx.writes[:from]
	tx.steps.taken++
	for _, m := range tx.writes[from:] {
		state, plain := tx.items[itemOf(m)], m.PutDocument != nil && m.PutDocument.ExpectedRevision == nil
		tx.steps.bytes += m.SizeVT()
		if plain && state.replaceable > 0 {
			earlier := &kept[state.replaceable-1]
			tx.steps.bytes -= (*earlier).SizeVT()
			*earlier, state.writes = m, state.writes[len(state.writes)-1:]
			continue
		}
		if kept = append(kept, m); state == nil {
			continue
		}
		if state.replaceable = 0; plain {
			state.replaceable = len(kept)
		}
		if plain && !state.written && state.check != nil {
			state.carrier = len(kept)
			tx.steps.carried++
		}
		state.written = true
	}
	tx.writes = kept
}

// size is the number of mutations in the commit of several steps.
func (tx *Tx) size() int { return len(tx.checks) + len(tx.writes) - tx.steps.carried }

// mutationsOfSteps is Tx.mutations with each document's check in its first put. A stale read can so be the
// cause of a refusal, which must therefore be no step's outcome.
func (tx *Tx) mutationsOfSteps() []*commands.Mutation {
	mutations, moved := make([]*commands.Mutation, 0, tx.size()), make([]bool, len(tx.writes))
	for _, check := range tx.checks {
		m := &commands.Mutation{Check: check}
		if state := tx.items[itemOf(m)]; state != nil && state.check == check && state.carrier > 0 {
			m, moved[state.carrier-1] = expecting(tx.writes[state.carrier-1], check), true
		}
		mutations = append(mutations, m)
	}
	for i, m := range tx.writes {
		if !moved[i] {
			mutations = append(mutations, m)
		}
	}
	return mutations
}
