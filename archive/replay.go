package archive

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode"
	"github.com/keyload/keyload/snapshot"
)

// replay is a store that is taken through one incarnation's history.
type replay struct {
	history *layout.History
	// path is where the store is built. Without one, it is in the temporary folder.
	path string
	// found gets the damage that the replay could go round.
	found *notes
	meter meter

	store    *store.Store
	machine  *fsm.Machine
	replayer *raftnode.Replayer
	// last is the last entry that was read, which may have left the store as it was.
	last uint64
}

// meter reports the progress of one stage.
type meter struct {
	report      func(stage string, done, total int64)
	stage       string
	done, total int64
}

func (m *meter) add(bytes int) {
	if m.done += int64(bytes); m.report != nil {
		m.report(m.stage, min(m.done, m.total), m.total)
	}
}

// load starts from a base, in place of any earlier state.
func (r *replay) load(ctx context.Context, base layout.Base) error {
	if err := r.discard(); err != nil {
		return err
	}
	err := r.history.ReadParts(ctx, base, r.meter.add, func(parts io.Reader) (err error) {
		if r.path == "" {
			r.store, err = snapshot.OpenScratch(parts)
		} else if _, err = snapshot.Restore(parts, r.path); err == nil {
			r.store, err = store.Open(r.path, store.Options{})
		}
		return err
	})
	if err == nil {
		r.machine, r.last = fsm.New(r.store), base.Index
		r.replayer = raftnode.NewReplayer(r.store, r.machine)
	}
	return err
}

func (r *replay) close() (err error) {
	if r.store != nil {
		err, r.store = r.store.Close(), nil
	}
	return err
}

func (r *replay) discard() error {
	_ = r.close() // Nothing of it is kept.
	if r.path == "" {
		return nil
	}
	return os.RemoveAll(r.path)
}

func (r *replay) point() (Point, error) {
	view, err := r.store.View()
	if err != nil {
		return Point{}, err
	}
	defer view.Close()
	point, _, err := pointOf(view)
	return point, err
}

// follow visits the entries after the last, until visit returns false or an error.
func (r *replay) follow(ctx context.Context, visit func(logentry.Applied) (bool, error)) error {
	for entry, err := range r.history.Entries(ctx, r.last, r.meter.add, func(spared error) { r.found.add(spared) }) {
		if err != nil {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if more, err := visit(entry); err != nil || !more {
			return err
		}
	}
	return nil
}

// apply reports whether the entry was decided as the cluster's leader decided it.
func (r *replay) apply(entry logentry.Applied) (agrees bool, err error) {
	r.last = entry.Index
	return r.replayer.Apply(entry)
}

func (r *replay) disagreement(entry logentry.Applied) error {
	return fmt.Errorf("entry %d of incarnation %s has another outcome now than it had in the cluster", entry.Index, r.history.Incarnation)
}

// A tour takes a replay from one base to the end of the history. Where the log breaks off, it goes on from
// the next base that can be read.
type tour struct {
	// loaded follows each base that the replay starts from, and applied each entry.
	loaded  func(layout.Base) error
	applied func(entry logentry.Applied, agrees bool) error
	// skipped is told the states between which the entries are not to be had.
	skipped func(from, to Point)
}

func (r *replay) tour(ctx context.Context, bases []layout.Base, t tour) error {
	var reached Point
	for i, base := range bases {
		if i > 0 && base.Index <= r.last {
			continue
		}
		if err := r.load(ctx, base); layout.IsDamage(err) {
			r.found.add(err)
			continue
		} else if err != nil {
			return err
		} else if err := t.loaded(base); err != nil {
			return err
		}
		if reached.Index > 0 {
			t.skipped(reached, base.Point)
		}
		err := r.follow(ctx, func(entry logentry.Applied) (bool, error) {
			agrees, err := r.apply(entry)
			if err != nil {
				return false, err
			}
			return true, t.applied(entry, agrees)
		})
		if err != nil && !layout.IsDamage(err) {
			return err
		}
		r.found.add(err)
		if reached, err = r.point(); err != nil {
			return err
		}
	}
	return nil
}

// bytesFrom is the size of a base and of all entries after it.
func bytesFrom(h *layout.History, base layout.Base) int64 {
	return base.Bytes + h.LogBytes(base.Index, math.MaxUint64)
}
