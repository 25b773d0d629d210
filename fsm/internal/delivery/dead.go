package delivery

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// ListRows gives a page of the rows in a state to add, and says where the next one starts.
func ListRows(v *kernel.View, t Table, in leasequeue.State, orderingKey string, limit uint32, cursor string, add func(row *leasequeue.Row, lastError string)) (*commands.More, error) {
	subject := slices.Clip(t.prefix).Number(uint64(in)).Last(orderingKey)
	var from leasequeue.Position
	if cursor != "" {
		c, err := v.OpenCursor(subject, cursor)
		if err != nil {
			return nil, err
		}
		from = leasequeue.Position{Time: int64(c.Low), ID: c.High}
	}
	left, bytesLeft := cmp.Or(int(limit), commands.DefaultPageItems), kernel.MaxItemBytes
	next, err := t.List(in, orderingKey, from, func(row *leasequeue.Row) (bool, error) {
		why := lastError(v, t, row)
		// Free text can grow sixfold in JSON.
		if left, bytesLeft = left-1, bytesLeft-int(row.Size)-6*len(why); left < 0 || bytesLeft < 0 || !v.Spend(int(row.Size)) {
			return false, nil
		}
		add(row, why)
		return true, nil
	})
	if v.Fail(err); next == nil {
		return &commands.More{}, nil
	}
	return v.MorePages(subject, &statepb.Cursor{Low: uint64(next.Time), High: next.ID}), nil
}

// lastError is what a row's last nack said, or else why it is dead.
func lastError(v *kernel.View, t Table, row *leasequeue.Row) string {
	text, err := t.LastError(row)
	switch v.Fail(err); {
	case text != "" || row.State(t.Now()) != leasequeue.Dead:
		return text
	case row.Expired(t.Now()):
		return "expired"
	case row.Claim != 0:
		return "the last lease lapsed"
	}
	return "given up with no reason"
}

// EachDead applies a remedy to the dead rows among ids, or else to as many of all as one command may.
func EachDead(tx *kernel.Txn, t Table, ids []uint64, all bool, remedy func(Table, *leasequeue.Row) error) (*commands.Count, error) {
	count := new(commands.Count)
	apply := func(row *leasequeue.Row) (bool, error) {
		if !tx.Spend(int(row.Size)) {
			return false, nil
		}
		count.Count++
		return true, remedy(t, row)
	}
	if all {
		_, err := t.List(leasequeue.Dead, "", leasequeue.Position{}, apply)
		tx.Fail(err)
		left, err := t.CountDead()
		tx.Fail(err)
		count.HasMore = left > 0
	}
	for _, id := range ids {
		row, err := t.Get(id)
		// INVARIANT(remedies-take-only-the-dead): Redrive and discard leave a live row alone.
		if tx.Fail(err); row == nil || row.State(t.Now()) != leasequeue.Dead {
			continue
		}
		done, err := apply(row)
		if tx.Fail(err); !done || t.Exhausted() {
			return nil, kernel.OverBudget("name fewer at once")
		}
	}
	if count.Count > 0 {
		tx.Signal(t.Topic)
	}
	return count, nil
}

// RetryOrDefault fills in what a queue or a group has not set.
func RetryOrDefault(set *commands.Retry) *commands.Retry {
	or := func(d *durationpb.Duration, otherwise time.Duration) *durationpb.Duration {
		if d == nil {
			return durationpb.New(otherwise)
		}
		return d
	}
	retry := &commands.Retry{
		Lease: or(set.GetLease(), 30*time.Second), MaxAttempts: new(uint32(25)),
		Backoff: or(set.GetBackoff(), time.Second), MaxBackoff: or(set.GetMaxBackoff(), 10*time.Minute),
	}
	if set != nil && set.MaxAttempts != nil {
		retry.MaxAttempts = set.MaxAttempts
	}
	return retry
}
