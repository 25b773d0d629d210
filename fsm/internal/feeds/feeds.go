// Package feeds merges sets and topics across partitions into commit order, for one durable reader.
package feeds

import (
	"cmp"
	"math"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
	"github.com/keyload/keyload/internal/watch"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnWrite(commands.OpOpenEventFeed, openFeed),
		kernel.OnDispatch(commands.OpOfferEventFeed, offerFeed, peekOffer, loadOffer),
		kernel.OnWrite(commands.OpAckEventFeed, ackFeed),
		kernel.OnWrite(commands.OpRefreshEventFeed, refreshFeed),
		kernel.OnWrite(commands.OpReleaseEventFeed, releaseFeed),
		kernel.OnRead(commands.OpGetEventFeed, getFeed),
		kernel.OnRead(commands.OpListEventFeeds, listFeeds),
		kernel.OnOpen(commands.OpTailEventFeed, tailFeed),
	},
	Chores:  []kernel.Chore{kernel.OnPlannedChore(1003, upgradeFeed, newUpgradePlanner)},
	Cleanup: kernel.Cleanup{Detach: detach},
}

// Feeds go by names, because they may be older than their partitions and sources.
var (
	feedTable      = kernel.Tables.Claim('F') // tenant, database, principal, feed
	feedCountTable = kernel.Tables.Claim('N') // principal
	cursorTable    = kernel.Tables.Claim('C') // feed number, index of a source, partition
	offerTable     = kernel.Tables.Claim('O') // feed number
)

// feed has a cursor for each of its sources in each of its partitions. One that is not stored is at the
// start. Those of a source that its principal could not read at the last refresh stay, unread and unpinned.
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
			if err := f.require(v, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *feed) require(v *kernel.View, s *commands.Source) error {
	// INVARIANT(feeds-need-each-partition): A feed reads a source only with a grant in all of its partitions.
	return v.RequireAcross(f.Partitions, v.Source(s.Set, s.Topic).Definition, kernel.MayRead)
}

// subscriptionOf returns what a feed reads of one source in one partition.
func subscriptionOf(v *kernel.View, f *feed, source int, partition string) streams.Subscription {
	p := v.PartitionNamed(partition)
	return streams.SubscriptionTo(v, v.ResourceIn(p, v.SourceNamed(p, f.Sources[source].Set, f.Sources[source].Topic)), "")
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
		if err := f.require(&tx.View, s); err != nil {
			return nil, err
		}
	}
	if old := find(&tx.View, f.principal, f.name); old != nil {
		if !slices.EqualFunc(old.Sources, f.Sources, sameSource) || !slices.Equal(old.Partitions, f.Partitions) || old.FromNow != f.FromNow {
			return nil, commands.Conflict.Errorf("feed %q is open with another definition; choose another name, or release it", f.name)
		}
		tx.NoReceipt = tx.Follows(rule.SparseFeeds)
		return coverageReply(&tx.View, old), nil
	}
	if countFeeds(tx, f.principal, +1) > commands.MaxFeeds {
		return nil, commands.BudgetExceeded.Errorf("a principal may have %d feeds; release one first", commands.MaxFeeds)
	}
	f.Number, f.Revision, f.Covered = tx.NewNumber(), tx.DatabaseFloor(), make([]bool, len(f.Sources))
	if !tx.Follows(rule.SparseFeeds) {
		return coverEveryPair(tx, f, f.FromNow)
	}
	return coverNewFeed(tx, f)
}

func releaseFeed(tx *kernel.Txn, m *commands.ReleaseFeedRequest) (*commands.FeedChange, error) {
	f, err := named(&tx.View, m.Principal, m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	f.remove(tx)
	return &commands.FeedChange{Revision: f.Revision + 1}, nil
}

func (f *feed) remove(tx *kernel.Txn) {
	for i := range f.Sources {
		if !f.Sparse {
			unpinPairs(tx, f, i)
		}
		tx.DeleteUnder(f.cursorsKey(i), math.MaxInt)
	}
	if f.Sparse {
		clear(f.Covered)
		writePins(tx, f)
	}
	tx.Writes.Delete(f.offerKey())
	tx.Writes.Delete(feedKey(&tx.View, f))
	countFeeds(tx, f.principal, -1)
	tx.Signal(f.topic())
}
