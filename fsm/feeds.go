package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/watch"
)

// feed has a cover for each of its sources in each of its partitions. The covers of a source that
// its principal could not read at the last refresh stay, unread and without their pins.
type feed struct {
	statepb.Feed
	principal, name string
}

func (v *view) feedsKey() key { return newKey(feedTable).name(v.tenant).name(v.database) }

func (v *view) feedKey(f *feed) key { return v.feedsKey().name(f.principal).last(f.name) }

func (f *feed) coversKey(source int) key {
	return newKey(coverTable).number(f.Number).number(uint64(source))
}

func (f *feed) topic() watch.Topic { return topicOf(0, f.Number) }

// feed returns a feed of the request's database, or nil.
func (v *view) feed(principal, name string) *feed {
	f := &feed{principal: principal, name: name}
	if !v.load(v.feedKey(f), &f.Feed) {
		return nil
	}
	return f
}

// findFeed returns the feed that a request names, if it is at the revision expected. An empty
// principal is the caller.
func (v *view) findFeed(principal, name string, revision *uint64) (*feed, error) {
	principal = cmp.Or(principal, v.caller.Principal)
	// INVARIANT(feeds-are-personal): Only admin reaches another principal's feed, or learns of it.
	if principal != v.caller.Principal && !v.caller.admin {
		return nil, commands.PermissionDenied.Errorf("only admin may name another principal's feed; leave out principal")
	}
	f := v.feed(principal, name)
	if f == nil {
		return nil, commands.NotFound.Errorf("principal %q has no feed %q in this database; call event-feeds/open", principal, name)
	}
	return f, checkRevision(revision, f.Revision, "feed")
}

// openFeed also requires that the caller may read all that the feed covers.
func (v *view) openFeed(principal, name string, revision *uint64) (*feed, error) {
	f, err := v.findFeed(principal, name, revision)
	if f != nil {
		err = cmp.Or(v.requireCovered(f), err)
	}
	return f, err
}

func (v *view) requireCovered(f *feed) error {
	for i, s := range f.Sources {
		// INVARIANT(feeds-need-their-grants): Nothing of a feed is shown once a source of it may not be read.
		if f.Covered[i] {
			if _, err := v.openSource(s.Set, s.Topic, mayRead); err != nil {
				return err
			}
		}
	}
	return nil
}

// coverTrack returns what a feed reads of one source in one partition.
func (v *view) coverTrack(f *feed, source int, partition string) track {
	p := v.partitionNamed(partition)
	return v.track(v.resourceIn(p, v.sourceNamed(p, f.Sources[source].Set, f.Sources[source].Topic)), "")
}

// eachCover visits the covers of one source, in the order of their partitions' names. The cover is
// valid during the visit.
func (v *view) eachCover(f *feed, source int, visit func(partition []byte, cover *statepb.Cover) bool) {
	cover := &statepb.Cover{Place: new(statepb.Place)}
	v.scan(f.coversKey(source), func(partition, value []byte) bool {
		cover.Partition = 0
		cover.Place.Reset()
		return v.decode(value, cover) && visit(partition, cover)
	})
}

// changeFeed saves a feed's next revision, and wakes its tails.
func (tx *txn) changeFeed(f *feed) {
	f.Revision++
	tx.save(tx.feedKey(f), &f.Feed)
	tx.signal(f.topic())
}

func (tx *txn) countFeeds(principal string, change int64) uint64 {
	var count statepb.Counter
	k := newKey(feedCountTable).last(principal)
	tx.load(k, &count)
	count.Value += uint64(change)
	tx.save(k, &count)
	return count.Value
}

func compareSources(a, b *commands.Source) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Set, b.Set))
}

func sameSource(a, b *commands.Source) bool { return compareSources(a, b) == 0 }

func openFeed(tx *txn, m *commands.OpenFeedRequest) (*commands.FeedCoverage, error) {
	f := &feed{principal: tx.caller.Principal, name: m.Feed}
	f.Sources = slices.CompactFunc(slices.SortedFunc(slices.Values(m.Sources), compareSources), sameSource)
	f.Partitions, f.FromNow = slices.Compact(slices.Sorted(slices.Values(m.Partitions))), m.Start == "now"
	for _, s := range f.Sources {
		if _, err := tx.openSource(s.Set, s.Topic, mayRead); err != nil {
			return nil, err
		}
	}
	if old := tx.feed(f.principal, f.name); old != nil {
		if !slices.EqualFunc(old.Sources, f.Sources, sameSource) || !slices.Equal(old.Partitions, f.Partitions) || old.FromNow != f.FromNow {
			return nil, commands.Conflict.Errorf("feed %q is open with another definition; choose another name, or release it", f.name)
		}
		return &commands.FeedCoverage{Revision: old.Revision, Coverage: tx.coverage(old, false)}, nil
	}
	if tx.countFeeds(f.principal, +1) > commands.MaxFeeds {
		return nil, commands.BudgetExceeded.Errorf("a principal may have %d feeds; release one first", commands.MaxFeeds)
	}
	f.Number, f.Covered = tx.newNumber(), make([]bool, len(f.Sources))
	return tx.cover(f, f.FromNow)
}

func refreshFeed(tx *txn, m *commands.RefreshFeedRequest) (*commands.FeedCoverage, error) {
	f, err := tx.findFeed("", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	// INVARIANT(no-refresh-under-an-offer): Coverage does not change while a page of it is out.
	if f.Offered {
		return nil, commands.Conflict.Errorf("feed %q has an open offer; acknowledge it, then refresh", f.name)
	}
	return tx.cover(f, false)
}

// cover brings a feed's covers and pins in line with today's partitions and grants.
func (tx *txn) cover(f *feed, fromNow bool) (*commands.FeedCoverage, error) {
	partitions, err := tx.partitionsOf(f)
	if err != nil {
		return nil, err
	}
	f.Pins = 0
	for i, s := range f.Sources {
		wasCovered := f.Covered[i]
		if f.Covered[i] = tx.allows(tx.source(s.Set, s.Topic), mayRead); !f.Covered[i] {
			tx.unpin(f, i)
			continue
		}
		f.Pins += uint64(len(partitions))
		for _, partition := range partitions {
			k := f.coversKey(i).last(partition)
			var cover statepb.Cover
			// INVARIANT(refresh-keeps-checkpoints): A refresh offers nothing again that was acknowledged.
			known := tx.load(k, &cover)
			if known && wasCovered {
				continue
			}
			t := tx.coverTrack(f, i, partition)
			if cover.Partition = t.source.partition.Id; known {
				cover.Place = tx.placeAfter(t, cover.Place.Sequence)
			} else {
				cover.Place = tx.start(t, fromNow)
			}
			tx.save(k, &cover)
			tx.writes.Put(pinKey(t.source, "", f.principal, f.name), k)
		}
	}
	f.Refreshed = f.Revision + 1
	tx.changeFeed(f)
	return &commands.FeedCoverage{Revision: f.Revision, Coverage: tx.coverage(f, false)}, tx.requireCovered(f)
}

// partitionsOf returns the partitions that a feed names, or else all, unless that is too many.
func (v *view) partitionsOf(f *feed) ([]string, error) {
	partitions := f.Partitions
	if len(partitions) == 0 {
		v.scan(partitionName{v.tenant, v.database, ""}.key(), func(name, _ []byte) bool {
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
	if len(partitions)*len(f.Sources) > commands.MaxCoverage || size > replyRoom {
		return nil, commands.BudgetExceeded.Errorf("a feed may cover %d pairs of a source and a partition, whose names must fit in one reply; spread them over several feeds", commands.MaxCoverage)
	}
	return partitions, nil
}

// unpin removes the pins of one source, and returns the partitions of its covers.
func (tx *txn) unpin(f *feed, source int) (partitions []string) {
	tx.eachCover(f, source, func(partition []byte, _ *statepb.Cover) bool {
		partitions = append(partitions, string(partition))
		return true
	})
	for _, partition := range partitions {
		tx.writes.Delete(pinKey(tx.coverTrack(f, source, partition).source, "", f.principal, f.name))
	}
	return partitions
}

func releaseFeed(tx *txn, m *commands.ReleaseFeedRequest) (*commands.FeedChange, error) {
	f, err := tx.findFeed(m.Principal, m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	for i := range f.Sources {
		for _, partition := range tx.unpin(f, i) {
			tx.writes.Delete(f.coversKey(i).last(partition))
		}
	}
	tx.writes.Delete(f.offerKey())
	tx.writes.Delete(tx.feedKey(f))
	tx.countFeeds(f.principal, -1)
	tx.signal(f.topic())
	return &commands.FeedChange{Revision: f.Revision + 1}, nil
}

func (v *view) coverage(f *feed, withLag bool) (coverage []*commands.Coverage) {
	for i, source := range f.Sources {
		if !f.Covered[i] {
			continue
		}
		v.eachCover(f, i, func(partition []byte, cover *statepb.Cover) bool {
			c := &commands.Coverage{Partition: string(partition), Source: source, Checkpoint: cover.Place.Sequence}
			if withLag {
				v.spend(0) // A feed is listed whole; the page ends after it.
				c.Lag = new(v.coverTrack(f, i, c.Partition).unread(cover.Place))
			}
			coverage = append(coverage, c)
			return true
		})
	}
	return coverage
}

func (v *view) describeFeed(f *feed) *commands.Feed {
	info := &commands.Feed{Feed: f.name, Principal: f.principal, Revision: f.Revision, Offered: f.Offered, Coverage: v.coverage(f, true)}
	for _, c := range info.Coverage {
		info.Lag += *c.Lag
	}
	return info
}

func getFeed(v *view, m *commands.GetFeedRequest) (*commands.FoundFeed, error) {
	f, err := v.openFeed(m.Principal, m.Feed, nil)
	if err != nil {
		return nil, err
	}
	return &commands.FoundFeed{Cut: v.cut(), Info: v.describeFeed(f)}, nil
}

func listFeeds(v *view, m *commands.ListRequest) (*commands.FeedList, error) {
	prefix, paging := v.feedsKey().name(v.caller.Principal), m.Paging
	if v.caller.admin {
		prefix, paging = v.feedsKey(), &commands.Paging{Limit: paging.Limit, Cursor: paging.Cursor}
	}
	return list(v, prefix, paging,
		func(rest string, _ []byte) *commands.Feed {
			principal, name := v.caller.Principal, rest
			if v.caller.admin {
				principal, name, _ = strings.Cut(rest, "\x00")
			}
			if f := v.feed(principal, name); f != nil && strings.HasPrefix(name, m.Paging.Prefix) && v.requireCovered(f) == nil {
				return v.describeFeed(f)
			}
			return nil
		},
		func(items []*commands.Feed, more *commands.More) *commands.FeedList {
			return &commands.FeedList{Cut: v.cut(), Feeds: items, More: more}
		})
}
