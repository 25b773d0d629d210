package raftlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/memfault"
)

// Options tunes a log.
type Options struct {
	// SegmentBytes is the size of one file of entries.
	SegmentBytes int
	// OnFailure is called once, at the first damage or failed write, before Raft can act on it.
	OnFailure func(error)
	// Overlap reports whether an append may return before its sync. Nothing may then count on the
	// entry until Synced has returned. Nil is never.
	Overlap func() bool
}

// Create makes an empty log at the given term in dir, in place of whatever is there.
func Create(dir string, term uint64) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	db, err := openBolt(dir)
	if err != nil {
		return err
	}
	return errors.Join(
		writeStable(db, Record{Term: term}),
		db.Close(),
		renameio.WriteFile(filepath.Join(dir, watermarkFile), encodeWatermark(0, 0), 0o600, renameio.WithTempDir(dir)),
		newSegments(dir, &fileSystem{}, 0).writeManifest(nil),
	)
}

// Open opens the log of a node whose state is applied up to the given entry. It returns ErrDamaged
// unless state and log together hold all that the node ever acknowledged.
func Open(dir string, applied Position, o Options) (*Log, error) {
	l := newLog(dir, applied, o)
	if err := l.open(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.disk.patient.Store(true)
	return l, nil
}

func newLog(dir string, applied Position, o Options) *Log {
	d := &fileSystem{}
	l := &Log{dir: dir, options: o, disk: d, floor: applied, segments: newSegments(dir, d, o.SegmentBytes)}
	l.stable = &Stable{disk: d, fail: func(err error) { _ = l.fail(err) }}
	return l
}

func (l *Log) open() (err error) {
	dir := l.dir
	if err := memfault.Guard(ErrDamaged, func() error { return l.stable.open(dir) }); err != nil {
		return damaged(filepath.Join(dir, stableFile), err)
	}
	if l.watermark, err = openWatermark(dir); err != nil {
		return damaged(filepath.Join(dir, watermarkFile), err)
	}
	if err := memfault.Guard(ErrDamaged, l.openEntries); err != nil {
		return damaged(dir, err)
	}
	// INVARIANT(short-log-never-votes): A node that lost entries it acknowledged does not start.
	if end := max(l.last, l.floor.Index); end < l.watermark.held {
		return fmt.Errorf("%w: its log and state end at entry %d, but it had acknowledged entry %d", ErrDamaged, end, l.watermark.held)
	}
	continues, err := l.continuesState()
	if err := errors.Join(err, l.Err()); err != nil {
		return err
	}
	// INVARIANT(install-finishes-at-start): Entries from before an installed snapshot are dropped,
	// even if a crash came between the two steps.
	if !continues {
		return l.Reset(l.floor)
	}
	l.lastConfiguration.Store(l.last)
	l.loadUnapplied()
	return l.watermark.setHeld(l.last)
}

func (l *Log) openEntries() error {
	err := l.segments.open()
	if err == nil {
		l.first, l.last = l.segments.bounds()
	}
	return err
}

// continuesState reports whether the entries follow on from the applied state.
func (l *Log) continuesState() (bool, error) {
	switch {
	case l.last == 0 || l.last < l.floor.Index:
		return false, nil
	// INVARIANT(no-gap-before-log): A state that fell back behind the log's start is damage.
	case l.first > l.floor.Index+1:
		return false, fmt.Errorf("%w: its state ends at entry %d, but its log starts at entry %d", ErrDamaged, l.floor.Index, l.first)
	case l.first > l.floor.Index:
		return true, nil
	}
	var entry raft.Log
	err := l.read(l.floor.Index, &entry)
	return entry.Term == l.floor.Term, err
}

// Salvaged says what Salvage could and could not vouch for.
type Salvaged struct {
	// Unconfirmed counts the entries visited that the node did not know to be committed.
	Unconfirmed uint64
	// Missing counts the entries that the node had stored, and that can no longer be read.
	Missing uint64
}

// Salvage shows the entries that follow the applied state, as far as they can be read, to one
// visitor after another. It changes no file.
func Salvage(dir string, applied Position, visitors ...func(*raft.Log) error) (s Salvaged, err error) {
	l := newLog(dir, applied, Options{SegmentBytes: os.Getpagesize()})
	l.disk.readOnly = true
	defer func() { err = errors.Join(err, l.Close()) }()
	if err := memfault.Guard(ErrDamaged, l.openEntries); err != nil {
		return s, damaged(dir, err)
	}
	held, committed := l.last, applied.Index
	if mark, err := readWatermark(dir); err == nil {
		held, committed = max(held, mark.held), max(committed, mark.committed)
	}
	end := applied.Index
	// Whatever the reason that entries do not follow on, they count as missing.
	if continues, _ := l.continuesState(); continues {
		last := l.last
		for _, visit := range visitors {
			var entry raft.Log
			// INVARIANT(backup-takes-whole-log): An entry may be acknowledged before this node learns
			// that it is committed, so a backup leaves none out.
			for end = applied.Index; end < last && l.read(end+1, &entry) == nil; end++ {
				if err := visit(&entry); err != nil {
					return s, err
				}
			}
			last = end
		}
	}
	return Salvaged{Unconfirmed: end - min(end, committed), Missing: held - min(held, end)}, nil
}

// Abandon ends any wait for space on the disk, so that Raft can shut down.
func (l *Log) Abandon() { l.disk.patient.Store(false) }

// Close closes the files. Nothing may use the log any more.
func (l *Log) Close() error {
	l.Abandon()
	l.appending.Lock()
	defer l.appending.Unlock()
	errs := []error{l.segments.close()}
	if l.watermark != nil {
		errs = append(errs, l.watermark.sync(0), l.watermark.file.Close())
	}
	if l.stable.db != nil {
		errs = append(errs, l.stable.db.Close())
	}
	return errors.Join(errs...)
}
