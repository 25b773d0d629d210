package documents

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// The entries of an index are counted in blocks, so that a count need not visit them. A block is
// known by its bound, which is its last entry. Only the last block has a bound of its own, above all
// entries, and may be smaller than minBlock.
const (
	minBlock = 128
	maxBlock = 1024
)

var lastBound = kernel.Key{0xff}

type block struct {
	bound   kernel.Key
	entries uint64
}

func (ix *index) blockPrefix() kernel.Key {
	return kernel.NewKey(blockTable).Number(ix.number).Number(ix.collection.Partition.Id)
}

// blockOf returns the block that an entry is or would be in.
func (ix *index) blockOf(v *kernel.View, e []byte) block {
	b := block{bound: lastBound}
	v.ScanFrom(ix.blockPrefix(), e, func(bound, value []byte) bool {
		b.bound = slices.Clone(bound)
		b.entries, _ = kernel.CutNumber(value)
		return false
	})
	return b
}

// countAdded follows the write of an entry.
func (ix *index) countAdded(tx *kernel.Txn, e entry) {
	b := ix.blockOf(&tx.View, e)
	b.entries++
	ix.saveBlock(tx, b)
}

// countRemoved follows the deletion of an entry.
func (ix *index) countRemoved(tx *kernel.Txn, e entry) {
	b := ix.blockOf(&tx.View, e)
	if b.entries == 0 {
		tx.Damaged("index %d counts fewer entries than it has", ix.number)
		return
	}
	b.entries--
	// INVARIANT(bounds-are-live-entries): A removed value does not stay behind as the bound of a block.
	if bytes.Equal(b.bound, e) || b.entries < minBlock && !bytes.Equal(b.bound, lastBound) {
		tx.Writes.Delete(append(ix.blockPrefix(), b.bound...))
		next := ix.blockOf(&tx.View, b.bound)
		b = block{next.bound, b.entries + next.entries}
	}
	ix.saveBlock(tx, b)
}

func (ix *index) saveBlock(tx *kernel.Txn, b block) {
	if b.entries > maxBlock {
		lower := block{entries: b.entries}
		tx.ScanSpan(kernel.Span{Prefix: ix.entryPrefix(), To: successor(b.bound), Backward: true}, func(e, _ []byte) bool {
			if lower.entries == b.entries/2 {
				lower.bound = slices.Clone(e)
				return false
			}
			lower.entries--
			return true
		})
		// INVARIANT(blocks-count-exactly): The blocks of an index count each entry once.
		b.entries -= lower.entries
		ix.saveBlock(tx, lower)
	}
	if key := append(ix.blockPrefix(), b.bound...); b.entries == 0 {
		tx.Writes.Delete(key)
	} else {
		tx.Writes.Put(key, binary.AppendUvarint(nil, b.entries))
	}
}

func successor(k kernel.Key) kernel.Key { return append(slices.Clip(k), 0) }

// countEntries counts those from one key up to, but not including, another. It visits only the blocks
// between them, and the entries of the two at the ends, as long as step allows.
func (ix *index) countEntries(v *kernel.View, from, to kernel.Key, step func() bool) (count uint64) {
	visit := func(from, to kernel.Key) {
		v.ScanSpan(kernel.Span{Prefix: ix.entryPrefix(), From: from, To: to}, func(_, _ []byte) bool {
			count++
			return step()
		})
	}
	var first, last kernel.Key // The bounds in the range.
	v.ScanSpan(kernel.Span{Prefix: ix.blockPrefix(), From: from, To: to}, func(bound, value []byte) bool {
		if last = append(last[:0], bound...); first == nil {
			first = slices.Clone(bound)
		} else {
			entries, _ := kernel.CutNumber(value)
			count += entries
		}
		return step()
	})
	if first != nil {
		visit(from, successor(first))
		from = successor(last)
	}
	visit(from, to)
	return count
}
