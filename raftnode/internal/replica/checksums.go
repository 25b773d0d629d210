package replica

import (
	"encoding/binary"
	"math/bits"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/varint"
)

// keptChecksums covers more than ten seconds of the busiest log.
const keptChecksums = 1 << 17

// checksum sums up what an entry decided. Members of different releases compare it.
func checksum(tx *store.Txn, outcomes [][]byte) uint64 {
	// INVARIANT(checksum-covers-the-decision): It changes with what was written, and with what was answered.
	sum := tx.Checksum()
	for _, outcome := range outcomes {
		sum = bits.RotateLeft64(sum, 7) + xxhash.Sum64(outcome)
	}
	return sum
}

// Checksums are those of consecutive entries.
type Checksums struct {
	First uint64
	Sums  []uint64
}

// End is the index after the last.
func (c Checksums) End() uint64 { return c.First + uint64(len(c.Sums)) }

// Append appends their encoding.
func (c Checksums) Append(dst []byte) []byte {
	dst = varint.Append(dst, c.First)
	for _, sum := range c.Sums {
		dst = binary.LittleEndian.AppendUint64(dst, sum)
	}
	return dst
}

// ParseChecksums reads what Append wrote.
func ParseChecksums(encoded []byte) (Checksums, error) {
	r := varint.NewReader(encoded)
	c := Checksums{First: r.Number()}
	for len(r.Rest()) >= 8 {
		c.Sums = append(c.Sums, binary.LittleEndian.Uint64(r.Take(8)))
	}
	return c, r.End()
}

// ChecksumRing has the checksums of the last entries that a replica has applied itself.
type ChecksumRing struct {
	mu         sync.Mutex
	first, end uint64
	sums       [keptChecksums]uint64
}

// restart forgets all, as the state is now that after the given entry.
func (r *ChecksumRing) restart(applied uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.first, r.end = applied+1, applied+1
}

// add counts the entries since the last one, which Raft kept to itself, as 0.
func (r *ChecksumRing) add(index, sum uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; r.end <= index; r.end++ {
		if r.sums[r.end%keptChecksums] = 0; r.end == index {
			r.sums[index%keptChecksums] = sum
		}
	}
	r.first = max(r.first, r.end-min(r.end, keptChecksums))
}

// Between returns those that it has from one index up to, but without, another. If it has none of
// them, their End still says whether they are yet to come.
func (r *ChecksumRing) Between(from, end uint64) Checksums {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := Checksums{First: min(max(from, r.first), r.end)}
	for index := c.First; index < min(end, r.end); index++ {
		c.Sums = append(c.Sums, r.sums[index%keptChecksums])
	}
	return c
}
