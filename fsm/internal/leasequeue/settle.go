package leasequeue

import (
	"cmp"
	"encoding/binary"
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
	// Final makes the row dead. Release makes it due now, and takes back the attempt.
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
	row.Claim, row.Due, row.Last = 0, t.now, false
	if f.Error != "" || !f.Release {
		t.setError(row, f.Error)
	}
	switch {
	case f.Release:
		row.Attempts--
	case f.Final || p.spent(row):
		row.Last = true
	case f.Delay != nil:
		row.Due += *f.Delay
	default:
		row.Due += p.backoff(row.Attempts)
	}
	return t.save(row, was)
}

func (t *Table) errorKey(row *Row) []byte {
	return binary.BigEndian.AppendUint64(t.in(spaceErrors), row.Id)
}

// LastError returns what a row's last nack said.
func (t *Table) LastError(row *Row) (string, error) {
	if !row.HasError {
		return "", nil
	}
	text, err := t.reader.Get(t.errorKey(row))
	if text == nil && err == nil {
		return "", damaged("the error of row", row.Id)
	}
	return string(text), err
}

// setError comes before the row is saved.
func (t *Table) setError(row *Row, text string) {
	if text != "" {
		t.writer.Put(t.errorKey(row), []byte(text))
	} else if row.HasError {
		t.writer.Delete(t.errorKey(row))
	}
	row.HasError = text != ""
}

func (p Policy) backoff(attempts uint32) int64 {
	if doublings := attempts - 1; p.Backoff <= p.MaxBackoff>>doublings {
		return p.Backoff << doublings
	}
	return p.MaxBackoff
}

// Extend makes the lease of a claimed row, which its whole run shares, last at least this much
// longer. A row that has expired cannot be brought back so.
func (t *Table) Extend(id, claim uint64, lease int64) error {
	row, err := t.Claimed(id, claim)
	if err != nil {
		return err
	}
	due := t.now + lease
	if row.Due >= due {
		return nil
	}
	expired := row.Expired(t.now)
	if row.Behind {
		if row, err = t.head(row.Key); err != nil {
			return err
		}
	}
	if expired || row.Expired(t.now) {
		return ErrStale
	}
	was := row.indexEntries()
	row.Due = due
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
	if row.Expired(t.now) {
		text, err := t.LastError(row)
		if err := cmp.Or(err, t.Remove(row)); err != nil {
			return err
		}
		row = &Row{Id: row.Id, Ref: row.Ref, Size: row.Size, Key: row.Key, Due: t.now, Redriven: true}
		t.setError(row, text)
		return t.Add(row)
	}
	if err := t.voidRun(row); err != nil {
		return err
	}
	was := row.indexEntries()
	row.Claim, row.Due, row.Last, row.Attempts, row.Redriven = 0, t.now, false, 0, true
	return t.save(row, was)
}

// Recall ends every running lease, whatever the budget. The rows are due now, even those that were
// on their last attempt.
func (t *Table) Recall() error {
	for _, dueIndex := range []space{dueLeased, dueLast} {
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
