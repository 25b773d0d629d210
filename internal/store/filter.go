package store

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Each run has a Bloom filter of sixteen bits an ID. All bits of a hash are in one block, so that a
// probe costs one cache miss. Filters are kept in memory as far as Options.FilterBytes goes.
const (
	blockBytes  = 32
	idsPerBlock = 16
	// spread is an odd constant whose product with a hash depends on all of the hash's lower bits.
	spread = 0x9E3779B97F4A7C15
)

type block struct{ a, b, c, d uint64 }

// patternOf returns the bits that a hash sets in its block.
func patternOf(hash uint64) block {
	two := func(h uint64) uint64 { return 1<<(h&63) | 1<<(h>>6&63) }
	h := hash * spread
	return block{two(h >> 52), two(h >> 40), two(h >> 28), two(h >> 16)}
}

func (f *block) add(p block) { *f = block{f.a | p.a, f.b | p.b, f.c | p.c, f.d | p.d} }

func (f *block) mayHold(p block) bool { return p.a&^f.a|p.b&^f.b|p.c&^f.c|p.d&^f.d == 0 }

func appendBlocks(dst []byte, blocks []block) []byte {
	le := binary.LittleEndian
	for _, f := range blocks {
		dst = le.AppendUint64(le.AppendUint64(le.AppendUint64(le.AppendUint64(dst, f.a), f.b), f.c), f.d)
	}
	return dst
}

// blockAt returns a block of a stored piece of a filter. Past its end, they are empty.
func blockAt(piece []byte, i uint64) block {
	if uint64(len(piece))/blockBytes <= i {
		return block{}
	}
	b, le := piece[i*blockBytes:], binary.LittleEndian
	return block{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])}
}

// mayHoldStored probes a filter that is not in memory.
func (r *reader) mayHoldStored(run *run, hash uint64) (bool, error) {
	place := run.place(hash)
	r.probe = run.key(r.probe[:0], spaceFilter, place/partBlocks)
	piece, err := r.table.Get(&r.disk.tree, r.probe)
	f := blockAt(piece, place%partBlocks)
	return f.mayHold(patternOf(hash)), err
}

// smallestRuns returns the runs of which the filters fit in some memory, and the others.
func (m *manifest) smallestRuns(bytes int64, among func(*run) bool) (fit, rest []*run) {
	var all []*run
	for shard, runs := range &m.runs {
		m.runs[shard] = slices.Clone(runs) // Earlier checkpoints keep theirs.
		for i := range runs {
			if among(&runs[i]) {
				all = append(all, &m.runs[shard][i])
			}
		}
	}
	slices.SortFunc(all, func(a, b *run) int { return cmp.Compare(a.blocks, b.blocks) })
	for i, r := range all {
		if bytes -= int64(r.blocks) * blockBytes; bytes < 0 {
			return all[:i], all[i:]
		}
	}
	return all, nil
}

// limitFilters drops the largest filters from memory, since a probe of any saves as much.
func (m *manifest) limitFilters(bytes int64) {
	_, rest := m.smallestRuns(bytes, func(r *run) bool { return r.filter != nil })
	for _, r := range rest {
		r.filter = nil
	}
}

func (m *manifest) filterBytes() (bytes int64) {
	for _, runs := range &m.runs {
		for _, r := range runs {
			bytes += int64(len(r.filter)) * blockBytes
		}
	}
	return bytes
}

func (c *checkpoint) loadFilters(bytes int64) error {
	fit, _ := c.smallestRuns(bytes, func(*run) bool { return true })
	slices.SortFunc(fit, func(a, b *run) int { return cmp.Compare(a.serial, b.serial) }) // As they lie on the disk.
	for _, r := range fit {
		r.filter = make([]block, r.blocks)
		for parts := c.parts(r, spaceFilter); ; {
			part, piece, err := parts.next()
			if err != nil {
				return err
			} else if piece == nil {
				break
			}
			for i := part * partBlocks; i < min(r.blocks, (part+1)*partBlocks); i++ {
				r.filter[i] = blockAt(piece, i%partBlocks)
			}
		}
	}
	return nil
}
