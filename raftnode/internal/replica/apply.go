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
	// Apply is given each entry that has commands or raises the version. It returns an outcome for
	// each command that it ran, which the node then owns. It may leave all but the first unrun, from any
	// one on, and they are then proposed again. After an error nothing of the entry is stored, and the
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
	// MaxVersion is the newest version that the machine can run.
	MaxVersion uint32
	// waiting is when the applier began to wait for the store to take a transaction.
	waiting atomic.Pointer[time.Time]

	codec    Codec
	commands [][]byte
	// items and checksum are those of the last entry.
	items    []Item
	checksum uint64
}

// Apply returns an outcome for each item of the entry that was reached. The machine refuses the skipped commands.
func (a *Applier) Apply(entry *raft.Log, skipped []int) (outcomes [][]byte, err error) {
	a.items, a.checksum = nil, 0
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
	if outcomes, err = a.run(tx, applied, entry.Data, skipped); err != nil {
		// A panic outside the commands, or in one that is skipped already, has no such way out.
		if bug, ok := errors.AsType[*logentry.Panic](err); ok && bug.Command < len(a.commands) && !slices.Contains(skipped, bug.Command) {
			err = &CommandError{logentry.Skip{Entry: entry.Index, Command: bug.Command}, bug}
		}
		return nil, fmt.Errorf("entry %d %w: %w", entry.Index, ErrNotApplied, err)
	}
	return outcomes, nil
}

// Checksum sums up what the last entry decided.
func (a *Applier) Checksum() uint64 { return a.checksum }

// NextTime is the time of an entry that follows a state.
func NextTime(applied store.AppliedState, stamped int64) int64 {
	// INVARIANT(time-always-advances): Each entry is later than the last, whoever stamped it.
	return max(stamped, applied.Time+int64(clock.Resolution))
}

// run decides and publishes an entry of commands and notes.
func (a *Applier) run(tx *store.Txn, applied store.AppliedState, data []byte, skipped []int) (outcomes [][]byte, err error) {
	var header Header
	if header, a.items, err = a.codec.decode(data, a.MaxVersion); err != nil {
		return nil, err
	}
	applied.Time = NextTime(applied, header.Time)
	// INVARIANT(version-only-rises): A new leader that had yet to apply a raise does not take it back.
	raises := header.Version > applied.ClusterVersion()
	if raises {
		applied.Version = header.Version
	}
	a.commands = a.commands[:0]
	for _, it := range a.items {
		if !it.Note {
			a.commands = append(a.commands, it.Data)
		}
	}
	decides := len(a.commands) > 0 || raises
	if decides {
		entry := logentry.Entry{Version: applied.ClusterVersion(), Time: time.Unix(0, applied.Time).UTC(), Commands: a.commands, Skipped: skipped}
		if outcomes, err = a.decide(tx, entry); err != nil {
			return nil, err
		}
		a.checksum = checksum(tx, outcomes)
	}
	if raises {
		fault.Point("during-raise")
	}
	tx.Publish(applied)
	if decides {
		a.Machine.Published()
	}
	if len(a.commands) > 0 {
		fault.Point("after-apply")
	}
	for i, it := range a.items {
		if it.Note {
			outcomes = slices.Insert(outcomes, i, nil)
		} else if i == len(outcomes) {
			a.items = a.items[:i]
			break
		}
	}
	return outcomes, nil
}

func (a *Applier) decide(tx *store.Txn, entry logentry.Entry) (outcomes [][]byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if outcomes, err = a.Machine.Apply(tx, entry); err == nil && (len(outcomes) > len(entry.Commands) || len(outcomes) < min(len(entry.Commands), 1)) {
		err = fmt.Errorf("%d outcomes for %d commands", len(outcomes), len(entry.Commands))
	}
	return outcomes, err
}
