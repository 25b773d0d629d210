// Package store keeps ordered keys, a journal of numbered records, lists of record numbers and an
// index from hashes to record numbers, in a folder of segments. It knows nothing of what they mean.
//
// Writes go to an overlay in memory, and reach the disk in checkpoints, each with the AppliedState that it
// is complete up to. After a crash the store is at its last checkpoint, and its owner applies the
// rest again from a log of its own. docs/storage.md describes the files.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/watch"
)

// MaxDescriptors bounds the files that a store has open at once, however large it is. One that is
// being built has at most BuildDescriptors.
const (
	MaxDescriptors   = segment.MaxDescriptors
	BuildDescriptors = 16
)

// Options tunes a store. Zero values are the defaults.
type Options struct {
	// MemoryBytes, unless 0, is about what the overlays and the filters may take together.
	MemoryBytes int64
	// CheckpointBytes is the overlay size that starts a checkpoint: 32 MiB, if that fits. At twice that, Begin waits.
	CheckpointBytes int
	// IdleCheckpoint is the pause in writing that starts a checkpoint: 5 s.
	IdleCheckpoint time.Duration
	// SegmentBytes is about the size of a segment: 32 MiB.
	SegmentBytes int64
	// SweepAfter is how long dead bytes stay legible before the cleaner turns to them: 3 minutes.
	SweepAfter time.Duration
	// FilterBytes bounds the ID filters in memory: half of MemoryBytes, or without that 128 MiB.
	FilterBytes int64
	// MinFreeBytes is the free space below which the store does all it can to give space back.
	MinFreeBytes int64
	// OnFailure is called, on a goroutine of its own, when damage or an I/O error ends all writing.
	// A full disk is no failure: the checkpoint is tried again until it fits.
	OnFailure func(error)
}

func (o Options) complete() Options {
	checkpointBytes := 32 << 20
	if o.MemoryBytes > 0 {
		checkpointBytes = int(min(o.MemoryBytes/5, 32<<20))
	}
	o.CheckpointBytes = cmp.Or(o.CheckpointBytes, fault.Tune("checkpoint-bytes", checkpointBytes))
	o.IdleCheckpoint = cmp.Or(o.IdleCheckpoint, 5*time.Second)
	o.SegmentBytes = cmp.Or(o.SegmentBytes, fault.Tune[int64]("segment-bytes", 32<<20))
	o.SweepAfter = cmp.Or(o.SweepAfter, fault.Tune("sweep-after", 3*time.Minute))
	o.FilterBytes = cmp.Or(o.FilterBytes, o.MemoryBytes/2, 128<<20)
	return o
}

// Stats holds figures for metrics.
type Stats struct {
	// FileBytes is the size of all segments. Of it, DeadBytes no longer count.
	FileBytes, DeadBytes      int64
	OverlayBytes, FilterBytes int64
	// WrittenBytes counts what checkpoints and the cleaner have written since the store was opened.
	WrittenBytes int64
	// Stalled is why the last checkpoint failed. It is being tried again.
	Stalled error
	// Full says that a checkpoint or the cleaner has just found no space on the disk.
	Full bool
}

// Store is an open store. Any goroutine may call its methods, but one with an open Txn must not
// call those that wait for it to end: Begin, Checkpoint, SavedView, Compact, Adopt and Close.
type Store struct {
	path    string
	folder  *segment.Folder
	options Options
	wake    watch.Signal // Asks for a look at what is due.
	closing chan struct{}
	stopped chan struct{}

	saving  sync.Mutex   // Held to change the folder. Taken before mu.
	waiting atomic.Int32 // How many callers wait for that, and so suspend all pacing.
	cleaner cleaner      // Guarded by saving.

	writing atomic.Int64 // Nanoseconds spent in transactions.

	mu      sync.Mutex
	changed sync.Cond
	state
	inUse   []*checkpoint   // The present one, and those that are still being read.
	retired []segment.Usage // No longer in the manifest, but still on the disk.
	writer  *checkpoint     // What the open Txn reads, if there is one.
	paused  bool            // No Txn may begin.
	debt    time.Duration   // What the writer should sleep to let checkpoints keep up.

	freeBytes, writtenBytes int64
	logStart                uint64
	stalled, cleanerStalled error
	closed                  bool
	failure                 error
}

// state is what was last published.
type state struct {
	disk      *checkpoint
	liveBytes int64

	frozen        *overlay // On its way to the disk, or nil.
	frozenApplied AppliedState
	frozenErased  Erasure
	frozenBytes   int
	saved         *overlay // The keys and values of the last checkpoint, which a busy writer is likely to need again.

	active      *overlay
	at          moment
	order       *order
	applied     AppliedState
	erased      Erasure
	bytes, keys int
	// firstWrite is zero if nothing was published since the last freeze.
	firstWrite, lastWrite time.Time
}

// Open opens the store in the folder at path, and creates it if there is nothing.
func Open(path string, o Options) (*Store, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := Build(path, func(func([]byte) error) (AppliedState, error) { return AppliedState{}, nil }); err != nil {
			return nil, fmt.Errorf("create %s: %w", path, err)
		}
	}
	return open(path, o, segment.Open, func(folder *segment.Folder, o *Options) (*checkpoint, error) {
		c, err := openCheckpoint(folder, o.FilterBytes)
		if err != nil {
			return nil, err
		}
		return c, folder.Tidy(c.segments)
	})
}

// OpenScratch opens a store without ever changing its folder. What is written to it lasts until it is
// closed, in files of the system's temporary folder that have no names.
func OpenScratch(path string) (*Store, error) {
	return open(path, Options{}, segment.OpenScratch, func(folder *segment.Folder, o *Options) (*checkpoint, error) {
		return openCheckpoint(folder, o.FilterBytes)
	})
}

func open(path string, o Options, lock func(string) (*segment.Folder, error), load func(*segment.Folder, *Options) (*checkpoint, error)) (*Store, error) {
	s := &Store{path: path, options: o.complete(), wake: watch.NewSignal(), closing: make(chan struct{}), stopped: make(chan struct{}), freeBytes: math.MaxInt64}
	s.changed.L = &s.mu
	var err error
	if s.folder, err = lock(path); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	c, err := load(s.folder, &s.options)
	if err != nil {
		s.folder.Close()
		return nil, fmt.Errorf("open %s: %w", cmp.Or(path, "a scratch store"), err)
	}
	s.startFrom(c)
	s.measureDisk()
	go s.maintain()
	return s, nil
}

func (s *Store) startFrom(c *checkpoint) {
	// INVARIANT(adopting-forgets-all): Nothing that was in memory outlives the content that it came from.
	s.state, s.cleaner = state{applied: c.applied, saved: noOverlay()}, cleaner{}
	s.install(c)
	s.activate(c.records, noOverlay())
}

// install makes a checkpoint the present one. The caller holds mu, and then releases the one before.
func (s *Store) install(c *checkpoint) {
	for _, before := range s.inUse {
		if before.superseded.IsZero() {
			before.superseded = time.Now()
		}
	}
	c.users.Add(1)
	s.disk, s.inUse, s.liveBytes = c, append(s.inUse, c), 0
	for _, u := range c.segments.Segments() {
		s.liveBytes += u.Live
	}
}

func (s *Store) release(c *checkpoint) {
	if c.users.Add(-1) > 0 {
		return
	}
	s.mu.Lock()
	s.inUse = slices.DeleteFunc(s.inUse, func(other *checkpoint) bool { return other == c })
	last := len(s.inUse) == 0 && s.closed
	s.mu.Unlock()
	if s.wake.Notify(); last {
		s.folder.Close()
	}
}

func (s *Store) activate(base uint64, before *overlay) {
	s.active = newOverlay(base, s.options.CheckpointBytes, before)
	s.at, s.order, s.erased = moment{}, s.active.live.fork(), Erasure{}
	s.bytes, s.keys, s.firstWrite = 0, 0, time.Time{}
}

// read points a reader at the published state. The caller holds mu.
func (s *Store) read(r *reader, top layer) {
	s.disk.users.Add(1)
	r.stack[0], r.depth, r.disk, r.records = top, 1, s.disk, s.active.base+uint64(s.at.records)
	if s.frozen != nil {
		r.stack[1], r.depth = s.frozen.whole(), 2
	}
}

// View returns the state as of the last Publish. The caller must close it.
func (s *Store) View() (*View, error) {
	v := &View{store: s, reader: reader{borrows: true}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	v.applied = s.applied
	s.read(&v.reader, layer{overlay: s.active, at: s.at, order: s.order, shared: true})
	return v, nil
}

// SavedView is View for a reader that takes long. It writes a checkpoint first and reads that, so it
// keeps no overlay in memory, unless the disk has no room for one.
func (s *Store) SavedView() (*View, error) {
	if s.Checkpoint() != nil {
		return s.View()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	s.disk.users.Add(1)
	return &View{reader: s.disk.reader(), store: s, applied: s.disk.applied}, nil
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
	for s.unwritable() == nil && (s.writer != nil || s.paused || s.fill() >= 2) {
		s.changed.Wait()
	}
	if err := s.unwritable(); err != nil {
		return nil, err
	}
	s.writer, t.started = s.disk, time.Now()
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

// Options returns those in force.
func (s *Store) Options() Options { return s.options }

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

// Stats returns the present figures.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	c := s.disk
	stats := Stats{
		OverlayBytes: int64(s.bytes + s.frozenBytes), WrittenBytes: s.writtenBytes,
		Stalled: s.stalled, Full: disk.OutOfSpace(s.stalled) || disk.OutOfSpace(s.cleanerStalled),
	}
	for _, u := range s.retired {
		stats.DeadBytes += u.Size
	}
	s.mu.Unlock()
	stats.FileBytes, stats.FilterBytes = stats.DeadBytes, c.filterBytes()
	for _, u := range c.segments.Segments() {
		stats.FileBytes, stats.DeadBytes = stats.FileBytes+u.Size, stats.DeadBytes+u.Dead
	}
	return stats
}

// Close writes a last checkpoint. Open views stay valid, and keep the folder locked until they close.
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
	s.waiting.Add(1)
	s.closing <- struct{}{}
	s.saving.Lock()
	defer s.saving.Unlock()
	var err error
	if !s.folder.Scratch() {
		err = errors.Join(s.saveAll(), s.removeRetired())
	}
	s.release(s.disk)
	return err
}
