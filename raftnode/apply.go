package raftnode

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
)

var errNotApplied = errors.New("cannot be applied")

// applier turns log entries into transactions, in a running node and for a backup alike.
type applier struct {
	store   *store.Store
	machine Machine
	// waiting is when the applier began to wait for the store to take a transaction.
	waiting atomic.Pointer[time.Time]

	codec    entryCodec
	items    []item // Of the last entry.
	commands [][]byte
}

// apply returns an outcome for each item of the entry.
func (a *applier) apply(entry *raft.Log) (outcomes [][]byte, err error) {
	a.items = nil
	mark := a.store.Applied()
	if entry.Index <= mark.Index || entry.Type == raft.LogNoop {
		return nil, nil
	}
	since := time.Now()
	a.waiting.Store(&since)
	tx, err := a.store.Begin()
	a.waiting.Store(nil)
	if err != nil {
		return nil, err
	}
	defer tx.Abort()
	mark.Index, mark.Term = entry.Index, entry.Term
	if entry.Type == raft.LogConfiguration {
		mark.ConfigIndex, mark.Config = entry.Index, slices.Clone(entry.Data)
		tx.Publish(mark)
		return nil, nil
	}
	var stamp int64
	if stamp, a.items, err = a.codec.decode(entry.Data); err == nil {
		// INVARIANT(time-always-advances): Each entry is later than the last, whoever stamped it.
		mark.Time = max(stamp, mark.Time+int64(tick))
		outcomes, err = a.run(tx, time.Unix(0, mark.Time).UTC())
	}
	if err != nil {
		return nil, fmt.Errorf("entry %d %w: %w", entry.Index, errNotApplied, err)
	}
	tx.Publish(mark)
	if len(a.commands) > 0 {
		a.machine.Published()
		fault.Point("after-apply")
	}
	return outcomes, nil
}

func (a *applier) run(tx *store.Txn, now time.Time) (outcomes [][]byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	a.commands = a.commands[:0]
	for _, it := range a.items {
		if !it.note {
			a.commands = append(a.commands, it.data)
		}
	}
	if len(a.commands) > 0 {
		if outcomes, err = a.machine.Apply(tx, logentry.Entry{Version: 1, Time: now, Commands: a.commands}); err != nil {
			return nil, err
		} else if len(outcomes) != len(a.commands) {
			return nil, fmt.Errorf("%d outcomes for %d commands", len(outcomes), len(a.commands))
		}
	}
	for i, it := range a.items {
		if it.note {
			outcomes = slices.Insert(outcomes, i, nil)
		}
	}
	return outcomes, nil
}

// stateMachine is the node as Raft's state machine.
type stateMachine struct{ *Node }

// ApplyBatch answers each command entry with its outcomes, or with nil if the node has stopped.
// Unlike Apply, it is also given configurations.
func (n stateMachine) ApplyBatch(entries []*raft.Log) []any {
	results := make([]any, len(entries))
	for i, entry := range entries {
		// INVARIANT(nothing-after-a-failure): Once an entry is left out, no later one is applied.
		if n.Err() != nil || n.ctx.Err() != nil {
			break
		}
		outcomes, err := n.applier.apply(entry)
		if err != nil {
			n.fail(err)
			break
		}
		for _, it := range n.applier.items {
			if it.note {
				n.captures.take(string(it.data), n.store)
			}
		}
		n.advance()
		results[i] = outcomes
	}
	return results
}

func (n stateMachine) Apply(entry *raft.Log) any { return n.ApplyBatch([]*raft.Log{entry})[0] }

// Snapshot is never called: the store checkpoints itself, and the node cuts the log.
func (stateMachine) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (n stateMachine) Restore(io.ReadCloser) error { return n.adoptSnapshot() }

// advance makes known that the store has moved on.
func (n *Node) advance() {
	mark := n.store.Applied()
	n.clock.observe(mark.Time)
	if known := n.committed.Load(); known == nil || known.index != mark.ConfigIndex {
		n.committed.Store(&configuration{mark.ConfigIndex, decodeMembers(mark.Config)})
	}
	n.applied.Set(mark.Index)
}
