package store

import (
	"fmt"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/fault"
)

const (
	retryEvery = 250 * time.Millisecond
	// As the overlay grows from its size to twice that, each byte written costs the writer up to
	// slowestByte of sleep. Many short pauses take the place of one long wait at the limit.
	slowestByte = 100 * time.Nanosecond
	maxPause    = 50 * time.Millisecond

	// keyBytes is what a checkpoint may have to write for one key: a leaf.
	keyBytes = 2 << 10
)

// Checkpoint returns once everything published so far is on disk.
func (s *Store) Checkpoint() error { return s.exclusively(s.saveAll) }

// exclusively changes the folder for a caller who waits.
func (s *Store) exclusively(change func() error) error {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.isClosed() {
		return ErrClosed
	}
	return change()
}

func (s *Store) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// fill is 1 when the overlay is due for a checkpoint. The caller holds mu.
func (s *Store) fill() float64 {
	// INVARIANT(checkpoints-fit-the-disk): On a low disk, checkpoints stay small enough to get through to the purge that frees it.
	needed, room := int64(s.bytes)+min(int64(s.keys)*keyBytes, s.liveBytes), max(s.freeBytes, int64(s.options.CheckpointBytes))/4+1
	return max(float64(s.bytes)/float64(s.options.CheckpointBytes), float64(needed)/float64(room))
}

// endWrite lets the next writer in, and asks for a checkpoint if one is due. The caller holds mu.
func (s *Store) endWrite() {
	grown := s.active.bytes() - s.bytes
	s.writer, s.bytes, s.keys = nil, s.bytes+grown, s.active.keysWritten()
	s.changed.Broadcast()
	fill := s.fill()
	if fill < 1 {
		return
	}
	if grown > 0 {
		s.debt += time.Duration(float64(grown) * float64(slowestByte) * min(1, fill-1))
	}
	s.wake.Notify()
}

// saveAll writes an overlay that an earlier try left frozen, and then the active one. The caller
// holds saving.
func (s *Store) saveAll() error {
	if err := s.saveFrozen(); err != nil {
		return err
	}
	s.betweenTxns(s.freeze)
	return s.saveFrozen()
}

func (s *Store) freeze() {
	if !s.firstWrite.IsZero() || s.fill() >= 1 {
		s.frozen, s.frozenApplied, s.frozenErased, s.frozenBytes = s.active, s.applied, s.erased, s.bytes
		s.activate(s.active.base+uint64(s.at.records), s.active)
	}
}

// betweenTxns runs a change of state under mu, while no Txn is open. The caller holds saving.
func (s *Store) betweenTxns(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.paused = true; s.writer != nil; {
		s.changed.Wait()
	}
	change()
	s.paused, s.debt = false, 0
	s.changed.Broadcast()
}

func (s *Store) saveFrozen() error {
	s.mu.Lock()
	frozen, applied, erased, failure := s.frozen, s.frozenApplied, s.frozenErased, s.failure
	s.mu.Unlock()
	if failure != nil || frozen == nil {
		return failure
	}
	write := func(u *update) {
		// INVARIANT(checkpoint-is-atomic): Content is stored with the applied state that it was frozen at, in one manifest.
		u.next.applied = applied
		u.write(frozen)
		u.next.erasures = u.next.withErasure(s.unfinishedErasures(), erased)
	}
	return s.commit("checkpoint", &s.stalled, write, func() {
		s.saved, s.frozen, s.frozenErased, s.frozenBytes = frozen.tableOnly(), nil, Erasure{}, 0
	})
}

// commit writes the next generation, and calls installed, under mu, as it becomes the present one. An
// error that may pass is kept in *stalled, and any other ends all writing. The caller holds saving.
func (s *Store) commit(work string, stalled *error, write func(*update), installed func()) error {
	fault.Point("before-" + work)
	old := s.disk
	u := newUpdate(old, &s.options, s.pacer())
	write(u)
	empty, err := u.finish()
	if err == nil {
		fault.Point("during-" + work)
		err = s.folder.ReplaceManifest(u.next.encode())
	}
	if err != nil {
		u.w.Abort()
		return s.notSaved(work, stalled, err)
	}
	if err := s.syncManifest(work, stalled, u.next); err != nil {
		return err
	}
	fault.Point("after-" + work)
	s.mu.Lock()
	s.install(u.next)
	s.retired, s.writtenBytes, *stalled = append(s.retired, empty...), s.writtenBytes+u.w.Written(), nil
	installed()
	s.changed.Broadcast()
	s.mu.Unlock()
	s.release(old)
	s.measureDisk()
	return nil
}

// syncManifest follows the replacing of the manifest. Until it succeeds, a crash may lead to either
// one, so nothing else may be written or removed.
func (s *Store) syncManifest(work string, stalled *error, c *checkpoint) error {
	// INVARIANT(manifest-lasts-before-it-counts): Nothing is removed, here or from the log, for a manifest that a crash could undo.
	err := s.folder.Sync()
	for passes(err) && !s.isClosed() {
		_ = s.notSaved(work, stalled, err)
		time.Sleep(retryEvery)
		if err = s.folder.ReplaceManifest(c.encode()); err == nil {
			err = s.folder.Sync()
		}
	}
	if err != nil {
		err = fmt.Errorf("%s of %s: %w", work, s.path, err)
		s.fail(err)
	}
	return err
}

func passes(err error) bool { return disk.OutOfSpace(err) || disk.OutOfDescriptors(err) }

func (s *Store) notSaved(work string, stalled *error, cause error) error {
	err := fmt.Errorf("%s of %s: %w", work, s.path, cause)
	if !passes(cause) || s.folder.Scratch() {
		s.fail(err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	*stalled = err
	s.wake.Notify()
	return err
}
