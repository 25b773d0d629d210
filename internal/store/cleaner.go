package store

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/store/internal/tree"
)

// The cleaner gives space back, and leaves no dead byte legible for long. It moves what is live out
// of a segment, which is then removed. If little of a segment is dead, it scrubs that in place.
const (
	// A segment is worth moving if this share of it is dead: at any time, once its dead bytes are
	// overdue, and on a low disk.
	usualShare   = 1.0 / 2
	overdueShare = 1.0 / 4
	lowDiskShare = 1.0 / 16
	// While writes go on, segments are left to die by themselves until this many could be freed.
	spareSegments = 4
	stepSegments  = 16
	// A view counts as old this long after its checkpoint was superseded.
	oldAfter = time.Second
)

type cleaner struct{ orphans orphanSweep }

func deadShare(u segment.Usage) float64 { return float64(u.Dead) / float64(u.Dead+u.Live) }

// clean takes one step, if any is due. The caller holds saving.
func (s *Store) clean() (freed int64, worked bool, err error) {
	if err := s.removeRetired(); err != nil {
		return 0, false, err
	}
	s.mu.Lock()
	s.revokeOldViews()
	move, scrub := s.dueForCleaning()
	if len(move)+len(scrub) == 0 {
		s.cleanerStalled = nil
	}
	s.mu.Unlock()
	if len(move)+len(scrub) > 0 {
		for _, u := range move {
			freed += u.Dead
		}
		return freed, true, s.cleanSegments(move, scrub)
	}
	if sweep := &s.cleaner.orphans; sweep.present == nil && sweep.removed != s.disk.removed && time.Since(sweep.began) >= s.options.SweepAfter {
		*sweep = newOrphanSweep(s.disk, false)
	}
	if s.cleaner.orphans.present == nil {
		return 0, false, nil
	}
	return 0, true, s.sweepOrphans()
}

func (s *Store) sweepOrphans() error {
	var after orphanSweep
	return s.commit("cleaning", &s.cleanerStalled, func(u *update) { after = s.cleaner.orphans.step(u) }, func() { s.cleaner.orphans = after })
}

// dueForCleaning returns the segments of the next step. The caller holds mu.
func (s *Store) dueForCleaning() (move, scrub []segment.Usage) {
	var (
		roomy []segment.Usage
		spare int64
	)
	low, erased := s.lowOnSpace(), s.disk.erasedThrough(s.options.Soon())
	for _, u := range s.disk.segments.Segments() {
		// Moving what an old view keeps would only take more space.
		if u.Dead == 0 || s.reached(u, isOld) {
			continue
		}
		// INVARIANT(dead-bytes-have-a-deadline): However few they are, dead bytes do not stay legible.
		overdue := u.DirtyFrom != 0 && (u.DirtyFrom <= erased || time.Since(u.DirtyAt) >= s.options.SweepAfter)
		switch share := deadShare(u); {
		case overdue && (share >= overdueShare || !u.Scrubbable()), low && share >= lowDiskShare && u.Dead >= s.options.SegmentBytes/32:
			move = append(move, u)
		// INVARIANT(scrub-spares-views): No byte is overwritten that an open view can read.
		case overdue && !s.reached(u, func(c *checkpoint) bool { return c.segments.Generation() < u.DirtyUntil }):
			scrub = append(scrub, u)
		case share >= usualShare && u.Dead >= s.options.SegmentBytes/8:
			roomy, spare = append(roomy, u), spare+u.Dead
		}
	}
	if spare > spareSegments*s.options.SegmentBytes || s.idle() {
		move = append(move, roomy...)
	}
	return s.oneStep(move), scrub[:min(len(scrub), stepSegments)]
}

// oneStep returns the emptiest segments, as many as have half a segment to move. The caller holds mu.
func (s *Store) oneStep(due []segment.Usage) []segment.Usage {
	slices.SortStableFunc(due, func(a, b segment.Usage) int { return cmp.Compare(deadShare(b), deadShare(a)) })
	room := min(s.options.SegmentBytes, s.freeBytes) / 2
	for i, u := range due {
		if room -= u.Live; i > 0 && (room < 0 || i == stepSegments || s.cleanerStalled != nil) {
			return due[:i]
		}
	}
	return due
}

func isOld(c *checkpoint) bool {
	return !c.superseded.IsZero() && time.Since(c.superseded) >= oldAfter
}

// reached reports whether a checkpoint of some kind that is still in use has a segment. The caller holds mu.
func (s *Store) reached(u segment.Usage, kind func(*checkpoint) bool) bool {
	return slices.ContainsFunc(s.inUse, func(c *checkpoint) bool { return c.segments.Holds(u) && kind(c) && !c.segments.Revoked() })
}

// revokeOldViews ends the views that keep too much for too long. The caller holds mu.
func (s *Store) revokeOldViews() {
	erased := s.disk.erasedThrough(0)
	for _, c := range s.inUse {
		if !isOld(c) || c == s.writer || time.Since(c.superseded) < s.options.Soon() {
			continue
		}
		if c.segments.WasRead() || c.lastRead.IsZero() {
			c.lastRead = time.Now()
		}
		stalled := time.Since(c.lastRead) >= s.options.SweepAfter
		if stalled && c.segments.Generation() < erased || s.lowOnSpace() && s.keptBy(c) >= s.options.SegmentBytes {
			c.segments.Revoke()
		}
	}
}

// keptBy returns the space that could be freed but for a checkpoint. The caller holds mu.
func (s *Store) keptBy(c *checkpoint) (bytes int64) {
	for _, u := range slices.Concat(s.retired, s.disk.segments.Segments()) {
		if now, live := s.disk.segments.Find(u); c.segments.Holds(u) && !live {
			bytes += u.Size
		} else if c.segments.Holds(u) && deadShare(now) >= lowDiskShare {
			bytes += now.Dead
		}
	}
	return bytes
}

// removeRetired deletes the segments that no view can read any more. The caller holds saving.
func (s *Store) removeRetired() (err error) {
	s.mu.Lock()
	// INVARIANT(views-keep-their-segments): No segment is removed that an open view can read.
	free := slices.DeleteFunc(slices.Clone(s.retired), func(u segment.Usage) bool { return s.reached(u, func(*checkpoint) bool { return true }) })
	s.mu.Unlock()
	for _, u := range free {
		if err = u.Remove(); err != nil {
			s.fail(err)
			return err
		}
		s.disk.tree.Evict(u.Number)
	}
	if len(free) > 0 {
		s.mu.Lock()
		s.retired = slices.DeleteFunc(s.retired, func(u segment.Usage) bool { return slices.ContainsFunc(free, u.Is) })
		s.mu.Unlock()
		s.measureDisk()
	}
	return nil
}

func (s *Store) cleanSegments(move, scrub []segment.Usage) error {
	err := s.commit("cleaning", &s.cleanerStalled, func(u *update) {
		for _, used := range move {
			u.w.Seal(used.Number)
		}
		// Before anything else is freed: only what the last manifest has let go may be overwritten.
		for _, used := range scrub {
			u.w.Scrub(used.Number)
		}
		u.move(move)
	}, func() {})
	return errors.Join(err, s.removeRetired())
}

// move writes all that is live in some segments afresh.
func (u *update) move(victims []segment.Usage) {
	u.moving = true
	var (
		pages []uint64
		keys  []tree.Change
	)
	for _, victim := range victims {
		u.ok(u.old.disk.segments.Frames(victim, tree.FrameStart, func(tag uint64, at segment.Extent, start []byte) error {
			if tag >= tree.FreeTag {
				pages = append(pages, tag-tree.FreeTag)
				return nil
			}
			c, live, err := u.old.disk.tree.MoveOf(tag, at, start)
			if live {
				keys = append(keys, c)
			}
			return err
		}))
	}
	slices.SortFunc(keys, func(a, b tree.Change) int { return cmp.Or(bytes.Compare(a.Key, b.Key), cmp.Compare(b.Op, a.Op)) })
	for _, c := range slices.CompactFunc(keys, func(a, b tree.Change) bool { return bytes.Equal(a.Key, b.Key) }) {
		u.change(c.Op, c.Key, nil)
	}
	u.pass()
	slices.Sort(pages)
	u.moveRecords(slices.Compact(pages), victims)
	u.pass()
	for _, left := range u.next.segments.Segments() {
		// INVARIANT(cleaning-loses-nothing): A segment goes only when each of its live bytes has been found and moved.
		if left.Live > 0 && slices.ContainsFunc(victims, left.Is) {
			u.ok(corrupt("%d live bytes of segment %d cannot be found", left.Live, left.Number))
		}
	}
}

func (u *update) moveRecords(pages []uint64, victims []segment.Usage) {
	var numbers []uint64
	j := journalWriter{update: u}
	for i, page := range pages {
		for slot := range uint64(pageLength) {
			l, _, err := u.old.locate(page*pageLength+slot, true)
			if u.ok(err) && l.exists() && slices.ContainsFunc(victims, func(v segment.Usage) bool { return v.Number == l.Segment }) {
				numbers = append(numbers, page*pageLength+slot)
			}
		}
		if len(numbers) >= fetchRecords || i == len(pages)-1 {
			u.ok(u.old.fetch(numbers, nil, func(i int, record []byte, shortLived bool) bool {
				j.set(numbers[i], record, shortLived)
				return u.err == nil
			}))
			numbers = numbers[:0]
		}
	}
	j.close()
}
