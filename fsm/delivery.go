package fsm

import (
	"context"
	"time"

	"github.com/keyload/keyload/commands"
)

func notServed() error {
	return commands.FormatUnsupported.Errorf("delivery is not served by this build")
}

// openByToken opens the queue, or the group's source, that a token is for, with mayConsume.
func (tx *txn) openByToken(string) (*resource, error) { return nil, notServed() }

func enqueue(*txn, *resource, *commands.Enqueue) (*commands.Result, error) { return nil, notServed() }
func cancel(*txn, *resource, *commands.Cancel) (*commands.Result, error)   { return nil, notServed() }
func ack(*txn, *resource, *commands.Ack) (*commands.Result, error)         { return nil, notServed() }
func nack(*txn, *resource, *commands.Nack) (*commands.Result, error)       { return nil, notServed() }
func extend(*txn, *resource, *commands.Extend) (*commands.Result, error)   { return nil, notServed() }
func markInbox(*txn, *commands.Inbox) (*commands.Result, error)            { return nil, notServed() }

// look serves Machine.Look, and fill serves Machine.Fill. Both check grants.
func (v *view) look(commands.Request) (bool, Wait, error)     { return false, Wait{}, notServed() }
func (v *view) fill(commands.Request, commands.Message) error { return notServed() }

// lowestPin returns the group or feed with the lowest checkpoint that covers a stream, or nil. It
// spends no budget, and retention calls it with no caller and no meta.
func (v *view) lowestPin(*stream) *commands.Pin { return nil }

// endLeases makes every leased row due again, in all partitions, after a restore.
func (tx *txn) endLeases() {}

// Backlog is the unfinished work of a queue or a group, over all partitions.
type Backlog struct {
	Tenant, Database, Name string
	Lag, Dead              uint64
}

// Gauges are figures for metrics. Their number is bounded.
type Gauges struct {
	Queues, Groups []Backlog
	Pins           uint64
}

// Gauges reads this node's state.
func (m *Machine) Gauges(context.Context, time.Time) (Gauges, error) { return Gauges{}, nil }
