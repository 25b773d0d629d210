// Package raftlog keeps Raft's entries in raft-wal's segments and its term and vote on raft-boltdb, and adds
// what a node needs to trust them: checksums, proof that nothing was lost, and no panics.
package raftlog

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/memfault"
)

// ErrDamaged is wrapped by errors that come from files with missing or wrong content.
var ErrDamaged = errors.New("this node's data is damaged")

// ErrHung is the failure of a log whose disk does not answer.
var ErrHung = errors.New("a write to the log does not return; check the disk")

// ErrNotFound means that an entry was cut, or has not arrived.
var ErrNotFound = errors.New("no such entry")

// Position names an entry.
type Position struct{ Index, Term uint64 }

// Log holds consecutive entries. Its methods are safe for concurrent use.
type Log struct {
	dir       string
	options   Options
	disk      *fileSystem
	segments  *segments
	watermark *watermark
	stable    *Stable

	failOnce sync.Once
	failure  atomic.Pointer[error]

	// files is held to delete entries, and shared to read or append them.
	files sync.RWMutex
	// appending is held from the start of an append to its sync, and unsynced is then its first index.
	appending sync.Mutex
	unsynced  atomic.Uint64

	lastConfiguration atomic.Uint64

	mu          sync.Mutex
	first, last uint64   // Both 0 when there are no entries.
	floor       Position // Applied and durable. Every entry after it is held.
	recent      []raft.Log
	recentSize  int
}

// Stable returns the record of the term and vote.
func (l *Log) Stable() *Stable { return l.stable }

// Err returns the failure after which the node must say nothing more to its peers.
func (l *Log) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *Log) fail(err error) error {
	if err != nil {
		l.failOnce.Do(func() {
			l.failure.Store(&err)
			if l.options.OnFailure != nil {
				l.options.OnFailure(err)
			}
		})
	}
	return err
}

// Stalled returns how long the current write has taken, and whether the disk is full.
func (l *Log) Stalled() (waited time.Duration, full bool) {
	if since := l.disk.busy.Load(); since != nil {
		waited = time.Since(*since)
	}
	return waited, l.disk.full.Load() > 0
}

// Watch fails the log if the current write has taken longer than limit.
func (l *Log) Watch(limit time.Duration) {
	// INVARIANT(hung-disk-stops-node): A write that never returns ends in an error all the same.
	if waited, _ := l.Stalled(); waited > limit {
		_ = l.fail(ErrHung) // OnFailure reports it.
	}
}

// Floor returns a committed entry after which the log is complete.
func (l *Log) Floor() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.floor
}

func (l *Log) bounds() (first, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first, l.last
}

// First returns the index of the first entry, or 0 if there is none.
func (l *Log) First() uint64 {
	first, _ := l.bounds()
	return first
}

// Last returns the index of the last entry, or 0 if there is none.
func (l *Log) Last() uint64 {
	_, last := l.bounds()
	return last
}

// LastConfiguration returns an index after which no entry is a configuration.
func (l *Log) LastConfiguration() uint64 { return l.lastConfiguration.Load() }

// Entry returns an entry, whose data is read-only. Any error but ErrNotFound has failed the log.
func (l *Log) Entry(index uint64) (entry raft.Log, err error) {
	if entry, ok := l.fromMemory(index); ok {
		return entry, nil
	}
	l.files.RLock()
	defer l.files.RUnlock()
	if first, last := l.bounds(); last == 0 || index < first || index > last {
		return entry, ErrNotFound
	}
	if entry, ok := l.fromMemory(index); ok { // It has just been appended, and may not be in a file yet.
		return entry, nil
	}
	err = l.fail(l.read(index, &entry))
	return entry, err
}

// Load returns an entry with its data, if that was left out: no command is empty. ErrNotFound means that
// it has been cut or overruled since.
func (l *Log) Load(entry *raft.Log) (*raft.Log, error) {
	if entry.Type != raft.LogCommand || entry.Data != nil {
		return entry, nil
	}
	whole, err := l.Entry(entry.Index)
	// INVARIANT(loaded-entry-is-the-same): Data that was left out never comes from an entry of another term.
	if err == nil && whole.Term != entry.Term {
		err = ErrNotFound
	}
	return &whole, err
}

func (l *Log) read(index uint64, entry *raft.Log) error {
	err := memfault.Guard(ErrDamaged, func() error {
		record, err := l.segments.read(index)
		if err == nil {
			*entry, err = decodeRecord(index, record)
		}
		return err
	})
	if err != nil {
		return damaged(fmt.Sprintf("entry %d in %s", index, l.dir), err)
	}
	return nil
}

func (l *Log) write(change func() error) error {
	if err := l.Err(); err != nil {
		return err
	}
	if err := l.disk.watched(change); err != nil {
		return l.fail(fmt.Errorf("write the log in %s: %w", l.dir, err))
	}
	return nil
}

// keep narrows the log to the given entries, which may be none. The caller holds files.
func (l *Log) keep(from, to uint64) error {
	l.mu.Lock()
	first, last := l.first, l.last
	l.first, l.last = max(first, from), min(last, to)
	if l.first > l.last || l.last == 0 {
		l.first, l.last = 0, 0
	}
	kept := l.last
	if kept != last || uint64(len(l.recent)) > l.last-l.first {
		l.recent, l.recentSize = nil, 0
	}
	l.mu.Unlock()
	switch {
	case last == 0:
		return nil
	case kept == 0:
		return l.segments.startAfter(nil, last+1)
	case kept < last:
		return l.segments.keepThrough(kept)
	}
	return l.segments.keepFrom(from)
}

// Truncate drops the entries from an index on, which a leader has overruled.
func (l *Log) Truncate(from uint64) error {
	l.appending.Lock()
	defer l.appending.Unlock()
	return l.write(func() error {
		l.files.Lock()
		defer l.files.Unlock()
		// INVARIANT(overruled-is-not-lost): Entries dropped on the leader's word are not missed.
		if err := l.lowerWatermark(from - 1); err != nil {
			return err
		}
		return l.keep(0, from-1)
	})
}

// Reset drops every entry, once a snapshot up to the given one is durably installed.
func (l *Log) Reset(installed Position) error {
	l.files.Lock()
	defer l.files.Unlock()
	l.mu.Lock()
	l.floor = installed
	l.mu.Unlock()
	if err := l.lowerWatermark(installed.Index); err != nil {
		return l.fail(err)
	}
	return l.fail(l.keep(0, 0))
}

func (l *Log) lowerWatermark(index uint64) error {
	return l.disk.withSpace(func() error { return l.watermark.lower(index) })
}

// Cut drops the entries up to and including index, whose effects must be durable elsewhere.
func (l *Log) Cut(index uint64) error {
	l.files.Lock()
	defer l.files.Unlock()
	if first, last := l.bounds(); last == 0 || index < first || index > last {
		return l.Err()
	}
	var entry raft.Log
	if err := l.read(index, &entry); err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	if index > l.floor.Index {
		l.floor = Position{index, entry.Term}
	}
	last := l.last
	l.mu.Unlock()
	return cmp.Or(l.fail(l.keep(index+1, last)), l.Err())
}

// EndSegment starts a new file, so that a Cut at or after the present last entry leaves no byte of it,
// or of any earlier one, on the disk.
func (l *Log) EndSegment() error {
	l.appending.Lock()
	defer l.appending.Unlock()
	return l.write(func() error {
		l.files.Lock()
		defer l.files.Unlock()
		// INVARIANT(cut-leaves-no-bytes): Only whole files are deleted, so a cut that must leave nothing
		// behind ends the file first.
		if last := l.segments.tail().writer().LastIndex(); last != 0 {
			return l.segments.sealAt(l.segments.files(), last)
		}
		return nil
	})
}

// Segment describes a file of entries.
type Segment struct {
	First, Last uint64 // First may have been cut.
	Begun       time.Time
	Ended       bool
}

// Segments returns the files that hold an entry, oldest first.
func (l *Log) Segments() (segments []Segment) {
	for _, f := range l.segments.files() {
		s := Segment{f.BaseIndex, f.MaxIndex, f.CreateTime, !f.SealTime.IsZero()}
		if !s.Ended {
			s.Last = f.writer().LastIndex()
		}
		if s.Last != 0 {
			segments = append(segments, s)
		}
	}
	return segments
}

// Bytes is about how much space the log takes.
func (l *Log) Bytes() (total int64) {
	for _, s := range l.segments.files() {
		total += int64(s.SizeLimit)
	}
	return total
}

// Excess returns the last index to Cut so that about keep bytes of whole files remain, or 0.
func (l *Log) Excess(keep int64) uint64 {
	segments := l.segments.files()
	for i := len(segments) - 2; i >= 0; i-- {
		if keep -= int64(segments[i+1].SizeLimit); keep <= 0 {
			return segments[i].MaxIndex
		}
	}
	return 0
}

// SyncWatermark makes the record of how far the log reaches, and is committed, survive a loss of
// power. It writes nothing if neither has moved.
func (l *Log) SyncWatermark(committed uint64) {
	_ = l.fail(l.disk.withSpace(func() error { return l.watermark.sync(committed) })) // OnFailure reports it.
}
