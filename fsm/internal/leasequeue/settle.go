package leasequeue

import (
	"cmp"
	"errors"
)

// The refusals of a claim.
var (
	ErrStale  = errors.New("the row was claimed again, given back or finished")
	ErrBehind = errors.New("an earlier row of the key is not finished")
)

// Claimed returns a row if a claim still holds for it, even with its lease lapsed. Otherwise the
// error is ErrStale. The row is valid until the next claim is looked up or settled.
func (t *Table) Claimed(id, claim uint64) (*Row, error) {
	t.claimed = Row{}
	row, err := t.read(id, &t.claimed)
	// INVARIANT(stale-claims-settle-nothing): Only a row's latest claim can ack, nack or extend it.
	if err == nil && (row == nil || row.Claim != claim || claim == 0) {
		return nil, ErrStale
	}
	return row, err
}

func (t *Table) claimedHead(id, claim uint64) (*Row, error) {
	row, err := t.Claimed(id, claim)
	// INVARIANT(runs-settle-in-order): Only the first unfinished row of a key can be acked or nacked.
	if err == nil && row.Behind {
		return nil, ErrBehind
	}
	return row, err
}

// Ack finishes a claimed row. The rest of its run stays claimed.
func (t *Table) Ack(id, claim uint64) error {
	row, err := t.claimedHead(id, claim)
	if err != nil {
		return err
	}
	return t.unlink(row)
}

func (t *Table) unlink(row *Row) error {
	if err := t.handOver(row); err != nil {
		return err
	}
	return t.drop(row)
}

// Failure says why a row is given back, and what becomes of it.
type Failure struct {
	Error string
	// Delay replaces the backoff.
	Delay *int64
	// Final makes the row dead. Release takes back the attempt, and has no backoff.
	Final, Release bool
}

// Nack gives a claimed row back, and with it the rest of its run.
func (t *Table) Nack(id, claim uint64, f Failure, p Policy) error {
	row, err := t.claimedHead(id, claim)
	if err != nil {
		return err
	}
	if err := t.voidRun(row); err != nil {
		return err
	}
	was := row.indexEntries()
	if f.Error != "" || !f.Release {
		t.recordFailure(row, &FailedAttempt{Time: t.now, Attempt: row.Attempts, Error: f.Error})
	}
	last, delay := !f.Release && (f.Final || p.spent(row)), int64(0)
	switch {
	case last:
	case f.Delay != nil:
		delay = *f.Delay
	case !f.Release:
		delay = t.backoff(row, p)
	}
	// INVARIANT(release-is-uncounted): A row that is released or snoozed has used no attempt.
	if f.Release {
		row.Attempts--
	}
	row.Claim, row.Due, row.Last, row.Suspect = 0, t.now+delay, last, false
	return t.save(row, was)
}

// Renewal says how long a lease is to last from now, and whether it must not have lapsed.
type Renewal struct {
	Lease       int64
	RunningOnly bool
}

// Extend makes the lease of a claimed row, which its whole run shares, last at least so much
// longer. A row that has expired cannot be brought back so.
func (t *Table) Extend(id, claim uint64, r Renewal) error {
	row, err := t.Claimed(id, claim)
	if err != nil {
		return err
	}
	due := t.now + r.Lease
	if row.Due >= due {
		return nil
	}
	// Once a suspect has lapsed, the next may have gone out.
	expired := row.Expired(t.now) || row.Due <= t.now && (r.RunningOnly || row.Lapsed && row.Last)
	if row.Behind {
		if row, err = t.head(row.Key); err != nil {
			return err
		}
	}
	if expired || row.Expired(t.now) {
		return ErrStale
	}
	was := row.indexEntries()
	row.Due, row.Suspect = due, false
	if err := t.save(row, was); err != nil {
		return err
	}
	return t.eachFollower(row, func(follower *Row) { follower.Due = due })
}

// Remove takes a row out of the table, whatever its state.
func (t *Table) Remove(row *Row) error {
	// While the lease runs, its holder may be at work on the key, and keeps the rest of the run.
	if row.Due <= t.now {
		if err := t.voidRun(row); err != nil {
			return err
		}
	}
	return t.unlink(row)
}

// Redrive makes a dead row due now, with no attempts. If it has expired it does not expire again,
// and joins its key anew.
func (t *Table) Redrive(row *Row) error {
	if row.Claim != 0 && !row.Behind {
		t.recordFailure(row, row.lapse())
	}
	if row.Expired(t.now) {
		again := &Row{Id: row.Id, Ref: row.Ref, Size: row.Size, Key: row.Key, HiddenKey: row.HiddenKey, Priority: row.Priority, Due: t.now, Redriven: true}
		again.Failures, row.Failures = row.Failures, 0
		text, err := t.storedError(row)
		if err := cmp.Or(err, t.Remove(row)); err != nil {
			return err
		}
		t.setError(again, text)
		return t.Add(again)
	}
	if err := t.voidRun(row); err != nil {
		return err
	}
	was := row.indexEntries()
	row.Claim, row.Due, row.Last, row.Attempts, row.Lapsed, row.Redriven = 0, t.now, false, 0, false, true
	return t.save(row, was)
}

// Hasten makes a scheduled row due now. One that was never due joins its key now.
func (t *Table) Hasten(row *Row) error {
	if row.First > t.now {
		if err := t.unlink(row); err != nil {
			return err
		}
		row.Due, row.Behind = t.now, false
		return t.Add(row)
	}
	was := row.indexEntries()
	row.Due = t.now
	return t.save(row, was)
}

// Cutoff returns what SetCutoff stored, or nil.
func (t *Table) Cutoff() *Cutoff { return t.totals.Cutoff }

// SetCutoff stores where a remedy for all dead rows ends, or nil once it has.
func (t *Table) SetCutoff(c *Cutoff) {
	if c != t.totals.Cutoff {
		t.totals.Cutoff, t.changed = c, true
	}
}

// Recall ends every running lease, whatever the budget. The rows are due now, even those that were
// on their last attempt.
func (t *Table) Recall() error {
	for len(t.totals.Batches) > 0 {
		if err := t.unpack(t.totals.Batches[0]); err != nil {
			return err
		}
	}
	for _, dueIndex := range t.withPriorities(dueLeased, dueLast) {
		for {
			row, err := t.firstRow(span{index: dueIndex, from: Position{Time: t.now + 1}, before: Never})
			if err != nil {
				return err
			}
			if row == nil {
				break
			}
			if err := t.voidRun(row); err != nil {
				return err
			}
			was := row.indexEntries()
			row.Claim, row.Due, row.Last = 0, t.now, false
			if err := t.save(row, was); err != nil {
				return err
			}
		}
	}
	return nil
}
