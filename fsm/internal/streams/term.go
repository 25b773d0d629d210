package streams

import (
	"encoding/binary"
	"math"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// A term's newest chunk is open. It is stored apart from the closed ones, so that most appends and checks take one
// lookup. A term that has any chunk has an open one. A closed one has no block above that in its key, and no
// later one has a block up to it.
var (
	openChunkTable = kernel.Tables.Claim('L') // partition number, resource number, kind of term, term
	postingTable   = kernel.Tables.Claim('T') // the same, and a block
)

// open stands for the block in the key of the open chunk.
const open = math.MaxUint64

type termKind byte

const (
	typeTerm termKind = 'y'
	tagTerm  termKind = 'g'
)

// A term is a type or a tag within a source, with memory for one of its chunks.
type term struct {
	key       kernel.Key // Of the open chunk.
	words     chunkMemory
	keyMemory [64]byte
}

func (t *term) name(partition, source uint64, kind termKind, name string) {
	t.key = append(append(kernel.Key(t.keyMemory[:0]), openChunkTable).Number(partition).Number(source), byte(kind)).Name(name)
}

func (t *term) closedPrefix() kernel.Key { return append(kernel.NewKey(postingTable), t.key[1:]...) }

func blockKey(prefix kernel.Key, block uint64) kernel.Key {
	return binary.BigEndian.AppendUint64(prefix, block)
}

func (t *term) keyAt(bound uint64) kernel.Key {
	if bound == open {
		return t.key
	}
	return blockKey(t.closedPrefix(), bound)
}

// chunkAt returns the chunk in which a block belongs, and the block in its key.
func (t *term) chunkAt(v *kernel.View, block uint64) (c chunk, bound uint64) {
	if c = t.words.decode(v, v.Get(t.key)); len(c) == 0 || c[0].block <= block {
		return c, open
	}
	if closed, bound := t.firstClosed(v, kernel.Span{From: blockKey(nil, block)}); closed != nil {
		return closed, bound
	}
	return c, open
}

// chunkBefore returns the last closed chunk whose key has an earlier block, or nil.
func (t *term) chunkBefore(v *kernel.View, block uint64) (c chunk, bound uint64) {
	return t.firstClosed(v, kernel.Span{To: blockKey(nil, block), Backward: true})
}

func (t *term) firstClosed(v *kernel.View, keys kernel.Span) (c chunk, bound uint64) {
	keys.Prefix = t.closedPrefix()
	v.ScanSpan(keys, func(block, value []byte) bool {
		c, bound = t.words.decode(v, value), binary.BigEndian.Uint64(block)
		return false
	})
	return c, bound
}

// change sets some bits of a block, and clears others.
func (t *term) change(tx *kernel.Txn, block, set, cleared uint64) {
	c, bound := t.chunkAt(&tx.View, block)
	if c = c.with(block, set, cleared); len(c) == 0 {
		t.drop(tx, bound)
		return
	}
	memory := make([]byte, 0, 3*chunkBytes)
	value := c.encode(memory)
	if last := len(c) - 1; last == chunkWords || len(value) > chunkBytes {
		tx.Writes.Put(t.keyAt(c[last-1].block), c[:last].encode(memory))
		value = c[last:].encode(memory)
	}
	tx.Writes.Put(t.keyAt(bound), value)
}

func (t *term) drop(tx *kernel.Txn, bound uint64) {
	if bound == open {
		// INVARIANT(a-term-keeps-an-open-chunk): Removing a term's newest events hides none of its older ones.
		if c, closed := t.chunkBefore(&tx.View, open); c != nil {
			tx.Writes.Put(t.key, c.encode(nil))
			bound = closed
		}
	}
	tx.Writes.Delete(t.keyAt(bound))
}
