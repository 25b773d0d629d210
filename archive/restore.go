package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/internal/logentry"
)

// Target says which state to restore. The zero value is the latest.
type Target struct {
	// Incarnation is needed only if none has taken the place of all the others.
	Incarnation string
	// Time is the state with all that was committed until then, and Position that right after one command.
	Time     time.Time
	Position *uint64
	// Exact repeats no later erasure, revocation or removal of a grant.
	Exact bool
	// Salvage takes the latest state that can be reached, despite damage.
	Salvage bool
}

func (t Target) isLatest() bool { return t.Time.IsZero() && t.Position == nil }

// covers reports whether a state is not later than the target.
func (t Target) covers(p Point) bool {
	return (t.Time.IsZero() || !p.Time.After(t.Time)) && (t.Position == nil || p.Position <= *t.Position)
}

// Restored describes a restored state.
type Restored struct {
	// From is the incarnation whose state it is.
	From string `json:"from_incarnation"`
	Point
	// Repeated counts, by their kind, the later commands that have changed it. Undone counts those that
	// had removed something, and no longer hold.
	Repeated map[string]int `json:"repeated,omitempty"`
	Undone   map[string]int `json:"undone,omitempty"`
	Warnings notes          `json:"warnings,omitempty"`
}

// Restore builds a closed store at a path where there is nothing yet. It may use scratch, a second such path.
func (r *Reader) Restore(ctx context.Context, target Target, path, scratch string) (restored Restored, err error) {
	all, err := r.histories(ctx)
	if err != nil {
		return restored, err
	}
	h, err := choose(all, target)
	if err != nil {
		return restored, err
	}
	restored.From = h.Incarnation
	restored.Warnings.add(h.HeadDamage)
	restored.Warnings.add(h.BaseDamage...)
	if h.HeadDamage != nil && target.isLatest() && !target.Salvage {
		return restored, fmt.Errorf("%w, so it is not known where the archive should end; --salvage restores as far as it goes", h.HeadDamage)
	}
	job := &restore{Target: target, replay: replay{history: h, path: path, found: &restored.Warnings, meter: meter{report: r.Progress, stage: "Restoring"}}}
	defer func() { err = errors.Join(err, job.close()) }()
	if err := job.run(ctx); err != nil {
		return restored, err
	}
	if restored.Point, err = job.point(); err != nil || target.Exact {
		return restored, err
	}
	return restored, job.repeatLater(ctx, all, scratch, &restored)
}

// choose returns the incarnation that took the place of all others, as of the target's time.
func choose(all []*layout.History, target Target) (*layout.History, error) {
	if target.Incarnation != "" {
		return named(all, target.Incarnation)
	}
	candidates := slices.DeleteFunc(slices.Clone(all), func(h *layout.History) bool {
		return h.Head.End.Index == 0 && len(h.Bases) == 0 || !target.Time.IsZero() && h.Head.Began.After(target.Time)
	})
	if len(candidates) == 0 {
		return all[0], nil
	}
	last := candidates[len(candidates)-1]
	// INVARIANT(restore-never-guesses): Of two clusters that could be meant, neither is restored.
	if slices.ContainsFunc(candidates, func(h *layout.History) bool { return h != last && !succeeds(last.Head, h.Head) }) {
		var names []string
		for _, h := range candidates {
			names = append(names, h.Incarnation)
		}
		return nil, fmt.Errorf("the archive has the incarnations %s, and none took the place of all the others; choose one with --incarnation", strings.Join(names, ", "))
	}
	return last, nil
}

// restore is a replay that ends at a target.
type restore struct {
	Target
	replay
	// start indexes the base that it began from. atEnd says that the history has nothing later.
	start int
	atEnd bool
}

func (j *restore) run(ctx context.Context) error {
	h := j.history
	j.start = slices.IndexFunc(h.Bases, func(base layout.Base) bool { return !j.covers(base.Point) })
	if len(h.Bases) == 0 {
		return fmt.Errorf("incarnation %s has no base that can be read, so nothing can be restored from it%s", h.Incarnation, aside(*j.found))
	} else if j.start == 0 {
		return fmt.Errorf("the earliest point of incarnation %s is %s%s; `keyload backup list` shows what can be restored", h.Incarnation, show(h.Bases[0].Point), aside(*j.found))
	}
	next := uint64(math.MaxUint64)
	if j.start < 0 {
		j.start = len(h.Bases)
	} else {
		next = h.Bases[j.start].Index
	}
	// An earlier base and more of the log make up for one that is damaged.
	var damage error
	for j.start--; j.start >= 0; j.start-- {
		base := h.Bases[j.start]
		j.meter.done, j.meter.total = 0, base.Bytes+h.LogBytes(base.Index, next)
		err := j.load(ctx, base)
		if err == nil {
			return j.advance(ctx)
		} else if !layout.IsDamage(err) {
			return err
		}
		j.found.add(err)
		damage = cmp.Or(damage, err)
	}
	return fmt.Errorf("%w, and no earlier base can take its place", damage)
}

// advance applies entries up to the target.
func (j *restore) advance(ctx context.Context) (err error) {
	if j.Position != nil {
		j.machine.StopAt(*j.Position)
	}
	arrived := j.Position != nil && j.history.Bases[j.start].Position == *j.Position
	if !arrived {
		err = j.follow(ctx, func(entry logentry.Applied) (bool, error) {
			if arrived = !j.Time.IsZero() && j.replayer.TimeOf(entry).After(j.Time); arrived {
				return false, nil
			}
			agrees, err := j.apply(entry)
			// INVARIANT(restore-repeats-the-decisions): A restored state is the one that callers were told of.
			if arrived = j.machine.Stopped(); err == nil && !agrees && !arrived {
				err = j.disagree(entry)
			}
			return !arrived, err
		})
	}
	if arrived || err != nil && !layout.IsDamage(err) {
		return err
	}
	return j.judgeEnd(err)
}

func (j *restore) disagree(entry logentry.Applied) error {
	if !j.Salvage {
		return fmt.Errorf("%w; use the keyload that the cluster ran, or --salvage to go on with the new outcome", j.disagreement(entry))
	}
	j.found.add(errors.New("some entries have another outcome now than they had in the cluster; `keyload backup verify` names the first"))
	return nil
}

// judgeEnd decides on a log that has ended, perhaps with damage, without passing the target.
func (j *restore) judgeEnd(damage error) error {
	h := j.history
	reached, err := j.point()
	if err != nil {
		return err
	}
	newest := h.Bases[len(h.Bases)-1]
	j.atEnd = damage == nil && j.last >= max(newest.Index, h.Head.End.Index)
	switch {
	case j.atEnd && j.isLatest():
		return nil
	case !j.Time.IsZero() && (j.Time.Equal(reached.Time) || j.atEnd && !j.Time.After(h.Head.Seen)):
		return nil
	case j.isLatest() && j.Salvage:
		j.found.add(damage, fmt.Errorf("the archive went on to %s, and what follows %s is lost", show(lastKnown(h, newest, math.MaxUint64)), show(reached)))
		return nil
	case damage != nil:
		return fmt.Errorf("%w; the last point before it is %s, which --position %d restores", damage, show(reached), reached.Position)
	case j.atEnd:
		return fmt.Errorf("the archive ends at %s%s; for that point, give neither --time nor --position", show(reached), aside(*j.found))
	}
	gap := Gap{reached, h.Head.End}
	if i := slices.IndexFunc(h.Bases, func(base layout.Base) bool { return base.Index > j.last }); i >= 0 {
		gap.To = h.Bases[i].Point
	}
	return fmt.Errorf("the archive has a gap %v%s; --position %d restores the last point before it", gap, aside(*j.found), reached.Position)
}

// aside mentions damage that may be the cause of a refusal.
func aside(found notes) string {
	if len(found) == 0 {
		return ""
	}
	return " (" + strings.Join(found, "; ") + ")"
}
