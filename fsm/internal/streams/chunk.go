package streams

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/internal/varint"
)

const blockLength = 64

func bitOf(sequence uint64) uint64 { return 1 << (sequence % blockLength) }

// A word has a bit for each sequence of a block that has a term. It is never zero.
type word struct{ block, bits uint64 }

// A chunk is some consecutive words of a term, oldest first. As stored, each is its distance from the
// block before, and then the number of its only bit, or else manyBits and all eight bytes.
type chunk []word

const manyBits = blockLength

// A chunk is closed at either limit, since each change copies it whole.
const (
	chunkWords = 16
	chunkBytes = 64
)

// chunkMemory has room for a word too many.
type chunkMemory [chunkWords + 1]word

func (m *chunkMemory) decode(v *kernel.View, value []byte) chunk {
	c, r, block := m[:0], varint.NewReader(value), uint64(0)
	for r.More() && len(c) < chunkWords {
		block += r.Number()
		w := word{block: block}
		if only := r.Number(); only < manyBits {
			w.bits = 1 << only
		} else if all := r.Take(8); all != nil {
			w.bits = binary.BigEndian.Uint64(all)
		}
		c = append(c, w)
	}
	if r.End() != nil {
		v.Damaged("the postings of a type or a tag are malformed")
		return nil
	}
	return c
}

func (c chunk) encode(value []byte) []byte {
	block := uint64(0)
	for _, w := range c {
		if bits.OnesCount64(w.bits) == 1 {
			value = varint.Append(value, w.block-block, uint64(bits.TrailingZeros64(w.bits)))
		} else {
			value = binary.BigEndian.AppendUint64(varint.Append(value, w.block-block, manyBits), w.bits)
		}
		block = w.block
	}
	return value
}

// before counts the words of earlier blocks.
func (c chunk) before(block uint64) int {
	i := len(c)
	for i > 0 && c[i-1].block >= block {
		i--
	}
	return i
}

// with sets some bits of a block, and clears others.
func (c chunk) with(block, set, cleared uint64) chunk {
	i := c.before(block)
	if i == len(c) || c[i].block != block {
		c = slices.Insert(c, i, word{block: block})
	}
	if c[i].bits = c[i].bits&^cleared | set; c[i].bits == 0 {
		return slices.Delete(c, i, i+1)
	}
	return c
}
