package leasequeue

import (
	"encoding/binary"
	"hash/crc32"
)

// keptFailures is how many of a row's failed attempts are stored.
const keptFailures = 5

func (t *Table) errorKey(row *Row) []byte {
	return binary.BigEndian.AppendUint64(t.in(spaceErrors), row.Id)
}

// failureKey takes turns among a few keys, so that a failure is one write.
func (t *Table) failureKey(row *Row, n uint32) []byte {
	return append(t.errorKey(row), byte(n%keptFailures))
}

// recordFailure comes before the row is saved.
func (t *Table) recordFailure(row *Row, failed *FailedAttempt) {
	if t.Rules.FailedAttempts {
		t.writer.Put(t.failureKey(row, row.Failures), t.encode(failed))
		row.Failures++
	} else if !failed.Lapsed {
		t.setError(row, failed.Error)
	}
}

// lapse is the attempt of a row whose lease has run out.
func (r *Row) lapse() *FailedAttempt {
	return &FailedAttempt{Time: r.Due, Attempt: r.Attempts, Lapsed: true}
}

func (t *Table) setError(row *Row, text string) {
	if text != "" {
		t.writer.Put(t.errorKey(row), []byte(text))
	} else if row.HasError {
		t.writer.Delete(t.errorKey(row))
	}
	row.HasError = text != ""
}

// storedError returns what setError stored.
func (t *Table) storedError(row *Row) (string, error) {
	if !row.HasError {
		return "", nil
	}
	text, err := t.reader.Get(t.errorKey(row))
	if text == nil && err == nil {
		return "", damaged("the error of row", row.Id)
	}
	return string(text), err
}

func (t *Table) forgetFailures(row *Row) {
	t.setError(row, "")
	for n := range min(row.Failures, keptFailures) {
		t.writer.Delete(t.failureKey(row, n))
	}
}

// FailedAttempts returns a row's last few, the latest first.
func (t *Table) FailedAttempts(row *Row) (attempts []*FailedAttempt, err error) {
	if row.Claim != 0 && row.Due <= t.now && !row.Behind {
		attempts = append(attempts, row.lapse())
	}
	for back := range min(row.Failures, keptFailures) {
		failed := new(FailedAttempt)
		value, err := t.reader.Get(t.failureKey(row, row.Failures-1-back))
		if err != nil {
			return nil, err
		} else if value == nil || failed.UnmarshalVTUnsafe(value) != nil {
			return nil, damaged("a failure of row", row.Id)
		}
		attempts = append(attempts, failed)
	}
	text, err := t.storedError(row)
	if text != "" {
		attempts = append(attempts, &FailedAttempt{Error: text})
	}
	return attempts, err
}

// LastError returns what a row's last nack said.
func (t *Table) LastError(row *Row) (string, error) {
	attempts, err := t.FailedAttempts(row)
	for _, failed := range attempts {
		if !failed.Lapsed {
			return failed.Error, err
		}
	}
	return "", err
}

// backoff is the delay after a claimed row's attempt has failed.
func (t *Table) backoff(row *Row, p Policy) int64 {
	delay := p.MaxBackoff
	if doublings := row.Attempts - 1; p.Backoff <= p.MaxBackoff>>doublings {
		delay = p.Backoff << doublings
	}
	if !t.Rules.Jitter {
		return delay
	}
	// Rows that fail together come back apart, by a draw that every replica repeats.
	const steps = 1 << 20
	t.value = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(t.value[:0], row.Id*0x9e3779b97f4a7c15), row.Claim)
	draw := int64(crc32.Checksum(t.value, castagnoli) % steps)
	low, high := delay-delay/5, min(delay+delay/5, p.MaxBackoff)
	return low + (high-low)/steps*draw + (high-low)%steps*draw/steps
}
