package archive

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keyload/keyload/archive/internal/layout"
)

// upkeep expires old history, unless it finds that the end can no longer be restored.
func (s *session) upkeep(ctx context.Context, now time.Time) (lost bool, err error) {
	dir, head, cutoff := s.dir, s.currentHead(), now.Add(-s.cfg.Keep)
	// INVARIANT(expiry-spares-the-last-point): Nothing expires unless a listing has all that restores the end.
	if err := dir.CheckEnd(ctx, head); layout.IsDamage(err) {
		s.log.Error("the archive has lost an object; a new base is being taken", "error", err)
		return true, s.changeHead(ctx, func(h *layout.Head) { h.Gap = now })
	} else if err != nil {
		return false, err
	}
	oldest, err := s.oldestNeeded(ctx, head.Newest.ID, cutoff)
	if err == nil && (oldest.ID > head.Oldest || !head.Gap.IsZero() && head.Gap.Before(cutoff)) {
		err = s.changeHead(ctx, func(h *layout.Head) {
			if h.Oldest = max(h.Oldest, oldest.ID); h.Gap.Before(cutoff) {
				h.Gap = time.Time{}
			}
		})
	}
	if err == nil {
		err = dir.DeleteBefore(ctx, oldest, head.Newest.ID)
	}
	if err == nil {
		err = s.expireRelatives(ctx, head, cutoff)
	}
	if err != nil {
		return false, fmt.Errorf("expire old history: %w", err)
	}
	return false, nil
}

func (s *session) changeHead(ctx context.Context, change func(*layout.Head)) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	defer s.announce()
	return s.writeHead(ctx, change)
}

// oldestNeeded returns the last whole base from before the cutoff, or a zero one if there is none.
func (s *session) oldestNeeded(ctx context.Context, newest layout.BaseID, cutoff time.Time) (layout.Base, error) {
	ids, err := s.dir.BaseIDs(ctx)
	if err != nil {
		return layout.Base{}, err
	}
	var old []layout.Base
	for _, id := range ids {
		base, err := s.dir.Base(ctx, id)
		if layout.IsDamage(err) {
			continue
		} else if err != nil {
			return layout.Base{}, err
		}
		// INVARIANT(expiry-keeps-the-window): Every moment since the cutoff keeps a base that is not later.
		if id > newest || base.Time.After(cutoff) {
			break
		}
		old = append(old, base)
	}
	for _, base := range slices.Backward(old) {
		if err := s.dir.CheckParts(ctx, base); !layout.IsDamage(err) {
			return base, err
		}
	}
	return layout.Base{}, nil
}

// expireRelatives removes the incarnations of this cluster that ended before this one began, and before the cutoff.
func (s *session) expireRelatives(ctx context.Context, own layout.Head, cutoff time.Time) error {
	dirs, err := s.store.Dirs(ctx)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		other, err := dir.Head(ctx)
		// INVARIANT(expiry-spares-other-clusters): A cluster removes no history but that which it has replaced.
		if err == nil && dir.Incarnation != s.dir.Incarnation && succeeds(own, other) && lastSeen(other).Before(cutoff) {
			err = dir.DeleteAll(ctx)
		}
		if err != nil && !layout.IsDamage(err) {
			return err
		}
	}
	return nil
}
