// Package feeds merges sets and topics across partitions into commit order, for one durable reader.
package feeds

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
	"github.com/keyload/keyload/internal/watch"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Operations: []kernel.Operation{
	kernel.OnWrite(commands.OpOpenEventFeed, openFeed),
	kernel.OnDispatch(commands.OpOfferEventFeed, offerFeed, nil, loadOffer),
	kernel.OnWrite(commands.OpAckEventFeed, ackFeed),
	kernel.OnWrite(commands.OpRefreshEventFeed, refreshFeed),
	kernel.OnWrite(commands.OpReleaseEventFeed, releaseFeed),
	kernel.OnRead(commands.OpGetEventFeed, getFeed),
	kernel.OnRead(commands.OpListEventFeeds, listFeeds),
	kernel.OnOpen(commands.OpTailEventFeed, tailFeed),
}}

// Feeds go by names, because they may be older than their partitions and sources.
var (
	feedTable      = kernel.Tables.Claim('F') // tenant, database, principal, feed
	feedCountTable = kernel.Tables.Claim('N') // principal
	cursorTable    = kernel.Tables.Claim('C') // feed number, index of a source, partition
	offerTable     = kernel.Tables.Claim('O') // feed number
)

// feed has a cursor for each of its sources in each of its partitions. The cursors of a source that
// its principal could not read at the last refresh stay, unread and without their pins.
type feed struct {
	statepb.Feed
	principal, name string
}

func feedsKey(v *kernel.View) kernel.Key {
	return kernel.NewKey(feedTable).Name(v.Tenant).Name(v.Database)
}

func feedKey(v *kernel.View, f *feed) kernel.Key { return feedsKey(v).Name(f.principal).Last(f.name) }

func (f *feed) cursorsKey(source int) kernel.Key {
	return kernel.NewKey(cursorTable).Number(f.Number).Number(uint64(source))
}

func (f *feed) topic() watch.Topic { return kernel.TopicOf(0, f.Number) }

// find returns a feed of the request's database, or nil.
func find(v *kernel.View, principal, name string) *feed {
	f := &feed{principal: principal, name: name}
	if !v.Load(feedKey(v, f), &f.Feed) {
		return nil
	}
	return f
}

// named returns the feed that a request names, if it is at the revision expected. An empty
// principal is the caller.
func named(v *kernel.View, principal, name string, revision *uint64) (*feed, error) {
	principal = cmp.Or(principal, v.Caller.Principal)
	// INVARIANT(feeds-are-personal): Only admin reaches another principal's feed, or learns of it.
	if principal != v.Caller.Principal && !v.Caller.Admin {
		return nil, commands.PermissionDenied.Errorf("only admin may name another principal's feed; leave out principal")
	}
	f := find(v, principal, name)
	if f == nil {
		return nil, commands.NotFound.Errorf("principal %q has no feed %q in this database; call event-feeds/open", principal, name)
	}
	return f, kernel.CheckRevision(revision, f.Revision, "feed")
}

// readable also requires that the caller may read all that the feed covers.
func readable(v *kernel.View, principal, name string, revision *uint64) (*feed, error) {
	f, err := named(v, principal, name, revision)
	if f != nil {
		err = cmp.Or(requireCovered(v, f), err)
	}
	return f, err
}

func requireCovered(v *kernel.View, f *feed) error {
	for i, s := range f.Sources {
		// INVARIANT(feeds-need-their-grants): Nothing of a feed is shown once a source of it may not be read.
		if f.Covered[i] {
			if _, err := v.OpenSource(s.Set, s.Topic, kernel.MayRead); err != nil {
				return err
			}
		}
	}
	return nil
}

// subscriptionOf returns what a feed reads of one source in one partition.
func subscriptionOf(v *kernel.View, f *feed, source int, partition string) streams.Subscription {
	p := v.PartitionNamed(partition)
	return streams.SubscriptionTo(v, v.ResourceIn(p, v.SourceNamed(p, f.Sources[source].Set, f.Sources[source].Topic)), "")
}

// eachCursor visits the cursors of one source, in the order of their partitions' names. The cursor is
// valid during the visit.
func eachCursor(v *kernel.View, f *feed, source int, visit func(partition []byte, cursor *statepb.FeedCursor) bool) {
	cursor := &statepb.FeedCursor{Offset: new(statepb.Offset)}
	v.Scan(f.cursorsKey(source), func(partition, value []byte) bool {
		cursor.Partition = 0
		cursor.Offset.Reset()
		return v.Decode(value, cursor) && visit(partition, cursor)
	})
}

// change saves a feed's next revision, and wakes its tails.
func change(tx *kernel.Txn, f *feed) {
	f.Revision++
	tx.Save(feedKey(&tx.View, f), &f.Feed)
	tx.Signal(f.topic())
}

func countFeeds(tx *kernel.Txn, principal string, change int64) uint64 {
	var count statepb.Counter
	k := kernel.NewKey(feedCountTable).Last(principal)
	tx.Load(k, &count)
	count.Value += uint64(change)
	tx.Save(k, &count)
	return count.Value
}

func compareSources(a, b *commands.Source) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Set, b.Set))
}

func sameSource(a, b *commands.Source) bool { return compareSources(a, b) == 0 }

func openFeed(tx *kernel.Txn, m *commands.OpenFeedRequest) (*commands.FeedCoverage, error) {
	f := &feed{principal: tx.Caller.Principal, name: m.Feed}
	f.Sources = slices.CompactFunc(slices.SortedFunc(slices.Values(m.Sources), compareSources), sameSource)
	f.Partitions, f.FromNow = slices.Compact(slices.Sorted(slices.Values(m.Partitions))), m.Start == "now"
	for _, s := range f.Sources {
		if _, err := tx.OpenSource(s.Set, s.Topic, kernel.MayRead); err != nil {
			return nil, err
		}
	}
	if old := find(&tx.View, f.principal, f.name); old != nil {
		if !slices.EqualFunc(old.Sources, f.Sources, sameSource) || !slices.Equal(old.Partitions, f.Partitions) || old.FromNow != f.FromNow {
			return nil, commands.Conflict.Errorf("feed %q is open with another definition; choose another name, or release it", f.name)
		}
		return &commands.FeedCoverage{Revision: old.Revision, Coverage: coverageOf(&tx.View, old, false)}, nil
	}
	if countFeeds(tx, f.principal, +1) > commands.MaxFeeds {
		return nil, commands.BudgetExceeded.Errorf("a principal may have %d feeds; release one first", commands.MaxFeeds)
	}
	f.Number, f.Covered = tx.NewNumber(), make([]bool, len(f.Sources))
	return recomputeCoverage(tx, f, f.FromNow)
}

func refreshFeed(tx *kernel.Txn, m *commands.RefreshFeedRequest) (*commands.FeedCoverage, error) {
	f, err := named(&tx.View, "", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	// INVARIANT(no-refresh-under-an-offer): Coverage does not change while a page of it is out.
	if f.Offered {
		return nil, commands.Conflict.Errorf("feed %q has an open offer; acknowledge it, then refresh", f.name)
	}
	return recomputeCoverage(tx, f, false)
}

// recomputeCoverage brings a feed's cursors and pins in line with today's partitions and grants.
func recomputeCoverage(tx *kernel.Txn, f *feed, fromNow bool) (*commands.FeedCoverage, error) {
	partitions, err := partitionsOf(&tx.View, f)
	if err != nil {
		return nil, err
	}
	f.Pins = 0
	for i, s := range f.Sources {
		wasCovered := f.Covered[i]
		if f.Covered[i] = tx.Allows(tx.Source(s.Set, s.Topic), kernel.MayRead); !f.Covered[i] {
			unpin(tx, f, i)
			continue
		}
		f.Pins += uint64(len(partitions))
		for _, partition := range partitions {
			k := f.cursorsKey(i).Last(partition)
			var cursor statepb.FeedCursor
			// INVARIANT(refresh-keeps-checkpoints): A refresh offers nothing again that was acknowledged.
			known := tx.Load(k, &cursor)
			if known && wasCovered {
				continue
			}
			t := subscriptionOf(&tx.View, f, i, partition)
			if cursor.Partition = t.Resource.Partition.Id; known {
				cursor.Offset = streams.OffsetAfter(&tx.View, t, cursor.Offset.Sequence)
			} else {
				cursor.Offset = streams.StartOf(&tx.View, t, fromNow)
			}
			tx.Save(k, &cursor)
			tx.Writes.Put(streams.PinKey(t.Resource, "", f.principal, f.name), k)
		}
	}
	f.Refreshed = f.Revision + 1
	change(tx, f)
	return &commands.FeedCoverage{Revision: f.Revision, Coverage: coverageOf(&tx.View, f, false)}, requireCovered(&tx.View, f)
}

// partitionsOf returns the partitions that a feed names, or else all, unless that is too many.
func partitionsOf(v *kernel.View, f *feed) ([]string, error) {
	partitions := f.Partitions
	if len(partitions) == 0 {
		v.Scan(kernel.PartitionName{Tenant: v.Tenant, Database: v.Database, Name: ""}.Key(), func(name, _ []byte) bool {
			partitions = append(partitions, string(name))
			return len(partitions) <= commands.MaxCoverage
		})
	}
	// The whole coverage is listed in one reply.
	const entryBytes = 100
	size := 0
	for _, s := range f.Sources {
		size += len(partitions) * (entryBytes + 2*len(s.Set+s.Topic))
	}
	for _, partition := range partitions {
		size += len(f.Sources) * 2 * len(partition)
	}
	if len(partitions)*len(f.Sources) > commands.MaxCoverage || size > kernel.MaxItemBytes {
		return nil, commands.BudgetExceeded.Errorf("a feed may cover %d pairs of a source and a partition, whose names must fit in one reply; spread them over several feeds", commands.MaxCoverage)
	}
	return partitions, nil
}

// unpin removes the pins of one source, and returns the partitions of its cursors.
func unpin(tx *kernel.Txn, f *feed, source int) (partitions []string) {
	eachCursor(&tx.View, f, source, func(partition []byte, _ *statepb.FeedCursor) bool {
		partitions = append(partitions, string(partition))
		return true
	})
	for _, partition := range partitions {
		tx.Writes.Delete(streams.PinKey(subscriptionOf(&tx.View, f, source, partition).Resource, "", f.principal, f.name))
	}
	return partitions
}

func releaseFeed(tx *kernel.Txn, m *commands.ReleaseFeedRequest) (*commands.FeedChange, error) {
	f, err := named(&tx.View, m.Principal, m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	for i := range f.Sources {
		for _, partition := range unpin(tx, f, i) {
			tx.Writes.Delete(f.cursorsKey(i).Last(partition))
		}
	}
	tx.Writes.Delete(f.offerKey())
	tx.Writes.Delete(feedKey(&tx.View, f))
	countFeeds(tx, f.principal, -1)
	tx.Signal(f.topic())
	return &commands.FeedChange{Revision: f.Revision + 1}, nil
}

func coverageOf(v *kernel.View, f *feed, withLag bool) (coverage []*commands.Coverage) {
	for i, source := range f.Sources {
		if !f.Covered[i] {
			continue
		}
		eachCursor(v, f, i, func(partition []byte, cursor *statepb.FeedCursor) bool {
			c := &commands.Coverage{Partition: string(partition), Source: source, Checkpoint: cursor.Offset.Sequence}
			if withLag {
				v.Spend(0) // A feed is listed whole; the page ends after it.
				c.Lag = new(subscriptionOf(v, f, i, c.Partition).Unread(cursor.Offset))
			}
			coverage = append(coverage, c)
			return true
		})
	}
	return coverage
}

func describe(v *kernel.View, f *feed) *commands.Feed {
	info := &commands.Feed{Feed: f.name, Principal: f.principal, Revision: f.Revision, Offered: f.Offered, Coverage: coverageOf(v, f, true)}
	for _, c := range info.Coverage {
		info.Lag += *c.Lag
	}
	return info
}

func getFeed(v *kernel.View, m *commands.GetFeedRequest) (*commands.FoundFeed, error) {
	f, err := readable(v, m.Principal, m.Feed, nil)
	if err != nil {
		return nil, err
	}
	return &commands.FoundFeed{Cut: v.Cut(), Info: describe(v, f)}, nil
}

func listFeeds(v *kernel.View, m *commands.ListRequest) (*commands.FeedList, error) {
	prefix, paging := feedsKey(v).Name(v.Caller.Principal), m.Paging
	if v.Caller.Admin {
		prefix, paging = feedsKey(v), &commands.Paging{Limit: paging.Limit, Cursor: paging.Cursor}
	}
	return kernel.List(v, prefix, paging,
		func(rest string, _ []byte) *commands.Feed {
			principal, name := v.Caller.Principal, rest
			if v.Caller.Admin {
				principal, name, _ = strings.Cut(rest, "\x00")
			}
			if f := find(v, principal, name); f != nil && strings.HasPrefix(name, m.Paging.Prefix) && requireCovered(v, f) == nil {
				return describe(v, f)
			}
			return nil
		},
		func(items []*commands.Feed, more *commands.More) *commands.FeedList {
			return &commands.FeedList{Cut: v.Cut(), Feeds: items, More: more}
		})
}

// CountPins sums the pins of all feeds.
func CountPins(v *kernel.View) (pins uint64) {
	v.Scan(kernel.Key{feedTable}, func(_, value []byte) bool {
		var f statepb.Feed
		v.Decode(value, &f)
		pins += f.Pins
		return true
	})
	return pins
}
