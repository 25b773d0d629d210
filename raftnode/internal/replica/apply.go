package replica

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/clock"
)

// ErrNotApplied is wrapped by the error of an entry that cannot be decoded, or that the machine fails.
var ErrNotApplied = errors.New("cannot be applied")

// Machine is the deterministic state machine. Its methods are called from one goroutine at a time.
type Machine interface {
	// Apply runs the commands of one entry and returns one outcome for each, which the node then
	// owns. An error means damage or an unknown format: nothing of the entry is stored, and the
	// node stops.
	Apply(tx *store.Txn, entry logentry.Entry) (outcomes [][]byte, err error)
	// Published is called once the writes of the last Apply are visible.
	Published()
	// Replaced is called after a snapshot has replaced the store's whole content.
	Replaced()
}

// Applier turns log entries into transactions, in a running node and for a backup alike.
type Applier struct {
	Store   *store.Store
	Machine Machine
	// waiting is when the applier began to wait for the store to take a transaction.
	waiting atomic.Pointer[time.Time]

	codec    Codec
	items    []Item // Of the last entry.
	commands [][]byte
}

// Apply returns an outcome for each item of the entry.
func (a *Applier) Apply(entry *raft.Log) (outcomes [][]byte, err error) {
	a.items = nil
	applied := a.Store.Applied()
	if entry.Index <= applied.Index || entry.Type == raft.LogNoop {
		return nil, nil
	}
	a.waiting.Store(new(time.Now()))
	tx, err := a.Store.Begin()
	a.waiting.Store(nil)
	if err != nil {
		return nil, err
	}
	defer tx.Abort()
	applied.Index, applied.Term = entry.Index, entry.Term
	if entry.Type == raft.LogConfiguration {
		applied.ConfigIndex, applied.Config = entry.Index, slices.Clone(entry.Data)
		tx.Publish(applied)
		return nil, nil
	}
	var stamp int64
	if stamp, a.items, err = a.codec.decode(entry.Data); err == nil {
		// INVARIANT(time-always-advances): Each entry is later than the last, whoever stamped it.
		applied.Time = max(stamp, applied.Time+int64(clock.Resolution))
		outcomes, err = a.run(tx, time.Unix(0, applied.Time).UTC())
	}
	if err != nil {
		return nil, fmt.Errorf("entry %d %w: %w", entry.Index, ErrNotApplied, err)
	}
	tx.Publish(applied)
	if len(a.commands) > 0 {
		a.Machine.Published()
		fault.Point("after-apply")
	}
	return outcomes, nil
}

func (a *Applier) run(tx *store.Txn, now time.Time) (outcomes [][]byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	a.commands = a.commands[:0]
	for _, it := range a.items {
		if !it.Note {
			a.commands = append(a.commands, it.Data)
		}
	}
	if len(a.commands) > 0 {
		if outcomes, err = a.Machine.Apply(tx, logentry.Entry{Version: 1, Time: now, Commands: a.commands}); err != nil {
			return nil, err
		} else if len(outcomes) != len(a.commands) {
			return nil, fmt.Errorf("%d outcomes for %d commands", len(outcomes), len(a.commands))
		}
	}
	for i, it := range a.items {
		if it.Note {
			outcomes = slices.Insert(outcomes, i, nil)
		}
	}
	return outcomes, nil
}
