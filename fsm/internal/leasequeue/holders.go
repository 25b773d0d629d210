package leasequeue

import (
	"math/bits"
	"slices"
)

// holders finds batches by the hashes of their keys. Keys that share a hash only wait needlessly. Each
// receive fills it anew, which with a map would cost more than all its other work on an item.
type holders struct {
	batches []*Batch
	// A slot has a hash and the index of a batch, or is zero. A hash is in the first free slot from its own on.
	slots []uint64
}

// fill keeps only the memory of the last time.
func (h *holders) fill(t *Table) error {
	size := 2 << bits.Len64(t.packed(0))
	h.batches, h.slots = append(h.batches[:0], t.totals.Batches...), slices.Grow(h.slots[:0], size)[:size]
	clear(h.slots)
	for index, b := range h.batches {
		p, err := t.packOf(b)
		if err != nil {
			return err
		}
		for i := range b.eachOpen {
			if hash := p.keyHash(i); hash != 0 {
				*h.slot(hash) = uint64(hash)<<32 | uint64(index)
			}
		}
	}
	return nil
}

func (h *holders) slot(hash uint32) *uint64 {
	// The hashes of keys that count up differ in few bits, which the product spreads.
	for at := uint64(hash) * 0x9e3779b97f4a7c15 >> 32; ; at++ {
		if slot := &h.slots[at&uint64(len(h.slots)-1)]; *slot == 0 || uint32(*slot>>32) == hash {
			return slot
		}
	}
}

// of returns the batch that had a key when h was filled, or nil.
func (h *holders) of(hash uint32) *Batch {
	if slot := *h.slot(hash); slot != 0 {
		return h.batches[uint32(slot)]
	}
	return nil
}
