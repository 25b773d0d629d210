package leasequeue

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
)

// Position is a place in an index: a time, with ties in commit order.
type Position struct {
	Time int64
	ID   uint64
}

func (p Position) compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Time, q.Time), cmp.Compare(p.ID, q.ID))
}

func (p Position) next() Position { return Position{p.Time, p.ID + 1} }

const positionBytes = 16

func (p Position) append(buffer []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(buffer, uint64(p.Time)), p.ID)
}

func decodePosition(b []byte) Position {
	return Position{int64(binary.BigEndian.Uint64(b)), binary.BigEndian.Uint64(b[8:])}
}

// An entry of an index stands for the rows that share a time, and whose IDs differ only in their
// last bits. Its key ends with that time and the rest of the IDs. Its value has a bit for each row.
const entrySlots = 64

func (t *Table) entryKey(buffer []byte, index space, key string, at Position) []byte {
	buffer = t.start(buffer, index)
	if index == indexChain {
		buffer = append(binary.AppendUvarint(buffer, uint64(len(key))), key...)
	}
	return Position{at.Time, at.ID / entrySlots}.append(buffer)
}

// move changes a row's place in an index from one time to another. Zero stands for no place.
func (t *Table) move(index space, id uint64, from, to int64) error {
	if from == to {
		return nil
	}
	return cmp.Or(t.flip(index, "", Position{from, id}), t.flip(index, "", Position{to, id}))
}

// flip enters a row into an index, or takes it out.
func (t *Table) flip(index space, key string, at Position) error {
	if at.Time == 0 {
		return nil
	}
	t.key = t.entryKey(t.key, index, key, at)
	entry, err := t.edit(index, t.key)
	if err != nil {
		return err
	}
	slots := slotsOf(entry.value) ^ 1<<(at.ID%entrySlots)
	if entry.value = entry.value[:0]; slots != 0 {
		entry.value = binary.LittleEndian.AppendUint64(entry.value, slots)
	}
	return nil
}

func slotsOf(entry []byte) uint64 {
	var slots [8]byte
	copy(slots[:], entry)
	return binary.LittleEndian.Uint64(slots[:])
}

// span is the part of an index from a position up to, and not including, a time.
type span struct {
	index  space
	key    string // Of a chain.
	from   Position
	before int64
	// A merge yields the positions of a higher priority first.
	priority int32
}

// dueBy is the part of an index that time has reached.
func dueBy(index space, now int64) span {
	// INVARIANT(claimable-at-due): A row can be claimed at exactly its due time, and not a tick before.
	return span{index: index, before: now + 1}
}

func (t *Table) scan(s span, visit func(Position) bool) error {
	t.from = t.entryKey(t.from, s.index, s.key, s.from)
	t.to = t.entryKey(t.to, s.index, s.key, Position{Time: s.before})
	return t.scanSpace(s.index, func(key, entry []byte) bool {
		shared := decodePosition(key[len(key)-positionBytes:])
		for slots := slotsOf(entry); slots != 0; slots &= slots - 1 {
			at := Position{shared.Time, shared.ID*entrySlots + uint64(bits.TrailingZeros64(slots))}
			if at.compare(s.from) >= 0 && !visit(at) {
				return false
			}
		}
		return true
	})
}

// firstIn returns the first position of a span. If there is none, its time is Never.
func (t *Table) firstIn(s span) (Position, error) {
	first := Position{Time: Never}
	err := t.scan(s, func(at Position) bool {
		first = at
		return false
	})
	return first, err
}

// firstRow returns the first row of a span, or nil.
func (t *Table) firstRow(s span) (*Row, error) {
	at, err := t.firstIn(s)
	if at.Time == Never || err != nil {
		return nil, err
	}
	return t.indexed(at.ID)
}

// merge yields the positions of several spans in order. It reads them in batches, so the table
// can be written between its steps.
type merge struct {
	table *Table
	batch int
	queue []queued // In order.
}

type queued struct {
	Position
	priority int32
	rest     *span // What is to be read once this position has been taken.
	packed   *Row  // Stands for an item of a batch.
}

func (t *Table) merge(batch int, spans ...span) (*merge, error) {
	m := &merge{table: t, batch: batch}
	for _, s := range spans {
		if err := m.load(s); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *merge) load(s span) error {
	n := 0
	return m.table.scan(s, func(at Position) bool {
		q := queued{Position: at, priority: s.priority}
		if n++; n == m.batch {
			q.rest = &span{s.index, s.key, at.next(), s.before, s.priority}
		}
		m.push(q)
		return q.rest == nil
	})
}

func (m *merge) push(q queued) {
	i, _ := slices.BinarySearchFunc(m.queue, q, func(a, b queued) int {
		// INVARIANT(higher-priority-first): Of the rows that can go out, none waits for one of lower priority.
		return cmp.Or(cmp.Compare(b.priority, a.priority), a.compare(b.Position))
	})
	m.queue = slices.Insert(m.queue, i, q)
}

// peek returns the next position. After the last, its time is Never.
func (m *merge) peek() Position {
	if len(m.queue) == 0 {
		return Position{Time: Never}
	}
	return m.queue[0].Position
}

// pop returns the next row, or nil.
func (m *merge) pop() (*Row, error) {
	if len(m.queue) == 0 {
		return nil, nil
	}
	q := m.queue[0]
	if m.queue = m.queue[1:]; q.rest != nil {
		if err := m.load(*q.rest); err != nil {
			return nil, err
		}
	}
	if q.packed != nil {
		return q.packed, nil
	}
	return m.table.indexed(q.ID)
}
