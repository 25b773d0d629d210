// Package fsm holds keyload's rules: what each command does to the store, what each read sees, and
// who may do either. Given the same entries, every replica reaches the same state, so nothing here
// reads a clock, draws a random number or depends on the order of a map.
//
// This package dispatches. Each subject, such as streams or queues, is a package in internal, built
// on internal/kernel. internal/rule lists what each version changed.
package fsm

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
)

// Version is the newest version whose rules this program has.
const Version = rule.Latest

// Machine is the state machine over one store. Apply, Published and Replaced are for one goroutine;
// the other methods are safe for any.
type Machine struct {
	store *store.Store
	hub   watch.Hub

	callers       kernel.CallerCache
	accessVersion atomic.Uint64 // of the last Apply; 0 if unknown

	planners map[uint32]func(*kernel.View) []commands.Message // By the number of the chore.

	// These are set only in a restore.
	stopAt uint64
	later  *Later

	// Apply reuses these.
	tx      kernel.Txn
	command statepb.Command
	outcome statepb.Outcome
	reply   []byte
}

// New returns the machine over a store.
func New(s *store.Store) *Machine {
	return &Machine{store: s, planners: map[uint32]func(*kernel.View) []commands.Message{}}
}

// Hub signals what commands have changed, once it is visible.
func (m *Machine) Hub() *watch.Hub { return &m.hub }

// Published wakes those who wait for what the last Apply changed.
func (m *Machine) Published() { m.hub.Signal(m.tx.Signals...) }

// Replaced wakes every waiter, after a snapshot has replaced the store's content.
func (m *Machine) Replaced() {
	m.accessVersion.Store(0)
	m.WakeAll()
}

// WakeAll has every waiter look again.
func (m *Machine) WakeAll() { m.hub.Signal(AnyChange, kernel.AccessChange) }

// Authenticate finds a key in this node's state. Every call checks it again, in its own view.
func (m *Machine) Authenticate(secret string) (Caller, error) {
	hash := apikey.Hash(secret)
	id := apikey.ID(hash)
	c := m.callers.Get(id, m.accessVersion.Load())
	if c == nil {
		err := m.inspect(context.Background(), time.Time{}, func(v *kernel.View) (err error) {
			c, err = v.Identify(id)
			return err
		})
		if err != nil {
			return Caller{}, err
		}
	}
	return c.Verify(hash)
}
