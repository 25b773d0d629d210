// Package replica applies committed entries to a node's store, and sends and installs its snapshots.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/clock"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/nodelog"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// Config connects a Replica to its node.
type Config struct {
	Store   *store.Store
	Machine Machine
	// MaxVersion is the newest version that the machine can run.
	MaxVersion uint32
	// Skip has the commands that the operator wants skipped, should they panic.
	Skip []logentry.Skip
	// SpareBytes is what a snapshot must leave free on the disk.
	SpareBytes int64
	Log        *raftlog.Log
	Folder     *folder.Folder
	Clock      *clock.Clock
	Logger     *nodelog.Logger
	// Fail stops the node, and Failure says why it has stopped, if it has.
	Fail    func(error)
	Failure func() error
	// OnNote is called while the store is at the note's entry.
	OnNote func(note string)
}

// Replica is a running node's copy of the state. It implements transport.Replica.
type Replica struct {
	Config
	// Index is that of the last applied entry.
	Index watch.Counter
	// Staging is held while a snapshot is on its way in.
	Staging   sync.Mutex
	Checksums ChecksumRing

	ctx      context.Context
	applier  Applier
	applied  atomic.Pointer[store.AppliedState]
	installs atomic.Uint64
	refusal  atomic.Pointer[refusal]

	ahead    lookahead
	hold     atomic.Pointer[hold]
	lastSkip atomic.Uint64
}

// New returns a replica that works until ctx ends.
func New(ctx context.Context, cfg Config) *Replica {
	r := &Replica{Config: cfg, ctx: ctx, applier: Applier{Store: cfg.Store, Machine: cfg.Machine, MaxVersion: cfg.MaxVersion}}
	r.Checksums.restart(cfg.Store.Applied().Index)
	r.advance()
	return r
}

// Applied says how far the replica is. Unlike the store's, it takes no lock.
func (r *Replica) Applied() store.AppliedState { return *r.applied.Load() }

// Apply answers each entry with its outcomes, a [][]byte, or with nil if it was not applied.
func (r *Replica) Apply(entries []*raft.Log, committed uint64) []any {
	results := make([]any, len(entries))
	err := r.ahead.scan(r.Log, r.Index.Load(), committed)
	if h := r.hold.Load(); h != nil && err == nil {
		err = r.applyFromLog(h.entry, entries[0].Index)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		var outcomes [][]byte
		if outcomes, err = r.applyOne(entries[i]); err == nil {
			results[i] = outcomes
		}
	}
	if err != nil && !errors.Is(err, errHeld) {
		r.Fail(err)
	}
	return results
}

// applyFromLog applies the entries from one index up to, but without, another.
func (r *Replica) applyFromLog(from, end uint64) error {
	for index := from; index < end; index++ {
		entry, err := r.Log.Entry(index)
		if err == nil {
			_, err = r.applyOne(&entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Replica) applyOne(entry *raft.Log) ([][]byte, error) {
	// INVARIANT(nothing-after-a-failure): Once an entry is left out, no later one is applied.
	if err := cmp.Or(r.Failure(), r.ctx.Err()); err != nil {
		return nil, err
	}
	entry, err := r.Log.Load(entry)
	if err != nil {
		return nil, err
	}
	outcomes, err := r.applyWithSkips(entry)
	if err != nil {
		return nil, err
	}
	for _, it := range r.applier.items {
		if it.Note {
			r.OnNote(string(it.Data))
		}
	}
	r.Checksums.add(entry.Index, r.applier.checksum)
	r.advance()
	return outcomes, nil
}

// advance makes known that the store has moved on.
func (r *Replica) advance() {
	applied := r.Store.Applied()
	r.Clock.Observe(applied.Time)
	if last := r.applied.Swap(&applied); last != nil && last.Version < applied.Version {
		r.Logger.Info("the cluster's version was raised", "version", applied.Version)
	}
	r.Index.Set(applied.Index)
}

// Stalled returns how long the replica has waited for the store to take an entry.
func (r *Replica) Stalled() time.Duration {
	if since := r.applier.waiting.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// Position names the entry that a state is applied up to.
func Position(applied store.AppliedState) raftlog.Position {
	return raftlog.Position{Index: applied.Index, Term: applied.Term}
}

// CheckVersion refuses a state that a machine is too old for.
func CheckVersion(applied store.AppliedState, maxVersion uint32) error {
	if applied.ClusterVersion() > maxVersion {
		return fmt.Errorf("the cluster's data has version %d, and this keyload supports up to version %d; upgrade it", applied.Version, maxVersion)
	}
	return nil
}
