package store

import (
	"fmt"
	"time"

	"github.com/keyload/keyload/internal/fault"
)

const (
	retryEvery = 250 * time.Millisecond
	// As the overlay grows from its size to twice that, each byte written costs the writer up to
	// slowestByte of sleep. Many short pauses take the place of one long wait at the limit.
	slowestByte = 100 * time.Nanosecond
	maxPause    = 50 * time.Millisecond
)

// Checkpoint returns once everything published so far is on disk.
func (s *Store) Checkpoint() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.isClosed() {
		return ErrClosed
	}
	return s.saveAll()
}

func (s *Store) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// endWrite lets the next writer in, and asks for a checkpoint if one is due. The caller holds mu.
func (s *Store) endWrite() {
	size, grown := s.options.CheckpointBytes, s.active.bytes()-s.bytes
	s.writing, s.bytes = false, s.bytes+grown
	s.written++
	s.changed.Broadcast()
	if s.bytes < size {
		return
	}
	if s.frozen != nil && grown > 0 {
		s.debt += time.Duration(float64(grown) * float64(slowestByte) * min(1, float64(s.bytes-size)/float64(size)))
	}
	s.wake.Notify()
}

func (s *Store) saveInBackground() {
	ticker := time.NewTicker(s.options.IdleCheckpoint)
	defer ticker.Stop()
	var (
		retry <-chan time.Time
		seen  uint64
	)
	for {
		wake, ticked := s.wake, false
		if retry != nil {
			wake = nil
		}
		select {
		case <-s.closing:
			return
		case <-wake:
		case <-retry:
		case <-ticker.C:
			ticked = true
		}
		s.mu.Lock()
		idle := ticked && s.written == seen
		due := idle || s.full || s.bytes >= s.options.CheckpointBytes
		if idle {
			s.saved = noOverlay()
		} else if ticked {
			seen = s.written
		}
		s.mu.Unlock()
		// INVARIANT(full-disk-loses-nothing): A checkpoint that found no space is kept, and tried again.
		if retry = nil; due && outOfSpace(s.Checkpoint()) {
			retry = time.After(retryEvery)
		}
	}
}

// saveAll writes an overlay that an earlier try left frozen, and then the active one. The caller
// holds saving.
func (s *Store) saveAll() error {
	if err := s.saveFrozen(); err != nil {
		return err
	}
	s.betweenTxns(func() {
		if s.unsaved || s.bytes >= s.options.CheckpointBytes {
			s.frozen, s.frozenApplied, s.frozenBytes = s.active, s.applied, s.bytes
			s.activate(s.active.base+uint64(s.at.records), s.active)
		}
	})
	return s.saveFrozen()
}

// betweenTxns runs a change of state under mu, while no Txn is open. The caller holds saving.
func (s *Store) betweenTxns(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.paused = true; s.writing; {
		s.changed.Wait()
	}
	change()
	s.paused, s.debt = false, 0
	s.changed.Broadcast()
}

func (s *Store) saveFrozen() error {
	s.mu.Lock()
	old, frozen, applied, failure := s.disk, s.frozen, s.frozenApplied, s.failure
	s.mu.Unlock()
	if failure != nil || frozen == nil {
		return failure
	}
	fault.Point("before-checkpoint")
	// INVARIANT(checkpoint-is-atomic): Content is stored with the applied state that it was frozen at, in one transaction.
	next, err := old.next(frozen, applied)
	if err != nil {
		return s.notSaved(err)
	}
	fault.Point("after-checkpoint")
	s.mu.Lock()
	s.disk, s.saved, s.frozen, s.frozenBytes, s.full = next, frozen.tableOnly(), nil, 0, false
	s.mu.Unlock()
	old.release()
	if s.spool != nil {
		s.spool.add(frozen)
	}
	return nil
}

func (s *Store) notSaved(cause error) error {
	err := fmt.Errorf("checkpoint %s: %w", s.path, cause)
	if !outOfSpace(cause) || s.options.failWhenFull {
		s.fail(err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.full = true
	s.wake.Notify()
	return err
}
