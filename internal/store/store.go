// Package store keeps ordered keys, a journal of numbered records, lists of record numbers and an
// index from hashes to record numbers, in one bbolt file. It knows nothing of what they mean.
//
// Writes go to an overlay in memory, and reach the file in checkpoints, each with the AppliedState that it
// is complete up to. After a crash the store is at its last checkpoint, and its owner applies the
// rest again from a log of its own. docs/storage.md describes the file.
package store

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/watch"
)

// Options tunes a store. Zero values are the defaults.
type Options struct {
	// CheckpointBytes is the overlay size that starts a checkpoint: 32 MiB. At twice that, Begin waits.
	CheckpointBytes int
	// IdleCheckpoint is the pause in writing that starts a checkpoint: 5 s.
	IdleCheckpoint time.Duration
	// OnFailure is called, on a goroutine of its own, when damage or an I/O error ends all writing.
	// A full disk is no failure: the checkpoint is tried again until it fits.
	OnFailure func(error)

	failWhenFull bool
}

// Stats holds sizes for metrics.
type Stats struct {
	FileBytes    int64 // Free pages included.
	OverlayBytes int64
	Full         bool // The last checkpoint found no space on the disk.
}

// Store is an open store file. Any goroutine may call its methods, but one with an open Txn must
// not call those that wait for it to end: Begin, Checkpoint, Compact, Adopt and Close.
type Store struct {
	path    string
	options Options
	wake    watch.Signal // Asks for a checkpoint.
	closing chan struct{}
	stopped chan struct{}

	compacting sync.Mutex
	saving     sync.Mutex // Held to write or replace the file. Taken before mu.
	spool      *spool     // Guarded by saving.

	mu      sync.Mutex
	changed sync.Cond
	state
	writing bool          // A Txn is open.
	paused  bool          // No Txn may begin.
	written uint64        // Txns so far.
	debt    time.Duration // What the writer should sleep to let checkpoints keep up.
	full    bool
	closed  bool
	failure error
}

// state is what was last published.
type state struct {
	disk *disk

	frozen        *overlay // On its way to the disk, or nil.
	frozenApplied AppliedState
	frozenBytes   int
	saved         *overlay // The keys and values of the last checkpoint, which a busy writer is likely to need again.

	active  *overlay
	at      moment
	order   *order
	applied AppliedState
	bytes   int
	unsaved bool // Something was published since the last freeze.
}

// Open opens the store at path, and creates it if there is no file.
func Open(path string, o Options) (*Store, error) {
	o.CheckpointBytes = cmp.Or(o.CheckpointBytes, fault.Tune("checkpoint-bytes", 32<<20))
	o.IdleCheckpoint = cmp.Or(o.IdleCheckpoint, 5*time.Second)
	if err := createIfMissing(path); err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	d, err := openDisk(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	s := &Store{path: path, options: o, wake: watch.NewSignal(), closing: make(chan struct{}), stopped: make(chan struct{})}
	s.changed.L = &s.mu
	s.startFrom(d)
	discardLeftovers(path)
	go s.saveInBackground()
	return s, nil
}

func (s *Store) startFrom(d *disk) {
	// INVARIANT(adopting-forgets-all): Nothing that was in memory outlives the content that it came from.
	s.state = state{disk: d, applied: d.applied, saved: noOverlay()}
	s.activate(d.records, noOverlay())
}

func (s *Store) activate(base uint64, before *overlay) {
	s.active = newOverlay(base, s.options.CheckpointBytes, before)
	s.at, s.order, s.bytes, s.unsaved = moment{}, s.active.live.fork(), 0, false
}

// read points a reader at the published state. The caller holds mu.
func (s *Store) read(r *reader, top layer) {
	r.stack[0], r.cursor.disk, r.records = top, s.disk.retain(), s.active.base+uint64(s.at.records)
	if s.frozen != nil {
		r.stack[1] = s.frozen.whole()
	}
}

// View returns the state as of the last Publish. The caller must close it.
func (s *Store) View() (*View, error) {
	v := new(View)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	v.applied = s.applied
	s.read(&v.reader, layer{overlay: s.active, at: s.at, order: s.order, shared: true})
	return v, nil
}

// Begin starts a Txn, once the last has ended. It waits while checkpoints are behind, which on a
// full disk lasts until there is space or the store is closed.
func (s *Store) Begin() (*Txn, error) {
	t, err := s.begin()
	if err == nil {
		t.active.keepOrdered(t.active.askedFor())
	}
	return t, err
}

func (s *Store) begin() (*Txn, error) {
	t := &Txn{store: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	if debt := s.debt; debt > time.Millisecond {
		s.debt = 0
		s.mu.Unlock()
		time.Sleep(min(debt, maxPause))
		s.mu.Lock()
	}
	for s.unwritable() == nil && (s.writing || s.paused || s.bytes >= 2*s.options.CheckpointBytes) {
		s.changed.Wait()
	}
	if err := s.unwritable(); err != nil {
		return nil, err
	}
	s.writing = true
	t.active, t.saved, t.begun, t.kept = s.active, s.saved, s.at, s.at
	s.read(&t.reader, s.active.whole())
	return t, nil
}

func (s *Store) unwritable() error {
	if s.closed {
		return ErrClosed
	}
	return s.failure
}

// fail ends all writing.
func (s *Store) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return
	}
	s.failure = err
	s.changed.Broadcast()
	if s.options.OnFailure != nil {
		go s.options.OnFailure(err)
	}
}

// Applied returns the applied state that was last published.
func (s *Store) Applied() AppliedState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.applied
}

// Durable returns the applied state of the last checkpoint.
func (s *Store) Durable() AppliedState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disk.applied
}

// Stats returns the present sizes.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{FileBytes: s.disk.bytes, OverlayBytes: int64(s.bytes + s.frozenBytes), Full: s.full}
}

// Close writes a last checkpoint. Open views stay valid, and keep the file locked until they close.
func (s *Store) Close() error {
	s.mu.Lock()
	again := s.closed
	s.closed = true
	s.changed.Broadcast()
	s.mu.Unlock()
	if again {
		<-s.stopped
		return nil
	}
	defer close(s.stopped)
	s.closing <- struct{}{}
	s.compacting.Lock() // A compaction gives up when it sees closed.
	defer s.compacting.Unlock()
	s.saving.Lock()
	defer s.saving.Unlock()
	err := s.saveAll()
	s.disk.release()
	return err
}
