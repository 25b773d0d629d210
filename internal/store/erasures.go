package store

import (
	"slices"
	"time"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

// maxErasures is how many the manifest tells apart. Further ones count as part of the last.
const maxErasures = 64

// Erasure stands for one or more Txns that called MarkErasure.
type Erasure struct {
	// Index is that of the last one's applied state, and Time that of the first.
	Index uint64
	Time  int64

	pending    bool      // False if there is none.
	generation uint64    // The first without what they erased.
	saved      time.Time // When that was written, if in this process.
}

func (e Erasure) through(later Erasure) Erasure {
	if e.pending {
		later.Time = e.Time
	}
	return later
}

// Erasures returns those whose bytes may still be on the disk, oldest first: in the store, or in
// its owner's log, which starts at an index.
func (s *Store) Erasures(logStart uint64) []Erasure {
	s.mu.Lock()
	s.logStart = logStart
	defer s.mu.Unlock()
	return slices.DeleteFunc(append(s.unfinished(), s.frozenErased, s.erased), func(e Erasure) bool { return !e.pending })
}

func (s *Store) unfinishedErasures() []Erasure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unfinished()
}

// unfinished leaves locking to the caller.
func (s *Store) unfinished() []Erasure {
	return slices.DeleteFunc(slices.Clone(s.disk.erasures), func(e Erasure) bool {
		// Any bytes that died before it may be an earlier copy of what it erased.
		legible := func(u segment.Usage) bool { return u.DirtyFrom != 0 && u.DirtyFrom <= e.generation }
		// INVARIANT(erasure-shows-until-done): An erasure is reported until no segment and no log entry can hold its bytes.
		return e.Index < s.logStart && !slices.ContainsFunc(s.disk.segments.Segments(), legible) && !slices.ContainsFunc(s.retired, legible)
	})
}

// withErasure adds what the checkpoint itself has erased, if anything.
func (c *checkpoint) withErasure(earlier []Erasure, e Erasure) []Erasure {
	if !e.pending {
		return earlier
	}
	e.generation, e.saved = c.segments.Generation(), time.Now()
	if last := len(earlier) - 1; last+1 == maxErasures {
		e.saved = earlier[last].saved
		return append(earlier[:last], earlier[last].through(e))
	}
	return append(earlier, e)
}

// erasedThrough returns the last generation that erased something, of those that have some age.
func (c *checkpoint) erasedThrough(age time.Duration) (generation uint64) {
	for _, e := range c.erasures {
		if time.Since(e.saved) >= age {
			generation = e.generation
		}
	}
	return generation
}
