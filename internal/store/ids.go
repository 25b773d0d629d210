package store

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"sort"

	"github.com/keyload/keyload/internal/store/internal/tree"
)

// IDs are split into shards by the top byte of their hash, and each shard is a few sorted runs. A run
// is cut into parts by the hash alone, so a lookup needs no index to know which part to read.
const (
	shards     = 256
	partBlocks = tree.InlineBytes / blockBytes // Of its filter, for about 512 IDs.
	hashBytes  = 7
)

type id struct{ hash, record uint64 }

func (a id) less(b id) bool { return a.hash < b.hash || a.hash == b.hash && a.record < b.record }

func compareIDs(a, b id) int {
	if a.hash != b.hash {
		return cmp.Compare(a.hash, b.hash)
	}
	return cmp.Compare(a.record, b.record)
}

func shardOf(hash uint64) uint64 { return hash >> 56 }

// run is a sorted set of IDs that never changes. The tree has its parts, and their pieces of its filter.
type run struct {
	filter                []block // nil unless it is in memory.
	serial, count, blocks uint64
}

// place returns the block of a hash. It goes by the bits after the shard's, so sorted IDs fill a filter from front to back.
func (r *run) place(hash uint64) uint64 {
	block, _ := bits.Mul64(hash<<8, r.blocks)
	return block
}

func (r *run) key(dst []byte, space byte, part uint64) []byte {
	return binary.BigEndian.AppendUint32(numberedKey(dst, space, r.serial), uint32(part))
}

// part is the width of its record numbers, and then each ID: its hash without the shard, and its number.
type part []byte

func appendPart(dst []byte, ids []id) []byte {
	var highest uint64
	for _, x := range ids {
		highest |= x.record
	}
	width := (bits.Len64(highest) + 7) / 8
	dst = append(dst, byte(width))
	for _, x := range ids {
		dst = binary.BigEndian.AppendUint64(dst, x.hash<<8)
		dst = binary.BigEndian.AppendUint64(dst[:len(dst)-1], x.record<<(64-8*width))
		dst = dst[:len(dst)-8+width]
	}
	return dst
}

func (p part) len() int {
	if len(p) == 0 || p[0] == 0 || p[0] > 8 {
		return 0
	}
	return (len(p) - 1) / (hashBytes + int(p[0]))
}

func (p part) at(shard uint64, i int) id {
	size := hashBytes + int(p[0])
	b := p[1+i*size:][:size]
	return id{shard<<56 | binary.BigEndian.Uint64(b)>>8, binary.BigEndian.Uint64(b[size-8:]) & (1<<(8*p[0]) - 1)}
}

// findStored appends the records filed under a hash to dst.
func (r *reader) findStored(dst []uint64, hash uint64) ([]uint64, error) {
	shard, pattern := shardOf(hash), patternOf(hash)
	runs := r.disk.runs[shard]
	for i := range runs {
		run := &runs[i]
		if run.filter == nil {
			if may, err := r.mayHoldStored(run, hash); err != nil {
				return nil, err
			} else if !may {
				continue
			}
		} else if !run.filter[run.place(hash)].mayHold(pattern) {
			continue
		}
		r.probe = run.key(r.probe[:0], spaceRun, run.place(hash)/partBlocks)
		value, err := r.table.Get(&r.disk.tree, r.probe)
		if err != nil {
			return nil, err
		}
		p := part(value)
		// INVARIANT(colliding-ids-are-kept): Every record under a hash is found.
		for i := sort.Search(p.len(), func(i int) bool { return p.at(shard, i).hash >= hash }); i < p.len() && p.at(shard, i).hash == hash; i++ {
			dst = append(dst, p.at(shard, i).record)
		}
	}
	return dst, nil
}

// partIterator walks the parts of a run, or the pieces of its filter.
type partIterator struct {
	cursor  tree.Cursor
	first   []byte
	started bool
	spare   []byte
}

func (c *checkpoint) parts(r *run, space byte) partIterator {
	return partIterator{cursor: c.tree.Cursor(), first: r.key(nil, space, 0)}
}

// next returns nil after the last. A value is valid until the next call.
func (it *partIterator) next() (part uint64, value []byte, err error) {
	if it.started {
		err = it.cursor.Next(false)
	} else {
		it.started, err = true, it.cursor.Seek(it.first, false)
	}
	key := it.cursor.Key()
	if len(key) != len(it.first) || string(key[:9]) != string(it.first[:9]) {
		return 0, nil, err
	}
	value, err = it.cursor.Value(&it.spare)
	return uint64(binary.BigEndian.Uint32(key[9:])), value, err
}
