package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/logentry"
)

// repeatLater does again, to the restored state, what the history after it did that must hold for good. Only a
// replay can tell which commands succeeded, and what they removed.
func (j *restore) repeatLater(ctx context.Context, all []*layout.History, scratch string, restored *Restored) error {
	later := fsm.NewLater(restored.Position)
	if !j.atEnd {
		if err := j.survey(ctx, j.history, j.history.Bases[j.start:], scratch, later); err != nil {
			return err
		}
	}
	for _, h := range all {
		switch shared := sharedThrough(h.Head, j.history.Head); {
		case h != j.history && h.HeadDamage != nil:
			j.unknown("in incarnation %s, if it is a later one: %v", h.Incarnation, h.HeadDamage)
		case h == j.history || !succeeds(h.Head, j.history.Head):
		case shared < restored.Position:
			// Its revisions name other events than the restored ones do.
			j.unknown("in the later incarnation %s, whose history differs after position %d", h.Incarnation, shared)
		case len(h.Bases) == 0:
			j.unknown("in the later incarnation %s, which has no base", h.Incarnation)
		default:
			if first, began := h.Bases[0], h.Head.RestoredAt[len(h.Head.RestoredAt)-1]; first.Position > began {
				j.unknown("in the later incarnation %s before %s", h.Incarnation, show(first.Point))
			}
			if err := j.survey(ctx, h, h.Bases, scratch, later); err != nil {
				return err
			}
		}
	}
	// INVARIANT(restore-repeats-erasures): What was erased or revoked does not come back with an earlier state.
	repeated, err := fsm.Repeat(j.store, later)
	if restored.Repeated, restored.Undone = repeated, later.Undone; err != nil || len(repeated) == 0 {
		return err
	}
	return j.store.Compact(ctx)
}

// unknown warns of history that could not be looked at.
func (j *restore) unknown(where string, args ...any) {
	j.found.add(fmt.Errorf("repeat by hand the erasures, revocations and removals of grants that were made "+where, args...))
}

// survey replays a history from the first of the bases to its end, and throws the state away.
func (j *restore) survey(ctx context.Context, h *layout.History, bases []layout.Base, scratch string, later *fsm.Later) error {
	r := &replay{history: h, path: scratch, found: j.found, meter: meter{report: j.meter.report, stage: "Looking for later erasures", total: bytesFrom(h, bases[0])}}
	r.found.add(h.BaseDamage...)
	first := true
	err := r.tour(ctx, bases, tour{
		loaded: func(base layout.Base) error {
			if r.machine.Survey(later); first && base.ID != bases[0].ID {
				j.unknown("in incarnation %s before %s", h.Incarnation, show(base.Point))
			}
			first = false
			return nil
		},
		applied: func(logentry.Applied, bool) error { return nil },
		skipped: func(from, to Point) { j.unknown("in the archive's gap %v", Gap{from, to}) },
	})
	if err == nil && (r.store == nil || r.last < h.Head.End.Index) {
		j.unknown("in what is damaged of incarnation %s, up to %s", h.Incarnation, show(h.Head.End))
	}
	return errors.Join(err, r.discard())
}
