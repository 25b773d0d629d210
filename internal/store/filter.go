package store

import "math/bits"

// spread is an odd constant whose product with a hash depends on all of the hash's lower bits.
const spread = 0x9E3779B97F4A7C15

// filter is a Bloom filter that keeps all bits of a hash in one word, so that a probe costs one
// cache miss. At sixteen bits an ID, about one probe in 250 is a false hit.
type filter []uint64

func newFilter(ids int) filter { return make(filter, ids/4+1) }

// word picks by the bits after the shard's, so sorted IDs fill a filter from front to back.
func (f filter) word(hash uint64) *uint64 {
	i, _ := bits.Mul64(hash<<8, uint64(len(f)))
	return &f[i]
}

func filterBits(hash uint64) uint64 {
	h := hash * spread
	return 1<<(h>>58) | 1<<(h>>52&63) | 1<<(h>>46&63) | 1<<(h>>40&63) | 1<<(h>>34&63) | 1<<(h>>28&63)
}
