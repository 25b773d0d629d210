package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/watch"
)

// Compact rewrites each segment that has dead bytes, so that nothing is left of what was replaced,
// removed or deleted before the call. Reads and writes go on meanwhile. It needs room for one segment,
// and waits a while for earlier views to close.
func (s *Store) Compact(ctx context.Context) error {
	var victims []segment.Usage
	err := s.exclusively(func() error {
		err := s.saveAll()
		if s.disk.removed > 0 {
			s.cleaner.orphans = newOrphanSweep(s.disk, true)
		}
		return err
	})
	for swept := false; err == nil && !swept; {
		err = errors.Join(ctx.Err(), s.exclusively(func() error {
			if swept = s.cleaner.orphans.present == nil; !swept {
				return s.sweepOrphans()
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			// INVARIANT(compaction-misses-no-segment): Every segment with a dead byte is rewritten, or has been removed.
			victims = slices.DeleteFunc(slices.Clone(s.disk.segments.Segments()), func(u segment.Usage) bool { return u.Dead == 0 })
			victims = append(victims, s.retired...)
			return nil
		}))
	}
	for moved := time.Now(); err == nil && len(victims) > 0; {
		var move []segment.Usage
		err = s.exclusively(func() error {
			if victims, move = s.stillThere(victims); len(move) == 0 {
				return s.removeRetired()
			}
			return s.cleanSegments(move, nil)
		})
		if fault.Point("during-compact"); len(move) > 0 {
			moved = time.Now()
		} else if len(victims) > 0 && watch.Sleep(ctx, 5*time.Millisecond) && time.Since(moved) > s.options.checkpointAfter()+oldAfter {
			err = errInUse
		}
		err = errors.Join(err, ctx.Err())
	}
	if err != nil {
		return fmt.Errorf("compact %s: %w", s.path, err)
	}
	return nil
}

// stillThere returns which of some segments are still on the disk, and which to move next.
func (s *Store) stillThere(victims []segment.Usage) (left, move []segment.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, victim := range victims {
		now, live := s.disk.segments.Find(victim)
		if live || slices.ContainsFunc(s.retired, victim.Is) {
			left = append(left, victim)
		}
		// Moving what an earlier view keeps would only take more room.
		if live && !s.reached(now, func(c *checkpoint) bool { return c != s.disk }) {
			move = append(move, now)
		}
	}
	return left, s.oneStep(move)
}

// Adopt replaces all content by that of the closed store at path, which it moves into place. Both
// must be on one file system. Open views keep the old content.
func (s *Store) Adopt(path string) error {
	if err := s.exclusively(func() error { return s.adopt(path) }); err != nil {
		return fmt.Errorf("adopt %s: %w", path, err)
	}
	return nil
}

func (s *Store) adopt(path string) error {
	from, err := segment.Open(path)
	if err != nil {
		return err
	}
	old := s.disk
	c, err := openCheckpoint(from, s.options.FilterBytes)
	if err == nil && c.segments.SameStore(old.segments) {
		err = errors.New("it is a copy of this store")
	}
	if err == nil {
		err = s.folder.Take(c.segments)
	}
	if err != nil {
		from.Close()
		return err
	}
	if err := s.syncManifest("adoption", &s.stalled, c); err != nil {
		return err
	}
	s.betweenTxns(func() {
		s.startFrom(c)
		s.retired = append(s.retired, old.segments.Segments()...)
		s.failure, s.stalled, s.cleanerStalled = nil, nil, nil
	})
	s.release(old)
	return os.RemoveAll(path)
}
