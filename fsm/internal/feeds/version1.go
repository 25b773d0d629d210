package feeds

import (
	"bytes"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// coverEveryPair is how version 1 opens and refreshes a feed: with a cursor and a pin for each pair of
// a source and a partition.
func coverEveryPair(tx *kernel.Txn, f *feed, fromNow bool) (*commands.FeedCoverage, error) {
	partitions := partitionsOf(&tx.View, f)
	if !fits(f, partitions) {
		return nil, tooWide()
	}
	f.Pins = 0
	for i, s := range f.Sources {
		wasCovered := f.Covered[i]
		if f.Covered[i] = tx.Allows(tx.Source(s.Set, s.Topic), kernel.MayRead); !f.Covered[i] {
			unpinPairs(tx, f, i)
			continue
		}
		f.Pins += uint64(len(partitions))
		for _, partition := range partitions {
			k := f.cursorsKey(i).Last(partition.name)
			var cursor statepb.FeedCursor
			// INVARIANT(refresh-keeps-checkpoints): A refresh offers nothing again that was acknowledged.
			known := tx.Load(k, &cursor)
			if known && wasCovered {
				continue
			}
			t := subscriptionOf(&tx.View, f, i, partition.name)
			if cursor.Partition = t.Resource.Partition.Id; known {
				cursor.Offset = streams.OffsetAfter(&tx.View, t, cursor.Offset.Sequence)
			} else {
				cursor.Offset = streams.StartOf(&tx.View, t, fromNow)
			}
			tx.Save(k, &cursor)
			tx.Writes.Put(streams.PinKey(t.Resource, "", f.principal, f.name), k)
		}
	}
	return changeCoverage(tx, f), requireCovered(&tx.View, f)
}

// unpinPairs removes the pins that version 1 gave one source, and returns the last number of their partitions.
func unpinPairs(tx *kernel.Txn, f *feed, source int) (last uint64) {
	var partitions []partition
	eachPair(&tx.View, f, source, partitionsOf(&tx.View, f), func(p pair) { partitions = append(partitions, p.partition) })
	s := tx.Source(f.Sources[source].Set, f.Sources[source].Topic)
	for _, p := range partitions {
		tx.Writes.Delete(streams.Pin{Tenant: tx.Tenant, Database: tx.Database, Kind: s.Kind, Source: s.Name, Partition: p.name, Principal: f.principal, Reader: f.name}.Key())
	}
	return lastNumber(partitions)
}

// makeSparse converts a feed of version 1. It keeps its revision, its cursors and its offer.
func makeSparse(tx *kernel.Txn, f *feed) {
	if f.Sparse {
		return
	}
	for i := range f.Sources {
		f.LastPartition = max(f.LastPartition, unpinPairs(tx, f, i))
	}
	f.Sparse = true
	writePins(tx, f)
	tx.Save(feedKey(&tx.View, f), &f.Feed)
}

// newUpgradePlanner names the feeds of version 1, one at a time.
func newUpgradePlanner() func(*kernel.View) []*statepb.FeedName {
	var from kernel.Key
	return func(v *kernel.View) (due []*statepb.FeedName) {
		if !v.Follows(rule.SparseFeeds) {
			return nil
		}
		next := kernel.Key{0xff} // After every name.
		v.ScanFrom(kernel.Key{feedTable}, from, func(rest, value []byte) bool {
			var f statepb.Feed
			if v.Decode(value, &f) && !f.Sparse {
				names := strings.Split(string(rest), "\x00")
				next, due = bytes.Clone(rest), []*statepb.FeedName{{Tenant: names[0], Database: names[1], Principal: names[2], Feed: names[3]}}
			}
			return due == nil
		})
		if v.Err == nil {
			from = next
		}
		return due
	}
}

func upgradeFeed(tx *kernel.Txn, m *statepb.FeedName) {
	tx.Tenant, tx.Database = m.Tenant, m.Database
	if f := find(&tx.View, m.Principal, m.Feed); f != nil {
		makeSparse(tx, f)
	}
}
