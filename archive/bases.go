package archive

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/snapshot"
)

const (
	// basePatience is how long a base waits for a store that fails, and keeps its view.
	basePatience = time.Minute
	// A base is taken early, though at most hourly, once replaying the log would take far longer than
	// reading one: when the log is this many times the last base, and has this size.
	logPerBase, leastLogBytes = 4, 1 << 30
	earlyBaseAfter            = time.Hour
	// upkeepEvery is how often the archive is checked and expired, unless bases are more frequent.
	upkeepEvery = time.Hour
	// retryAfter follows a base or an upkeep that has failed.
	retryAfter = 10 * time.Second
)

// keepBases takes the bases, starting with first unless that is nil, and expires old ones. It does one
// after the other, so that it never takes an upload of its own for one that was killed.
func (s *session) keepBases(ctx context.Context, first *store.View) error {
	if first != nil {
		err := s.takeBase(ctx, first)
		if s.report(ctx, takingBase, err); err != nil {
			watch.Sleep(ctx, time.Second)
			return errStale
		}
	}
	var upkeepDue time.Time
	for lost := false; ctx.Err() == nil; watch.Sleep(ctx, sendEvery) {
		var err error
		if now := s.node.Now(); lost || s.baseIsDue(now) {
			var view *store.View
			if view, err = s.node.Store().SavedView(); err == nil {
				err = s.takeBase(ctx, view)
			}
			s.report(ctx, takingBase, err)
			lost, upkeepDue = lost && err != nil, time.Time{}
		} else if now.After(upkeepDue) {
			if lost, err = s.upkeep(ctx, now); err == nil {
				upkeepDue = now.Add(min(upkeepEvery, s.cfg.BaseEvery, s.cfg.Keep))
			}
			s.report(ctx, expiring, err)
		}
		if err != nil {
			watch.Sleep(ctx, min(retryAfter, s.cfg.BaseEvery))
		}
	}
	return nil
}

func (s *session) baseIsDue(now time.Time) bool {
	h := s.currentHead()
	age := now.Sub(h.Newest.Taken)
	return !slices.Equal(h.Newest.Recipients, s.cfg.Recipients) || h.End.Index > h.Newest.Index &&
		(age >= s.cfg.BaseEvery || age >= earlyBaseAfter && h.LogBytes >= max(logPerBase*h.Newest.Bytes, leastLogBytes))
}

// patient is the directory for work that would be a pity to begin again.
func (s *session) patient() layout.Dir {
	dir := s.dir
	dir.Patience = basePatience
	return dir
}

// takeBase closes the view.
func (s *session) takeBase(ctx context.Context, view *store.View) error {
	point, _, err := pointOf(view)
	base := layout.Base{ID: layout.NewBaseID(point.Index), Point: point, Taken: s.node.Now(), Recipients: s.cfg.Recipients}
	if err == nil {
		err = s.patient().PutParts(ctx, &base, func(w io.Writer) error {
			_, err := snapshot.Write(w, view)
			return err
		})
	}
	if view.Close(); err != nil {
		return fmt.Errorf("take a base: %w", err)
	}
	// The base will say that the log reaches it.
	for s.sent.Load() < base.Index {
		if !watch.Sleep(ctx, leadsEvery) {
			return ctx.Err()
		}
	}
	s.writing.Lock()
	if base.Previous, base.LogEnd = s.head.Newest.ID, s.head.End; s.anchored {
		base.LogEnd = base.Point
	}
	s.writing.Unlock()
	if err := s.patient().PutBase(ctx, base); err != nil {
		return err
	}
	for giveUp := time.Now().Add(basePatience); ; {
		if err = s.anchor(ctx, base); err == nil {
			s.log.Info("the archive has a new base", "position", base.Position, "bytes", base.Bytes)
			return nil
		} else if time.Now().After(giveUp) || !watch.Sleep(ctx, failurePause) {
			return err
		}
	}
}

// anchor makes a base the one that the head's end is restored from.
func (s *session) anchor(ctx context.Context, base layout.Base) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	err := s.writeHead(ctx, func(h *layout.Head) {
		if h.Newest, h.Oldest, h.LogBytes = base, cmp.Or(h.Oldest, base.ID), 0; h.End.Index < base.Index {
			h.End, h.EndSum, h.Seen = base.Point, 0, base.Time
		}
	})
	if err == nil {
		s.anchored = true
		s.announce()
		s.hurry.Notify()
	}
	return err
}
