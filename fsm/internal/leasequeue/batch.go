package leasequeue

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/bits"
	"slices"
	"sort"
)

// A batch is what one receive took from its source under their first claim. While all goes well, its
// items never get rows. Anything but an ack or an extend unpacks it into the rows that the receive
// would otherwise have made. A key's unfinished items are all in one batch, or all rows.

// The batches of a table are bounded, since each receive reads the keys of all. Past that it makes rows.
const (
	maxBatches = 64
	maxPacked  = 32_000
)

// batchClaim is added to a receive's claim, to tell the rows of its batch from those that it took itself.
const batchClaim = 1 << 62

// Range names a batch, packed or not.
type Range struct {
	Claim, First, Last uint64
	Length             int
}

// Item is what a row is made from.
type Item struct {
	ID, Ref uint64
	Size    uint32
	Key     string
	Due     int64
}

func (it *Item) row() *Row {
	row := &Row{Id: it.ID, Ref: it.Ref, Size: it.Size, Key: it.Key, Due: it.Due}
	if it.Key != "" {
		row.First = it.Due
	}
	return row
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A pack holds the items of a batch by ID: an entry for each, and then their keys.
type pack struct{ entries, keys []byte }

// Where the fields of an entry start.
const (
	atID, atRef, atDue, atSize, atKeyHash, atKeyEnd, entryBytes = 0, 8, 16, 24, 28, 32, 36
)

func (p *pack) add(it *Item, keyHash uint32) {
	p.keys = append(p.keys, it.Key...)
	le := binary.LittleEndian
	p.entries = le.AppendUint64(le.AppendUint64(le.AppendUint64(p.entries, it.ID), it.Ref), uint64(it.Due))
	p.entries = le.AppendUint32(le.AppendUint32(le.AppendUint32(p.entries, it.Size), keyHash), uint32(len(p.keys)))
}

func (p pack) length() int           { return len(p.entries) / entryBytes }
func (p pack) wide(i, at int) uint64 { return binary.LittleEndian.Uint64(p.entries[i*entryBytes+at:]) }
func (p pack) narrow(i, at int) uint32 {
	return binary.LittleEndian.Uint32(p.entries[i*entryBytes+at:])
}
func (p pack) id(i int) uint64 { return p.wide(i, atID) }

// keyHash is zero for an item without a key.
func (p pack) keyHash(i int) uint32 { return p.narrow(i, atKeyHash) }

func (p pack) key(i int) []byte {
	var start uint32
	if i > 0 {
		start = p.narrow(i-1, atKeyEnd)
	}
	return p.keys[start:p.narrow(i, atKeyEnd)]
}

// row returns the row that an item stands for, as if it were the head of its key.
func (p pack) row(b *Batch, i int) *Row {
	it := Item{p.id(i), p.wide(i, atRef), p.narrow(i, atSize), string(p.key(i)), int64(p.wide(i, atDue))}
	row := it.row()
	row.Claim, row.Due, row.Attempts = b.Claim, b.Due, 1
	return row
}

// find returns the index of an unfinished item.
func (p pack) find(b *Batch, id uint64) (int, bool) {
	for first := range b.eachOpen { // Items tend to be settled in order.
		if p.id(first) == id {
			return first, true
		}
		break
	}
	i := sort.Search(p.length(), func(i int) bool { return p.id(i) >= id })
	return i, i < p.length() && p.id(i) == id && b.Open[i/64]>>(i%64)&1 != 0
}

// isBehind reports whether an earlier item of the same key is unfinished.
func (p pack) isBehind(b *Batch, i int) bool {
	for earlier := range b.eachOpen {
		if earlier >= i || p.keyHash(i) == 0 {
			break
		}
		if p.keyHash(earlier) == p.keyHash(i) && string(p.key(earlier)) == string(p.key(i)) {
			return true
		}
	}
	return false
}

// eachOpen yields the indexes of the unfinished items, in order.
func (b *Batch) eachOpen(yield func(int) bool) {
	for word, open := range b.Open {
		for ; open != 0; open &= open - 1 {
			if !yield(word*64 + bits.TrailingZeros64(open)) {
				return
			}
		}
	}
}

func (b *Batch) countOpen() (n int) {
	for _, open := range b.Open {
		n += bits.OnesCount64(open)
	}
	return n
}

// packed counts the unfinished items of the batches whose leases end after a time.
func (t *Table) packed(after int64) (n uint64) {
	for _, b := range t.totals.Batches {
		if b.Due > after {
			n += uint64(b.countOpen())
		}
	}
	return n
}

func (t *Table) packKey(b *Batch) []byte {
	return binary.BigEndian.AppendUint64(t.in(spaceBatches), b.Claim)
}

func (t *Table) packOf(b *Batch) (pack, error) {
	value, err := t.reader.Get(t.packKey(b))
	if err != nil {
		return pack{}, err
	}
	n := int(b.Length)
	if n == 0 || len(value) < n*entryBytes || len(b.Open) != (n+63)/64 {
		return pack{}, damaged("batch", b.Claim)
	}
	return pack{value[:n*entryBytes], value[n*entryBytes:]}, nil
}

// batchOf returns the batch of a claim while it is packed, or nil.
func (t *Table) batchOf(claim uint64) (*Batch, pack, error) {
	for _, b := range t.totals.Batches {
		if b.Claim == claim {
			p, err := t.packOf(b)
			return b, p, err
		}
	}
	return nil, pack{}, nil
}

func (t *Table) addBatch(p pack, claim uint64, lease int64) Range {
	n := p.length()
	b := &Batch{Claim: claim + batchClaim, Claimed: t.now, Due: t.now + lease, Length: uint32(n), Open: make([]uint64, (n+63)/64)}
	for word := range b.Open {
		b.Open[word] = 1<<min(n-word*64, 64) - 1
	}
	t.writer.Put(t.packKey(b), append(p.entries, p.keys...))
	t.totals.Batches = append(t.totals.Batches, b)
	t.touch()
	return Range{b.Claim, p.id(0), p.id(n - 1), n}
}

func (t *Table) dropBatch(b *Batch) {
	t.writer.Delete(t.packKey(b))
	t.totals.Batches = slices.DeleteFunc(t.totals.Batches, func(other *Batch) bool { return other == b })
	t.touch()
}

// unpack gives each unfinished item of a batch its row, under the same claim.
func (t *Table) unpack(b *Batch) error {
	p, err := t.packOf(b)
	if err != nil {
		return err
	}
	for i := range b.eachOpen {
		row := p.row(b, i)
		if row.Key != "" {
			f, err := t.keyHead(row.Key)
			if err != nil {
				return err
			}
			// INVARIANT(unpacked-runs-keep-their-order): Of a key's items in a batch, only the first becomes a head.
			row.Behind = !f.empty()
		}
		if err := t.save(row, indexEntries{}); err != nil {
			return err
		}
	}
	t.dropBatch(b)
	return nil
}

// Find is Get for a reader: it also returns the row that an item of a batch stands for.
func (t *Table) Find(id uint64) (*Row, error) {
	for _, b := range t.totals.Batches {
		p, err := t.packOf(b)
		if err != nil {
			return nil, err
		}
		if i, open := p.find(b, id); open {
			return p.row(b, i), nil
		}
	}
	return t.Get(id)
}

// EachHeld visits, by ID, the items for which a batch's claim still holds.
func (t *Table) EachHeld(r Range, visit func(id, ref uint64)) error {
	b, p, err := t.batchOf(r.Claim)
	if err != nil {
		return err
	} else if b != nil {
		for i := range b.eachOpen {
			visit(p.id(i), p.wide(i, atRef))
		}
		return nil
	}
	ids, err := t.idsBetween(r.First, r.Last)
	for _, id := range ids {
		row, err := t.indexed(id)
		if err != nil {
			return err
		} else if row.Claim == r.Claim {
			visit(id, row.Ref)
		}
	}
	return err
}

// named returns the IDs that a settlement of a batch is for: those given, or else all.
func (t *Table) named(r Range, ids []uint64) ([]uint64, error) {
	if len(ids) > 0 {
		return ids, nil
	}
	err := t.EachHeld(r, func(id, _ uint64) { ids = append(ids, id) })
	// INVARIANT(batch-settles-whole): What shares a commit with the ack of a whole batch happens only if
	// that finishes every one of its items.
	if err == nil && len(ids) != r.Length {
		return nil, ErrStale
	}
	return ids, err
}

// AckBatch finishes some items of a batch, in the order given, or else all. If it fails, its writes must be dropped.
func (t *Table) AckBatch(r Range, ids []uint64) error {
	t.Work++
	b, p, err := t.batchOf(r.Claim)
	if err != nil {
		return err
	} else if b != nil && len(ids) == 0 && b.countOpen() == r.Length {
		t.dropBatch(b)
		return nil
	}
	if ids, err = t.named(r, ids); err != nil {
		return err
	}
	for _, id := range ids {
		if b == nil {
			err = t.Ack(id, r.Claim)
		} else {
			err = p.ack(b, id)
		}
		if err != nil {
			return err
		}
	}
	if t.touch(); b != nil && b.countOpen() == 0 {
		t.dropBatch(b)
	}
	return nil
}

func (p pack) ack(b *Batch, id uint64) error {
	i, open := p.find(b, id)
	switch {
	case !open:
		return ErrStale
	// INVARIANT(batches-settle-in-order): No item of a batch is finished before an earlier one of its key.
	case p.isBehind(b, i):
		return ErrBehind
	}
	b.Open[i/64] &^= 1 << (i % 64)
	return nil
}

// NackBatch is AckBatch for a failure. Items that the nack of an earlier one hands back have not failed.
func (t *Table) NackBatch(r Range, ids []uint64, f Failure, p Policy) error {
	b, _, err := t.batchOf(r.Claim)
	if b != nil && err == nil {
		err = t.unpack(b)
	}
	if err == nil {
		ids, err = t.named(r, ids)
	}
	for _, id := range ids {
		if err == nil {
			_, err = t.Claimed(id, r.Claim)
		}
	}
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := t.Nack(id, r.Claim, f, p); err != nil && !errors.Is(err, ErrStale) {
			return err
		}
	}
	return nil
}

// ExtendBatch is AckBatch for a longer lease, which other items of the batch may get too.
func (t *Table) ExtendBatch(r Range, ids []uint64, renewal Renewal) error {
	t.Work++
	b, p, err := t.batchOf(r.Claim)
	if err == nil {
		ids, err = t.named(r, ids)
	}
	if err != nil {
		return err
	}
	for _, id := range ids {
		if b == nil {
			err = t.Extend(id, r.Claim, renewal)
		} else if _, open := p.find(b, id); !open || renewal.RunningOnly && b.Due <= t.now {
			err = ErrStale
		}
		if err != nil {
			return err
		}
	}
	if b != nil {
		b.Due, t.changed = max(b.Due, t.now+renewal.Lease), true
	}
	return nil
}
