package store

import "math/bits"

// spread is an odd constant whose product with a hash depends on all of the hash's lower bits.
const spread = 0x9E3779B97F4A7C15

// filter is a Bloom filter that keeps all bits of a hash in two adjacent words, so that a probe
// costs one cache miss. It takes sixteen bits an ID.
type filter []uint64

// pattern is the bits that a hash sets in its two words.
type pattern struct{ first, second uint64 }

func newFilter(ids int) filter { return make(filter, 2*(ids/8+1)) }

func patternOf(hash uint64) pattern {
	four := func(h uint64) uint64 { return 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63) }
	return pattern{four(hash * spread >> 40), four(hash * spread >> 16)}
}

// place goes by the bits after the shard's, so sorted IDs fill a filter from front to back.
func (f filter) place(hash uint64) uint64 {
	pair, _ := bits.Mul64(hash<<8, uint64(len(f)/2))
	return 2 * pair
}

func (f filter) add(hash uint64) {
	i, p := f.place(hash), patternOf(hash)
	f[i] |= p.first
	f[i+1] |= p.second
}

func (f filter) mayHold(hash uint64, p pattern) bool {
	i := f.place(hash)
	return p.first&^f[i]|p.second&^f[i+1] == 0
}
