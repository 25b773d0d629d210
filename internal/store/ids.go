package store

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// IDs are split into shards by the top byte of their hash. Each checkpoint adds one sorted run
// to a shard, merged with its newest runs, so no merge handles more than a shard.
const (
	shards        = 256
	idBytes       = 12  // Seven bytes of hash and five of record number.
	segmentLength = 678 // Two segments fill four pages.

	mergeRatio = 3  // A run is merged once those after it are this many times its size.
	cheapMerge = 16 // Up to this many times a shard's new IDs, a merge is never put off.
	mergeQuota = 6  // Larger merges share this many times all new IDs, per checkpoint.
)

type id struct{ hash, record uint64 }

func compareIDs(a, b id) int {
	if a.hash != b.hash {
		return cmp.Compare(a.hash, b.hash)
	}
	return cmp.Compare(a.record, b.record)
}

func shardOf(hash uint64) uint64 { return hash >> 56 }

// segment is a stretch of a run, as stored.
type segment []byte

func (s segment) len() int { return len(s) / idBytes }

func (s segment) at(shard uint64, i int) id {
	b := s[i*idBytes:]
	return id{shard<<56 | binary.BigEndian.Uint64(b)>>8, binary.BigEndian.Uint64(b[4:]) & MaxRecords}
}

func (s segment) append(x id) segment {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(s, x.hash<<8|x.record>>32), uint32(x.record))
}

// run is an immutable sorted set of IDs. Its part 0 is the summary, and segments follow from 1.
type run struct {
	loaded atomic.Bool // The summary is read on first use, and then stays in memory.
	filter filter
	fences []uint64 // The last hash of each segment.

	serial, count uint64
	loading       sync.Mutex
}

func (r *run) segments() int { return int((r.count + segmentLength - 1) / segmentLength) }

func (r *run) key(part int) []byte {
	return binary.BigEndian.AppendUint32(numberedKey(make([]byte, 0, 13), spaceRun, r.serial), uint32(part))
}

func (r *run) load(c *cursor) error {
	r.loading.Lock()
	defer r.loading.Unlock()
	if r.loaded.Load() {
		return nil
	}
	summary, err := c.sealed(r.key(0))
	if err != nil {
		return err
	}
	words := make([]uint64, len(summary)/8)
	if len(words) < r.segments()+2 {
		return corrupt("malformed filter")
	}
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(summary[8*i:])
	}
	r.fences, r.filter = words[:r.segments()], words[r.segments():]
	r.loaded.Store(true)
	return nil
}

// find appends the records filed under a hash to dst.
func (c *cursor) find(dst []uint64, hash uint64) ([]uint64, error) {
	shard, pattern := shardOf(hash), patternOf(hash)
	for _, r := range c.runs[shard] {
		if !r.loaded.Load() {
			if err := r.load(c); err != nil {
				return nil, err
			}
		}
		if !r.filter.mayHold(hash, pattern) {
			continue
		}
		// INVARIANT(colliding-ids-are-kept): Every record under a hash is found, across segments too.
		for part, _ := slices.BinarySearch(r.fences, hash); part < len(r.fences); part++ {
			payload, err := c.sealed(r.key(part + 1))
			if err != nil {
				return nil, err
			}
			s := segment(payload)
			i := sort.Search(s.len(), func(i int) bool { return s.at(shard, i).hash >= hash })
			for ; i < s.len() && s.at(shard, i).hash == hash; i++ {
				dst = append(dst, s.at(shard, i).record)
			}
			if i < s.len() {
				break
			}
		}
	}
	return dst, nil
}

// byShard sorts IDs of overlays into their shards.
func byShard(filed ...[]filing) *[shards][]id {
	var sizes [shards]int
	for _, filings := range filed {
		for _, f := range filings {
			sizes[shardOf(f.hash)]++
		}
	}
	sharded := new([shards][]id)
	for shard, size := range &sizes {
		sharded[shard] = make([]id, 0, size)
	}
	for _, filings := range filed {
		for _, f := range filings {
			sharded[shardOf(f.hash)] = append(sharded[shardOf(f.hash)], f.id)
		}
	}
	for shard, ids := range sharded {
		slices.SortFunc(ids, compareIDs)
		sharded[shard] = slices.Compact(ids)
	}
	return sharded
}

// merger unites the IDs of one shard after another, in the same two buffers.
type merger struct{ done, spare []id }

// merge returns the union of sorted IDs and runs. It is valid until the next call.
func (m *merger) merge(c *cursor, shard uint64, ids []id, runs []*run) ([]id, error) {
	for _, r := range slices.Backward(runs) {
		out := slices.Grow(m.spare[:0], len(ids)+int(r.count))
		for part := range r.segments() {
			payload, err := c.sealed(r.key(part + 1))
			if err != nil {
				return nil, err
			}
			if part == 0 && r.segments() > 2 { // A run's segments are mostly side by side.
				fetch(payload, int(r.count)*idBytes)
			}
			for s, i := segment(payload), 0; i < s.len(); i++ {
				x := s.at(shard, i)
				for ; len(ids) > 0 && (ids[0].hash < x.hash || ids[0].hash == x.hash && ids[0].record <= x.record); ids = ids[1:] {
					if ids[0] != x {
						out = append(out, ids[0])
					}
				}
				out = append(out, x)
			}
		}
		ids = append(out, ids...)
		m.done, m.spare = ids, m.done
	}
	return ids, nil
}

// dueForMerge says from which of a shard's runs on they should join its new IDs.
func dueForMerge(runs []*run, fresh uint64, largeAllowed bool) int {
	from, newer := len(runs), fresh
	for i, r := range slices.Backward(runs) {
		if !largeAllowed && newer+r.count > cheapMerge*max(fresh, segmentLength) {
			break
		}
		if r.count*mergeRatio <= newer || r.count < segmentLength/4 {
			from = i
		}
		newer += r.count
	}
	return from
}

func (u *update) writeRuns(filings []filing) error {
	var m merger
	quota := mergeQuota * len(filings)
	for shard, fresh := range byShard(filings) {
		if len(fresh) == 0 {
			continue
		}
		runs := u.root.runs[shard]
		from := dueForMerge(runs, uint64(len(fresh)), quota > 0)
		ids, err := m.merge(u.old, uint64(shard), fresh, runs[from:])
		if err != nil {
			return err
		}
		if len(ids) > cheapMerge*max(len(fresh), segmentLength) {
			quota -= len(ids)
		}
		for _, r := range runs[from:] {
			for part := range r.segments() + 1 {
				if err := u.remove(r.key(part)); err != nil {
					return err
				}
			}
		}
		r, err := u.putRun(ids)
		if err != nil {
			return err
		}
		u.root.runs[shard] = append(runs[:from:from], r)
	}
	return nil
}

func (u *update) putRun(ids []id) (*run, error) {
	r := &run{serial: u.nextSerial(), count: uint64(len(ids)), filter: newFilter(len(ids))}
	for stretch := range slices.Chunk(ids, segmentLength) {
		s := make(segment, 0, len(stretch)*idBytes+checksumBytes)
		for _, x := range stretch {
			s = s.append(x)
			r.filter.add(x.hash)
		}
		r.fences = append(r.fences, stretch[len(stretch)-1].hash)
		if err := u.put(r.key(len(r.fences)), s); err != nil {
			return nil, err
		}
	}
	r.loaded.Store(true)
	summary := make([]byte, 0, 8*(len(r.fences)+len(r.filter))+checksumBytes)
	for _, words := range [][]uint64{r.fences, r.filter} {
		for _, word := range words {
			summary = binary.LittleEndian.AppendUint64(summary, word)
		}
	}
	return r, u.put(r.key(0), summary)
}
