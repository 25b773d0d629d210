package store

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// What a checksum tells apart. The numbers never change.
const (
	sumRecord = iota + 1
	sumPut
	sumLink
	sumIndex
	_
	sumDelete
	sumShortLived
	sumRemove
	sumDeleteRange
	sumUnlink
)

// Checksum drops the writes that were not kept, and sums up the others: the last value of each key
// and record written, each entry added to a list or the index, and each removal. It depends neither on their
// order, nor on what they replaced, nor on how the store is laid out, and it is the same in every
// release. It is 0 if nothing was written.
func (t *Txn) Checksum() uint64 {
	t.Drop()
	o, sum := t.active, writeSum(0)
	for i := t.begun.versions; i < t.kept.versions; i++ {
		switch c := &o.cells[o.versions[i].cell]; {
		// INVARIANT(checksum-ignores-layout): Which keys of a deleted range were in memory does not count.
		case c.newest != i+1, c.value == cutOut: // It was written again.
		case c.record && c.value == absent:
			sum.add(sumRemove, binary.BigEndian.Uint64(o.names.at(c.key)), 0)
		case c.record:
			sum.add(sumRecord, binary.BigEndian.Uint64(o.names.at(c.key)), xxhash.Sum64(o.value(c.value)))
		case c.value == absent:
			sum.add(sumDelete, xxhash.Sum64(o.names.at(c.key)), 0)
		default:
			sum.add(sumPut, xxhash.Sum64(o.names.at(c.key)), xxhash.Sum64(o.value(c.value)))
		}
	}
	for i := t.begun.records; i < t.kept.records; i++ {
		if r := o.records[i]; r.cell == 0 || o.cells[r.cell-1].newest == 0 { // A rewritten one is counted above.
			op := uint64(sumRecord)
			if r.shortLived {
				op = sumShortLived
			}
			sum.add(op, o.base+uint64(i)+1, xxhash.Sum64(o.bodies.at(r.record)))
		}
	}
	for i := t.begun.extended; i < t.kept.extended; i++ {
		if l := &o.lists[o.extended[i]]; l.links[len(l.links)-1].extended == i+1 {
			sum.addLinks(l, t.begun.extended)
		}
	}
	for _, f := range o.ids[t.begun.ids:t.kept.ids] {
		sum.add(sumIndex, f.hash, f.record)
	}
	return uint64(sum + t.kept.cuts.checksum() - t.begun.cuts.checksum())
}

func (c *cuts) checksum() writeSum {
	if c == nil {
		return 0
	}
	return c.sum
}

// writeSum adds up the hashes of writes, so that their order does not count.
type writeSum uint64

func (s *writeSum) add(op, place, content uint64) { *s += writeSum(mix(mix(op, place), content)) }

// addLinks adds the end of a list that was written after a moment.
func (s *writeSum) addLinks(l *list, after int32) {
	name := xxhash.Sum64(l.name)
	for _, link := range slices.Backward(l.links) {
		if link.extended <= after {
			return
		}
		s.add(sumLink, mix(name, link.position), link.record)
	}
}

// mix folds the product of two numbers, each offset by digits of pi so that small ones count.
func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x243f6a8885a308d3, b^0x13198a2e03707344)
	return high ^ low
}
