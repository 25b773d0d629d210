package delivery

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// A Remedy changes or removes one row.
type Remedy func(Table, *leasequeue.Row) error

// cutoffLifetime is how long after a step of a remedy for all another counts as its repeat.
const cutoffLifetime = int64(time.Minute)

// AllDead applies a remedy to as many dead rows as one command may. diedBy may be nil.
func AllDead(tx *kernel.Txn, t Table, diedBy *timestamppb.Timestamp, remedy Remedy) *commands.Count {
	cutoff := t.Now()
	// INVARIANT(remedies-end): A row that dies again while all are redriven is not taken a second time.
	if begun := t.Cutoff(); diedBy != nil {
		cutoff = min(cutoff, diedBy.AsTime().UnixNano())
	} else if begun != nil && t.Now() < begun.LastStep+cutoffLifetime {
		cutoff = begun.DiedBy
	}
	count := new(commands.Count)
	rest, err := t.List(leasequeue.Dead, "", leasequeue.Position{}, func(row *leasequeue.Row) (bool, error) {
		if died, _ := row.Death(); died > cutoff || !tx.Spend(int(row.Size)) {
			return false, nil
		}
		count.Count++
		return true, remedy(t, row)
	})
	if tx.Fail(err); count.Count > 0 {
		tx.Signal(t.Topic)
	}
	switch {
	case !tx.Follows(rule.RemediesHaveACutoff):
		left, err := t.CountDead()
		tx.Fail(err)
		count.HasMore = left > 0
	case rest != nil && rest.Time <= cutoff:
		count.HasMore, count.DiedBy = true, kernel.Timestamp(cutoff)
		t.SetCutoff(&leasequeue.Cutoff{DiedBy: cutoff, LastStep: t.Now()})
	default:
		t.SetCutoff(nil)
	}
	return count
}

// EachIn applies a remedy to those of the named rows that are in a state.
func EachIn(tx *kernel.Txn, t Table, state leasequeue.State, ids []uint64, remedy Remedy) (*commands.Count, error) {
	count := new(commands.Count)
	for _, id := range ids {
		row, err := t.Get(id)
		// INVARIANT(remedies-take-only-the-dead): Redrive and discard leave a live row alone.
		if tx.Fail(err); row == nil || row.State(t.Now()) != state {
			continue
		}
		within := tx.Spend(int(row.Size))
		if within {
			tx.Fail(remedy(t, row))
		}
		if count.Count++; !within || t.Exhausted() {
			return nil, kernel.OverBudget("name fewer at once")
		}
	}
	if count.Count > 0 {
		tx.Signal(t.Topic)
	}
	return count, nil
}
