package feeds

import (
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// partition is one of a feed's. Its number is 0 until it exists.
type partition struct {
	name   string
	number uint64
}

// partitionsOf returns the partitions that a feed names, or else all, in the order of their names.
func partitionsOf(v *kernel.View, f *feed) (partitions []partition) {
	for _, name := range f.Partitions {
		partitions = append(partitions, partition{name, v.PartitionNamed(name).Id})
	}
	if partitions == nil {
		var stored statepb.Partition
		v.Scan(kernel.PartitionName{Tenant: v.Tenant, Database: v.Database}.Key(), func(name, value []byte) bool {
			v.Decode(value, &stored)
			partitions = append(partitions, partition{string(name), stored.Id})
			return true
		})
	}
	v.Visit(len(partitions))
	return partitions
}

// A pair is one source of a feed in one partition.
type pair struct {
	source int
	partition
	offset *statepb.Offset // Valid during a visit.
	// pending says that the partition is newer than the last refresh.
	pending bool
}

// eachPair visits the pairs of a source in some of its feed's partitions.
func eachPair(v *kernel.View, f *feed, source int, partitions []partition, visit func(pair)) {
	v.Visit(len(partitions))
	cursor := &statepb.FeedCursor{Offset: new(statepb.Offset)}
	// visitUpTo visits the partitions up to the one of a stored cursor, or else all that are left.
	visitUpTo := func(name, stored []byte) bool {
		for len(partitions) > 0 && (name == nil || partitions[0].name <= string(name)) {
			p := pair{source: source, partition: partitions[0], offset: cursor.Offset}
			p.offset.Reset()
			hasCursor := p.name == string(name) && v.Decode(stored, cursor)
			p.pending = len(f.Partitions) == 0 && p.number > f.LastPartition && f.Sparse
			if partitions = partitions[1:]; hasCursor || f.Sparse {
				visit(p)
			}
		}
		return true
	}
	v.Scan(f.cursorsKey(source), visitUpTo)
	visitUpTo(nil, nil)
}

// eachCoveredPair visits the pairs of the sources that a feed may read.
func eachCoveredPair(v *kernel.View, f *feed, partitions []partition, visit func(pair)) {
	for i, covered := range f.Covered {
		if covered {
			eachPair(v, f, i, partitions, visit)
		}
	}
}

// statsReader reads the counters of many pairs, by their numbers, without loading more.
type statsReader struct {
	view    *kernel.View
	sources []uint64
	key     kernel.Key
	stats   statepb.Stats
}

func newStatsReader(v *kernel.View, f *feed) *statsReader {
	r := &statsReader{view: v, key: kernel.NewKey(kernel.StatsTable)}
	for _, s := range f.Sources {
		r.sources = append(r.sources, v.Source(s.Set, s.Topic).Id)
	}
	return r
}

// of returns counters that are valid until the next call.
func (r *statsReader) of(p pair) *statepb.Stats {
	if r.stats.Reset(); p.number != 0 && r.sources[p.source] != 0 {
		r.view.Decode(r.view.Get(r.key[:1].Number(p.number).Number(r.sources[p.source])), &r.stats)
	}
	return &r.stats
}

// unread counts the retained events after a pair's offset.
func (r *statsReader) unread(p pair) uint64 {
	if p.pending && p.offset.Position == 0 {
		return r.of(p).Count
	}
	return r.of(p).Events - p.offset.Position - p.offset.Gaps
}

func saveCursor(tx *kernel.Txn, f *feed, p pair) {
	tx.Save(f.cursorsKey(p.source).Last(p.name), &statepb.FeedCursor{Partition: p.number, Offset: p.offset})
}
