package store

import (
	"slices"
	"time"
)

// An orphan is an ID whose record is removed. Telling one takes a look at the journal, which ordinary
// merges cannot afford. So orphans are only hidden at first, and now and then a sweep drops them.
const (
	// A sweep goes on past its first sampleIDs only while one in orphanShare is an orphan.
	sampleIDs   = 1024
	orphanShare = 8
	// sweepIDs is about how many it rewrites in one step.
	sweepIDs = 1 << 20

	stretchPages = 64
	maxStretches = 1 << 15 // 16 MiB.
)

// presence remembers which stored records exist, for stretches of them. Since removal is final, it
// can go on from one checkpoint to the next, and at worst takes a removed record for one that exists.
type presence map[uint64]*[stretchPages]uint64

func (p presence) holds(r *reader, n uint64) (bool, error) {
	if record, _, known, err := r.recentRecord(n); known || err != nil {
		return record != nil, err
	}
	if r.disk.removed == 0 {
		return true, nil
	}
	number := n / pageLength / stretchPages
	first, stretch := number*stretchPages, p[number]
	if stretch == nil {
		// INVARIANT(growing-stretch-is-not-kept): A record that comes later is never taken for a removed one.
		if len(p) == maxStretches || (first+stretchPages)*pageLength > r.disk.records {
			return r.holds(n)
		}
		stretch = new([stretchPages]uint64)
		err := r.disk.pages(first, func(page, held uint64) bool {
			if page-first < stretchPages {
				stretch[page-first] = held
			}
			return page-first < stretchPages
		})
		if err != nil {
			return false, err
		}
		p[number] = stretch
	}
	return stretch[n/pageLength-first]>>(n%pageLength)&1 == 1, nil
}

// withoutOrphans filters what a merge passes on.
func (p presence) withoutOrphans(r *reader, visit func([]id) error) func([]id) error {
	return func(ids []id) (err error) {
		ids = slices.DeleteFunc(ids, func(x id) bool {
			held := true
			if err == nil {
				held, err = p.holds(r, x.record)
			}
			return !held
		})
		if err != nil {
			return err
		}
		return visit(ids)
	}
}

// orphanSweep is how far a sweep has come.
type orphanSweep struct {
	began   time.Time
	removed uint64 // Of the records, when it began.
	whole   bool   // It goes on, however few orphans it finds.

	present       presence // nil once it has ended.
	shard         uint64
	seen, orphans uint64
}

func newOrphanSweep(c *checkpoint, whole bool) orphanSweep {
	return orphanSweep{began: time.Now(), removed: c.removed, whole: whole, present: presence{}}
}

// step merges all runs of the next shards, and returns how far the sweep has then come.
func (s orphanSweep) step(u *update) orphanSweep {
	var m merger
	w := runWriter{update: u}
	for end := s.seen + sweepIDs; s.seen < end && s.present != nil && u.err == nil; {
		if runs := u.next.runs[s.shard]; len(runs) > 0 {
			var kept uint64
			count := s.present.withoutOrphans(&u.old, func(ids []id) error {
				kept += uint64(len(ids))
				return nil
			})
			if u.ok(m.merge(u.old.disk, s.shard, nil, runs, count)) && kept < countIDs(runs) {
				w.begin(kept)
				u.ok(m.merge(u.old.disk, s.shard, nil, runs, s.present.withoutOrphans(&u.old, w.add)))
				w.end(s.shard, 0)
			}
			s.seen, s.orphans = s.seen+countIDs(runs), s.orphans+countIDs(runs)-kept
		}
		if s.shard++; s.shard == shards || !s.whole && s.seen >= sampleIDs && s.orphans < s.seen/orphanShare {
			s.present = nil
		}
	}
	return s
}
