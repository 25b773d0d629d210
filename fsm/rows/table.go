// Package rows decides which waiting item goes out next: due times, claims, the order within a
// key, and dead rows. It keeps a table of rows under a key prefix, and knows no queue or group.
// docs/adr/0050-rows.md explains the layout.
package rows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/keyload/keyload/internal/store"
)

// Reader is what a table reads from.
type Reader interface {
	Get(key []byte) ([]byte, error)
	Scan(from, to []byte, visit func(key, value []byte) bool) error
}

// Writer is what a table is changed through.
type Writer interface {
	Reader
	Put(key, value []byte)
	Delete(key []byte)
}

// space is the byte that follows a table's prefix in a key.
type space byte

const (
	spaceTotals space = 'n'
	spaceRows   space = 'r' // By ID.
	spaceTally  space = 't'

	// In the indexes, a key ends with a time and a row's ID, and has no value.
	indexChain space = 'k' // By key, then by First.
	indexDies  space = 'x' // Mortal rows, by their time of death.
	indexFrees space = 'y' // Heads that expire, by when that frees their key.

	// The lanes are indexes by Due. A row is in one at most.
	laneOpen      space = 'a' // Without a claim, and next for its key.
	laneLeased    space = 'b' // Claimed, and open again once the lease lapses.
	laneLast      space = 'c' // Claimed for the last time.
	laneFollowing space = 'd' // Claimed as part of a run, behind its head.
	laneBlocked   space = 'e' // Without a claim, behind the head of its key.
)

// Table is a set of rows, seen at one time by one command or query. After an error other than
// ErrStale and ErrBehind, its writes must be dropped.
type Table struct {
	// Work counts the rows visited and written. Operations of open length stop at the budget.
	Work   int
	budget int

	reader Reader
	writer Writer
	prefix []byte
	now    int64
	totals Totals

	pending       [gauges]change
	key, from, to []byte
	value         []byte
}

// Open opens a table, which can be changed if r is a Writer. One that was never written is empty,
// as is the one that comes with an error.
func Open(r Reader, prefix []byte, now int64, budget int) (*Table, error) {
	t := &Table{reader: r, prefix: prefix, budget: budget}
	t.writer, _ = r.(Writer)
	const room = 64
	memory := make([]byte, 5*room)
	t.key, t.from, t.to, t.value = memory[:0:room], memory[room:room:2*room], memory[2*room:2*room:3*room], memory[3*room:3*room]
	value, err := r.Get(t.in(spaceTotals))
	if t.totals.UnmarshalVT(value) != nil {
		t.totals.Reset()
		err = damaged("totals", 0)
	}
	// The tally cannot answer for a time before the last write.
	t.now = max(now, t.totals.Time)
	return t, err
}

// Len returns the number of rows, dead ones included.
func (t *Table) Len() uint64 { return t.totals.Rows }

// Now returns the time at which the table is seen.
func (t *Table) Now() int64 { return t.now }

// Exhausted reports whether the budget of work is used up.
func (t *Table) Exhausted() bool { return t.Work >= t.budget }

// Get returns a row, or nil.
func (t *Table) Get(id uint64) (*Row, error) {
	value, err := t.reader.Get(t.rowKey(id))
	if value == nil || err != nil {
		return nil, err
	}
	row := new(Row)
	if err := row.UnmarshalVT(value); err != nil || row.Id != id {
		return nil, damaged("row", id)
	}
	return row, nil
}

// indexed returns a row that an index names.
func (t *Table) indexed(id uint64) (*Row, error) {
	row, err := t.Get(id)
	if row == nil && err == nil {
		return nil, damaged("row", id)
	}
	return row, err
}

func damaged(what string, id uint64) error {
	return fmt.Errorf("%w: %s %d of a delivery table", store.ErrCorrupt, what, id)
}

// save writes a row that had the given filing before it was changed.
func (t *Table) save(row *Row, was filing) error {
	err := t.refile(row, was, row.filing())
	t.put(t.rowKey(row.Id), row)
	return err
}

func (t *Table) drop(row *Row) error {
	t.writer.Delete(t.rowKey(row.Id))
	return t.refile(row, row.filing(), filing{})
}

func (t *Table) refile(row *Row, was, is filing) error {
	t.Work++
	if was.lane != is.lane {
		t.move(was.lane, "", row.Id, was.due, 0)
		was.due = 0
	}
	t.move(is.lane, "", row.Id, was.due, is.due)
	t.move(indexChain, row.Key, row.Id, was.first, is.first)
	t.move(indexDies, "", row.Id, was.dies, is.dies)
	t.move(indexFrees, "", row.Id, was.frees, is.frees)
	t.totals.Rows += one(is.stored) - one(was.stored)
	t.totals.Mortal += one(is.dies != 0) - one(was.dies != 0)
	t.totals.ExpiringHeads += one(is.frees != 0) - one(was.frees != 0)
	if was.deadlines == is.deadlines {
		return nil
	}
	err := t.tally(was.deadlines, row.Tallied, -1)
	row.Tallied = t.now
	return errors.Join(err, t.tally(is.deadlines, row.Tallied, +1))
}

func one(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// move changes a row's entry in an index from one time to another. Zero stands for no entry.
func (t *Table) move(index space, key string, id uint64, from, to int64) {
	if from == to {
		return
	}
	if from != 0 {
		t.key = t.entryKey(t.key, index, key, Position{from, id})
		t.writer.Delete(t.key)
	}
	if to != 0 {
		t.key = t.entryKey(t.key, index, key, Position{to, id})
		t.writer.Put(t.key, []byte{})
	}
}

// finish ends each operation that may have written, and passes its error on.
func (t *Table) finish(err error) error {
	if err != nil {
		return err
	}
	for g := range gauges {
		if err := t.flush(g); err != nil {
			return err
		}
	}
	t.totals.Time = t.now
	t.put(t.in(spaceTotals), &t.totals)
	return nil
}

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT(buffer []byte) (int, error)
}

func (t *Table) put(key []byte, m message) {
	size := m.SizeVT()
	t.value = slices.Grow(t.value[:0], size)[:size]
	_, _ = m.MarshalToSizedBufferVT(t.value) // Only a well-known type can fail to encode.
	t.writer.Put(key, t.value)
}

// in starts a key, which is valid until the next.
func (t *Table) in(s space) []byte {
	t.key = append(append(t.key[:0], t.prefix...), byte(s))
	return t.key
}

func (t *Table) rowKey(id uint64) []byte {
	return binary.BigEndian.AppendUint64(t.in(spaceRows), id)
}
