package fsm

import (
	"context"
	"time"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/internal/store"
)

// Standing is a state's place in its cluster's history.
type Standing struct {
	// Lineage has every incarnation, the present one last. RestoredAt has the position that each of the last ones began at.
	Lineage    []string
	RestoredAt []uint64
	Position   uint64
}

// StandingOf reads a view.
func StandingOf(reader *store.View) (Standing, error) {
	v := new(kernel.View)
	v.Begin(context.Background(), nil, reader, reader.Applied().Version, time.Time{})
	defer v.End()
	return Standing{v.Cluster.Incarnations, v.Cluster.RestoredAt, v.Position}, v.Err
}

// StopAt has Apply end its entry with the command that takes a position.
func (m *Machine) StopAt(position uint64) { m.stopAt = position }

// Stopped reports whether the last Apply came to that position.
func (m *Machine) Stopped() bool { return m.stopAt != 0 && m.tx.Position >= m.stopAt }

// Later is what a restore to an earlier point must know of the commands after that point.
type Later = kernel.Later

// NewLater starts on the commands after a position.
func NewLater(position uint64) *Later { return &Later{After: position, Undone: map[string]int{}} }

// Survey has Apply add to later.
func (m *Machine) Survey(later *Later) { m.later = later }

// Repeat does to a restored store what later commands did that must hold for good. It counts, by their
// kind, those that changed it. The position stays.
func Repeat(s *store.Store, later *Later) (repeated map[string]int, err error) {
	repeated = map[string]int{}
	tx, callers := new(kernel.Txn), new(kernel.CallerCache)
	for _, repetition := range later.Repeats {
		outcome := kernel.Partly
		for outcome == kernel.Partly {
			writes, err := s.Begin()
			if err != nil {
				return nil, err
			}
			applied := writes.Applied()
			tx.Begin(callers, writes, applied.Version, time.Unix(0, applied.Time))
			outcome = repetition.Step(tx)
			tx.Keep()
			if tx.End(); tx.Err != nil {
				writes.Abort()
				return nil, tx.Err
			}
			writes.Publish(applied)
		}
		if outcome == kernel.Wholly {
			repeated[repetition.Kind]++
		}
	}
	return repeated, nil
}
