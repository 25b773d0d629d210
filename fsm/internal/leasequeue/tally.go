package leasequeue

import (
	"encoding/binary"
	"errors"
)

// The tally counts deadlines that lie ahead, so that the rows in each state can be counted at any
// later time without visiting them. Like the digits of a number, its levels hold ever wider
// buckets of time. The deadlines after now are those in the later buckets of each level, up to the
// end of the next level's present bucket.

// shifts turn a time into its bucket at each level: 1 ns, 66 µs, 0.27 s, 18 min, 52 days, all.
var shifts = [...]uint{0, 16, 28, 40, 52, 63}

const levels = len(shifts) - 1

// gauge is a kind of deadline.
type gauge uint8

const (
	gaugeScheduled gauge = iota // The row stops being scheduled.
	gaugeLeased                 // Its lease lapses.
	gaugeDies
	gauges
)

// deadlines are the times at which a row changes state. Zero is none.
type deadlines struct {
	waits  int64
	leased bool
	dies   int64
}

// change is an addition to the tally that is not yet written. The rows of one command tend to
// share their deadline, and so one write.
type change struct {
	deadline int64
	levels   int
	n        int64
}

// tally adds or removes the deadlines of a row, as they were entered at a time.
func (t *Table) tally(d deadlines, entered, n int64) error {
	waiting := gaugeScheduled
	if d.leased {
		waiting = gaugeLeased
	}
	if err := t.count(waiting, d.waits, entered, n); err != nil {
		return err
	}
	return t.count(gaugeDies, d.dies, entered, n)
}

func (t *Table) count(g gauge, deadline, entered, n int64) error {
	// No query reads a bucket that time has reached, so only those ahead are kept.
	ahead := 0
	for deadline>>shifts[ahead] > entered>>shifts[ahead] {
		ahead++
	}
	if ahead == 0 {
		return nil
	}
	pending := &t.pending[g]
	if pending.deadline != deadline || pending.levels != ahead {
		if err := t.writePending(g); err != nil {
			return err
		}
		*pending = change{deadline: deadline, levels: ahead}
	}
	pending.n += n
	return nil
}

func (t *Table) writePending(g gauge) error {
	c := t.pending[g]
	t.pending[g].n = 0
	for level := 0; level < c.levels && c.n != 0; level++ {
		t.key = t.bucketKey(t.key, g, level, c.deadline>>shifts[level])
		value, err := t.reader.Get(t.key)
		if err != nil {
			return err
		}
		switch n := decodeCount(value) + c.n; {
		case n < 0:
			return damaged("tally level", uint64(level))
		case n == 0:
			t.writer.Delete(t.key)
		default:
			t.writer.Put(t.key, binary.AppendVarint(t.value[:0], n))
		}
	}
	return nil
}

func decodeCount(value []byte) int64 {
	n, _ := binary.Varint(value)
	return n
}

func (t *Table) bucketKey(buffer []byte, g gauge, level int, bucket int64) []byte {
	buffer = append(t.start(buffer, spaceTally), byte(g), byte(level))
	return binary.BigEndian.AppendUint64(buffer, uint64(bucket))
}

// ahead returns how many deadlines of a kind lie after now.
func (t *Table) ahead(g gauge) (uint64, error) {
	if err := t.writePending(g); err != nil {
		return 0, err
	}
	var sum int64
	for level := range levels {
		shift, wider := shifts[level], shifts[level+1]
		// INVARIANT(counts-are-exact): Each deadline after now is counted at exactly one level.
		t.from = t.bucketKey(t.from, g, level, t.now>>shift+1)
		t.to = t.bucketKey(t.to, g, level, (t.now>>wider+1)<<(wider-shift))
		err := t.reader.Scan(t.from, t.to, func(_, value []byte) bool {
			sum += decodeCount(value)
			return true
		})
		if err != nil {
			return 0, err
		}
	}
	return uint64(sum), nil
}

// Counts holds the number of rows in each State.
type Counts [Dead + 1]uint64

// Count counts the items in each state, at a cost that does not grow with their number.
func (t *Table) Count() (c Counts, err error) {
	if t.Len() == 0 {
		return c, nil
	}
	var errs [3]error
	c[Scheduled], errs[0] = t.ahead(gaugeScheduled)
	c[Leased], errs[1] = t.CountLeased()
	c[Dead], errs[2] = t.CountDead()
	c[Ready] = t.Len() - c[Scheduled] - c[Leased] - c[Dead]
	return c, errors.Join(errs[:]...)
}

// CountLeased counts only the leased items.
func (t *Table) CountLeased() (n uint64, err error) {
	if t.totals.Rows > 0 {
		n, err = t.ahead(gaugeLeased)
	}
	return n + t.packed(t.now), err
}

// CountDead counts only the dead rows.
func (t *Table) CountDead() (uint64, error) {
	if t.totals.Mortal == 0 {
		return 0, nil
	}
	doomed, err := t.ahead(gaugeDies)
	return t.totals.Mortal - doomed, err
}
