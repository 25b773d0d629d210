// Package leasequeue decides which waiting item goes out next: due times, claims, the order within a
// key, and dead rows. It keeps a table of rows under a key prefix, and knows no queue or group.
// docs/adr/0050-rows.md explains the layout.
package leasequeue

import (
	"cmp"
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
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
	spaceTotals space = iota
	spaceTally

	// The due indexes order rows by Due. A row is in one at most.
	dueOpen      // Without a claim, and next for its key.
	dueLeased    // Claimed, and open again once the lease lapses.
	dueLast      // Claimed for the last time.
	dueFollowing // Claimed as part of a run, behind its head.
	dueBlocked   // Without a claim, behind the head of its key.

	indexDies  // Mortal rows, by their time of death.
	indexFrees // Heads that expire, by when that frees their key.
	indexChain // The rows that follow a keyHead: by key, then by First.

	spaceErrors // By ID. They are too long for pages.
	spaceRows   // Pages, by ID.

	dueSuspect   // The due index of the rows that must go out alone.
	spaceBatches // Their items, by claim.
	// From here on lie a dueOpen and a dueLeased for each priority but 0.
	duePrioritized
	spaces
)

// Rules says which of the rules that came after version 1 are in force.
type Rules struct{ Jitter, Suspects, FailedAttempts bool }

// Table is a set of rows, seen at one time by one command or query. Its changes are complete only
// after Flush. After an error other than ErrStale and ErrBehind, it and its writes must be dropped.
type Table struct {
	// Work counts the rows visited and written. Operations of open length stop at the budget.
	Work   int
	budget int
	Rules  Rules

	reader Reader
	writer Writer
	prefix []byte
	now    int64
	totals Totals

	changed bool // Since the last Flush.
	drafts  map[string]*draft
	spaces  [spaces]drafts
	pending [gauges]change

	lastOut       map[string]uint64 // By key: how far stayBehind came, so that it walks a run once.
	lastKey       string            // One step on a row asks for its keyHead several times.
	lastKeyHead   keyHead
	places        [keyHeadLength + 1]Position
	claimed       Row
	key, from, to []byte
	value         []byte
}

// Open opens a table, which can be changed if r is a Writer. One that was never written is empty,
// as is the one that comes with an error.
func Open(r Reader, prefix []byte, now int64, budget int) (*Table, error) {
	t := &Table{reader: r, prefix: prefix, budget: budget, drafts: map[string]*draft{}, lastOut: map[string]uint64{}}
	t.writer, _ = r.(Writer)
	const size = 64
	memory := make([]byte, 5*size)
	t.key, t.from, t.to, t.value = memory[:0:size], memory[size:size:2*size], memory[2*size:2*size:3*size], memory[3*size:3*size]
	value, err := r.Get(t.in(spaceTotals))
	if t.totals.UnmarshalVTUnsafe(value) != nil {
		t.totals.Reset()
		err = damaged("totals", 0)
	}
	// The tally cannot answer for a time before the last write.
	t.now = max(now, t.totals.Time)
	return t, err
}

// Len returns the number of unfinished items, dead ones included.
func (t *Table) Len() uint64 { return t.totals.Rows + t.packed(0) }

// Now returns the time at which the table is seen.
func (t *Table) Now() int64 { return t.now }

// Exhausted reports whether the budget of work is used up.
func (t *Table) Exhausted() bool { return t.Work >= t.budget }

func damaged(what string, id uint64) error {
	return fmt.Errorf("%w: %s %d of a delivery table", store.ErrCorrupt, what, id)
}

// save writes a row that had the given indexEntries before it was changed.
func (t *Table) save(row *Row, was indexEntries) error {
	if err := t.reindex(row, was, row.indexEntries()); err != nil {
		return err
	}
	return t.place(row.Id, t.encode(row))
}

func (t *Table) drop(row *Row) error {
	if err := t.reindex(row, row.indexEntries(), indexEntries{}); err != nil {
		return err
	}
	t.forgetFailures(row)
	return t.place(row.Id, nil)
}

func (t *Table) reindex(row *Row, was, is indexEntries) error {
	t.Work++
	t.touch()
	var left error
	if was.dueIndex != is.dueIndex {
		left, was.due = t.move(was.dueIndex, row.Id, was.due, 0), 0
	}
	err := cmp.Or(left,
		t.move(is.dueIndex, row.Id, was.due, is.due),
		t.move(indexDies, row.Id, was.dies, is.dies),
		t.move(indexFrees, row.Id, was.frees, is.frees),
		t.rechain(row, was.chained, is.chained))
	t.totals.Rows += one(is.stored) - one(was.stored)
	t.totals.Mortal += one(is.dies != 0) - one(was.dies != 0)
	t.totals.ExpiringHeads += one(is.frees != 0) - one(was.frees != 0)
	t.totals.Suspects += one(is.dueIndex == dueSuspect) - one(was.dueIndex == dueSuspect)
	if row.Priority != 0 && was.stored != is.stored {
		t.countPriority(row.Priority, one(is.stored)-one(was.stored))
	}
	if was.deadlines == is.deadlines || err != nil {
		return err
	}
	err = t.tally(was.deadlines, row.Tallied, -1)
	row.Tallied = t.now
	return cmp.Or(err, t.tally(is.deadlines, row.Tallied, +1))
}

// touch comes with every change.
func (t *Table) touch() {
	// INVARIANT(stall-ends-with-a-change): Once a key may be free, a receive looks at what it passed over.
	t.changed, t.totals.Stall = true, nil
}

func one(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// encode returns bytes that are valid until the next value is encoded.
func (t *Table) encode(m commands.Message) []byte {
	t.value = wire.AppendMessage(t.value[:0], m)
	return t.value
}

// start begins a key of a space in a buffer.
func (t *Table) start(buffer []byte, s space) []byte {
	return append(append(buffer[:0], t.prefix...), byte(s))
}

// in starts a key, which is valid until the next.
func (t *Table) in(s space) []byte {
	t.key = t.start(t.key, s)
	return t.key
}
