// Package fsm holds keyload's rules: what each command does to the store, what each read sees, and
// who may do either. Given the same entries, every replica reaches the same state, so nothing here
// reads a clock, draws a random number or depends on the order of a map.
package fsm

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
)

// Machine is the state machine over one store. Apply, Published and Replaced are for one goroutine;
// the other methods are safe for any.
type Machine struct {
	store *store.Store
	hub   watch.Hub

	callers       sync.Map      // key ID → *caller
	accessVersion atomic.Uint64 // of the last Apply; 0 if unknown
	tx            txn           // of the last Apply
}

// New returns the machine over a store.
func New(s *store.Store) *Machine { return &Machine{store: s} }

// Hub signals what commands have changed, once it is visible.
func (m *Machine) Hub() *watch.Hub { return &m.hub }

// Apply decides the commands of one entry, and returns an encoded statepb.Outcome for each. An
// error means damage or an unknown format: the caller stores nothing of the entry, and stops.
func (m *Machine) Apply(writes *store.Txn, entry logentry.Entry) ([][]byte, error) {
	tx := &m.tx
	tx.begin(m, writes, entry.Time)
	defer tx.scratch.release()
	before := tx.position
	outcomes := make([][]byte, len(entry.Commands))
	for i, encoded := range entry.Commands {
		outcomes[i] = tx.decide(encoded)
		// INVARIANT(damage-is-no-outcome): What a replica decides on damaged data is never stored.
		if tx.err != nil {
			return nil, tx.err
		}
	}
	if tx.position != before {
		tx.save(positionKey, &statepb.Counter{Value: tx.position})
		writes.Keep()
	}
	tx.signal(AnyChange)
	m.accessVersion.Store(tx.cluster.AccessVersion)
	return outcomes, tx.err
}

// Published wakes those who wait for what the last Apply changed.
func (m *Machine) Published() { m.hub.Signal(m.tx.signals...) }

// Replaced wakes every waiter, after a snapshot has replaced the store's content.
func (m *Machine) Replaced() {
	m.accessVersion.Store(0)
	m.hub.Signal(AnyChange, accessChange)
}

// decide runs one command, whose writes are then kept whole or dropped whole.
func (tx *txn) decide(encoded []byte) []byte {
	var command statepb.Command
	if err := command.UnmarshalVTUnsafe(encoded); err != nil {
		tx.damaged("a command in the log cannot be decoded: %v", err)
		return nil
	}
	chore, write := chores[command.Operation], handlers[command.Operation].write
	// INVARIANT(unknown-format-stops): A replica never guesses at a command from a later release.
	if command.Version != Version || chore == nil && write == nil {
		tx.fail(fmt.Errorf("%w: the log holds operation %d in format %d; upgrade this node",
			store.ErrFormat, command.Operation, command.Version))
		return nil
	}
	tx.reset(command.NewKeyHash)
	if chore != nil {
		chore(tx, command.Request)
		tx.keep()
		return nil
	}
	op := commands.ByNumber(command.Operation)
	request := op.NewRequest()
	if !tx.decode(command.Request, request) {
		return nil
	}
	receipt, err := tx.once(Call{Op: op, Request: request, KeyID: command.KeyId}, command.Fingerprint, write)
	if err != nil {
		tx.drop()
		return tx.encodeOutcome(&statepb.Outcome{Problem: tx.refusal(err)})
	}
	tx.keep()
	if receipt.Problem != nil {
		return tx.encodeOutcome(&statepb.Outcome{Problem: receipt.Problem})
	}
	tx.buffer = tx.appendReply(tx.buffer[:0], receipt)
	return tx.encodeOutcome(&statepb.Outcome{Reply: tx.buffer})
}

func (tx *txn) encodeOutcome(outcome *statepb.Outcome) []byte {
	encoded, err := outcome.MarshalVT()
	tx.fail(err)
	return encoded
}
