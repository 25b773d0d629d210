package feeds

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/streams"
)

func coverNewFeed(tx *kernel.Txn, f *feed) (*commands.FeedCoverage, error) {
	v := &tx.View
	partitions := partitionsOf(v, f)
	if !fits(f, partitions) {
		return nil, tooWide()
	}
	f.Sparse, f.LastPartition = true, lastNumber(partitions)
	var moved []pair
	stats := newStatsReader(v, f)
	for i := range f.Sources {
		f.Covered[i] = true
		eachPair(v, f, i, partitions, func(p pair) {
			if s := stats.of(p); s.Events > s.Count || s.Events > 0 && f.FromNow {
				p.offset = streams.StartOf(v, subscriptionOf(v, f, i, p.name), f.FromNow)
				moved = append(moved, p)
			}
		})
	}
	for _, p := range moved {
		saveCursor(tx, f, p)
	}
	return changeCoverage(tx, f), nil
}

func refreshFeed(tx *kernel.Txn, m *commands.RefreshFeedRequest) (*commands.FeedCoverage, error) {
	v := &tx.View
	f, err := named(v, "", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	allowed, lost := make([]bool, len(f.Sources)), false
	for i, s := range f.Sources {
		allowed[i] = tx.AllowsAcross(f.Partitions, tx.Source(s.Set, s.Topic).Definition, kernel.MayRead)
		lost = lost || f.Covered[i] && !allowed[i]
	}
	// INVARIANT(no-refresh-under-an-offer): Coverage does not change while a page of it can be acknowledged.
	if f.Offered && (!lost || !tx.Follows(rule.SparseFeeds)) {
		return nil, commands.Conflict.Errorf("feed %q has an open offer; acknowledge it, then refresh", f.name)
	}
	if !tx.Follows(rule.SparseFeeds) {
		return coverEveryPair(tx, f, false)
	}
	makeSparse(tx, f)
	changed, err := setCoverage(tx, f, allowed, m.AllowGaps)
	if err != nil {
		return nil, err
	} else if !changed {
		tx.NoReceipt = true
		return coverageReply(v, f), nil
	}
	tx.Writes.Delete(f.offerKey())
	f.Offered = false
	return changeCoverage(tx, f), requireCovered(v, f)
}

// setCoverage has a feed cover these sources in today's partitions, and reports whether that is a change.
func setCoverage(tx *kernel.Txn, f *feed, sources []bool, allowGaps bool) (changed bool, err error) {
	v := &tx.View
	partitions := partitionsOf(v, f)
	last := lastNumber(partitions)
	if !fits(f, partitions) {
		if last = f.LastPartition; slices.Equal(sources, f.Covered) { // A lost grant must not wedge it.
			return false, tooWide()
		}
	}
	var moved []pair
	stats := newStatsReader(v, f)
	for i := range f.Sources {
		if !sources[i] || f.Covered[i] && last == f.LastPartition {
			continue
		}
		eachPair(v, f, i, partitions, func(p pair) {
			joins := p.pending && p.number <= last || !p.pending && !f.Covered[i]
			if !joins || stats.of(p).PurgedSequence <= p.offset.Sequence {
				return
			}
			s := subscriptionOf(v, f, i, p.name)
			offset := streams.OffsetAfter(v, s, p.offset.Sequence)
			// INVARIANT(no-silent-gap-in-feed): A feed skips no event that was purged while it was not pinned, unless told to.
			if !allowGaps && (p.offset.Gaps == 0 || s.Unread(offset) != s.Unread(p.offset)) {
				err = commands.HistoryUnavailable.Errorf("%s %q in partition %q has purged events that feed %q has not seen; refresh with allow_gaps to go on without them",
					s.Resource.Kind, s.Resource.Name, p.name, f.name)
			}
			p.offset = offset
			moved = append(moved, p)
		})
	}
	for _, p := range moved {
		saveCursor(tx, f, p)
	}
	changed = !slices.Equal(sources, f.Covered) || len(f.Partitions) == 0 && last != f.LastPartition
	f.Covered, f.LastPartition = sources, last
	return changed, err
}

func lastNumber(partitions []partition) (last uint64) {
	for _, p := range partitions {
		last = max(last, p.number)
	}
	return last
}

// fits reports whether a feed may cover these partitions. Its whole coverage is listed in one reply.
func fits(f *feed, partitions []partition) bool {
	const entryBytes = 100
	size := 0
	for _, s := range f.Sources {
		size += len(partitions) * (entryBytes + 2*len(s.Set+s.Topic))
	}
	for _, p := range partitions {
		size += len(f.Sources) * 2 * len(p.name)
	}
	return len(partitions)*len(f.Sources) <= commands.MaxCoverage && size <= kernel.MaxItemBytes
}

func tooWide() error {
	return commands.BudgetExceeded.Errorf("a feed may cover %d pairs of a source and a partition, whose names must fit in one reply; spread them over several feeds", commands.MaxCoverage)
}

// changeCoverage saves a feed whose coverage is new, which ends its tails.
func changeCoverage(tx *kernel.Txn, f *feed) *commands.FeedCoverage {
	if f.Sparse {
		writePins(tx, f)
	}
	f.Refreshed = f.Revision + 1
	change(tx, f)
	return coverageReply(&tx.View, f)
}

func coverageReply(v *kernel.View, f *feed) *commands.FeedCoverage {
	reply := &commands.FeedCoverage{Revision: f.Revision}
	eachCoveredPair(v, f, partitionsOf(v, f), func(p pair) {
		if !p.pending {
			reply.Coverage = append(reply.Coverage, p.show(f))
		}
	})
	return reply
}

func (p pair) show(f *feed) *commands.Coverage {
	return &commands.Coverage{Partition: p.name, Source: f.Sources[p.source], Checkpoint: p.offset.Sequence}
}
