package feeds

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
	"github.com/keyload/keyload/internal/watch"
)

func (f *feed) offerKey() kernel.Key { return kernel.NewKey(offerTable).Number(f.Number) }

func (f *feed) tokenSubject() kernel.Key { return kernel.Key{'f'}.Number(f.Number) }

// offerToken names the open offer, by the feed's revision.
func offerToken(v *kernel.View, f *feed) string {
	return v.Seal(f.tokenSubject(), kernel.NewToken().Number(f.Revision))
}

// unreadSource is a source and partition in which a feed has unread events.
type unreadSource struct {
	*statepb.Move
	next  uint64 // the record of the first of them, or 0 if only holes are left
	moved bool
}

func byNext(a, b *unreadSource) int { return cmp.Compare(a.next, b.next) }

func unreadSources(v *kernel.View, f *feed) (found []*unreadSource) {
	stats := newStatsReader(v, f)
	eachCoveredPair(v, f, partitionsOf(v, f), func(p pair) {
		if !p.pending && stats.of(p).Events > p.offset.Position {
			_, next := streams.EntryAfter(v, streams.SourceListName(p.number, stats.sources[p.source]), p.offset.Position)
			found = append(found, &unreadSource{
				Move: &statepb.Move{Source: uint32(p.source), Partition: p.name, Cursor: &statepb.FeedCursor{Partition: p.number, Offset: proto.CloneOf(p.offset)}},
				next: next,
			})
		}
	})
	return found
}

// hasUnread reports whether a feed has events to pass in the partitions that it covers, and in new ones.
func hasUnread(v *kernel.View, f *feed) (covered, pending bool) {
	stats := newStatsReader(v, f)
	eachCoveredPair(v, f, partitionsOf(v, f), func(p pair) {
		if p.pending {
			pending = pending || stats.of(p).Events > 0
		} else {
			covered = covered || stats.of(p).Events > p.offset.Position
		}
	})
	return covered, pending
}

// nextPage merges the unread sources of a feed into its next page. Records are numbered in commit order.
func nextPage(v *kernel.View, f *feed, limit int) *statepb.Offer {
	unread := unreadSources(v, f)
	// INVARIANT(feeds-keep-commit-order): A feed offers its events in commit order, across partitions.
	slices.SortFunc(unread, byNext)
	offer, bytesLeft := new(statepb.Offer), kernel.MaxItemBytes
	for len(unread) > 0 && len(offer.Records) < limit {
		b := unread[0]
		t, offset := subscriptionOf(v, f, int(b.Source), b.Partition), b.Cursor.Offset
		e := streams.EventAfter(v, t.History, offset.Position)
		if e == nil || !v.Spend(e.Size) {
			break
		}
		if !e.Purged() {
			// INVARIANT(offers-fit-a-reply): No page is frozen that could not be sent.
			if bytesLeft -= int(streams.EventSize(t.Resource, e)); bytesLeft < 0 {
				break
			}
			offer.Records = append(offer.Records, e.Record)
		}
		if streams.Advance(offset, e); !b.moved {
			b.moved, offer.Moves = true, append(offer.Moves, b.Move)
		}
		if offset.Position == t.History.Length {
			unread = unread[1:]
			continue
		}
		_, b.next = streams.EntryAfter(v, t.History.List, offset.Position)
		at, _ := slices.BinarySearchFunc(unread[1:], b, byNext)
		copy(unread, unread[1:at+1])
		unread[at] = b
	}
	return offer
}

func moveCursors(tx *kernel.Txn, f *feed, offer *statepb.Offer) {
	for _, move := range offer.Moves {
		tx.Save(f.cursorsKey(int(move.Source)).Last(move.Partition), move.Cursor)
	}
}

func peekOffer(v *kernel.View, m *commands.OfferRequest) (bool, kernel.Wait, error) {
	f, err := readable(v, "", m.Feed, m.ExpectedRevision)
	if err != nil || f.Offered {
		return err == nil, kernel.Wait{}, err
	}
	wait := kernel.Wait{Topics: []watch.Topic{f.topic()}}
	for _, s := range f.Sources {
		wait.Topics = append(wait.Topics, v.Source(s.Set, s.Topic).TopicOfAllPartitions())
	}
	covered, pending := hasUnread(v, f)
	return covered || pending && m.RefreshPartitions, wait, nil
}

// takeInPartitions is the part of a refresh that loses nothing: it ends no tail, and drops no source.
func takeInPartitions(tx *kernel.Txn, f *feed) error {
	makeSparse(tx, f)
	isNew := func(p partition) bool { return p.number > f.LastPartition }
	if len(f.Partitions) > 0 || !slices.ContainsFunc(partitionsOf(&tx.View, f), isNew) {
		return nil
	}
	_, err := setCoverage(tx, f, f.Covered, false)
	tx.Save(feedKey(&tx.View, f), &f.Feed)
	return err
}

func offerFeed(tx *kernel.Txn, m *commands.OfferRequest) (*commands.Offer, error) {
	f, err := readable(&tx.View, "", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	// INVARIANT(offer-stands-until-acked): While an offer is open, no other page is frozen.
	if !f.Offered {
		if m.RefreshPartitions {
			if err := takeInPartitions(tx, f); err != nil {
				return nil, err
			}
		}
		offer := nextPage(&tx.View, f, cmp.Or(int(m.Limit), commands.DefaultPageItems))
		if tx.NoReceipt = len(offer.Records) == 0; tx.NoReceipt {
			moveCursors(tx, f, offer) // past purged events only
			return &commands.Offer{Revision: f.Revision, Incomplete: tx.Incomplete(false)}, nil
		}
		f.Offered = true
		tx.Save(f.offerKey(), offer)
		change(tx, f)
	} else if _, err := storedOffer(&tx.View, f); err != nil {
		return nil, err
	}
	return &commands.Offer{Revision: f.Revision, Token: offerToken(&tx.View, f)}, nil
}

func storedOffer(v *kernel.View, f *feed) (*statepb.Offer, error) {
	offer := new(statepb.Offer)
	// INVARIANT(missing-offer-is-told): An open offer that cannot be found is neither skipped nor made up.
	if !v.Load(f.offerKey(), offer) {
		return nil, commands.RecoveryRequired.Errorf("the open offer of feed %q is missing; release the feed, and open it again", f.name)
	}
	return offer, nil
}

// offeredEvents returns what the caller may see of the events of the open offer.
func offeredEvents(v *kernel.View, f *feed) ([]*commands.Event, error) {
	offer, err := storedOffer(v, f)
	if err != nil {
		return nil, err
	}
	sources := map[[2]uint64]*kernel.Resource{}
	for _, move := range offer.Moves {
		r := subscriptionOf(v, f, int(move.Source), move.Partition).Resource
		sources[[2]uint64{r.Partition.Id, r.Id}] = r
	}
	events := make([]*commands.Event, len(offer.Records))
	for i, record := range offer.Records {
		e := streams.EventNumbered(v, record)
		if e == nil || e.Purged() || sources[[2]uint64{e.PartitionID, e.SourceID}] == nil {
			v.Damaged("event %d of the offer of feed %q is missing, or is another", i, f.name)
			return nil, v.Err
		}
		source := sources[[2]uint64{e.PartitionID, e.SourceID}]
		events[i] = streams.Show(v, source, e)
		events[i].Partition = source.Partition.Name
	}
	return events, nil
}

// loadOffer adds the events to the receipt of an offer that is still open, and tells an empty one
// how the feed stands.
func loadOffer(v *kernel.View, m *commands.OfferRequest, reply *commands.Offer) (err error) {
	f := find(v, v.Caller.Principal, m.Feed)
	if f != nil && reply.Token == "" {
		reply.Revision = cmp.Or(reply.Revision, f.Revision)
		if _, pending := hasUnread(v, f); pending && !m.RefreshPartitions {
			reply.NeedsRefresh = new(true)
		}
	}
	if f == nil || !f.Offered || reply.Token != offerToken(v, f) {
		return nil
	}
	if err := requireCovered(v, f); err != nil {
		return err
	}
	reply.Events, err = offeredEvents(v, f)
	return err
}

func ackFeed(tx *kernel.Txn, m *commands.AckFeedRequest) (*commands.FeedChange, error) {
	f, err := readable(&tx.View, "", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	if _, ok := tx.Unseal(nil, f.tokenSubject(), m.Token); !ok {
		return nil, commands.TokenInvalidated.Errorf("the token is malformed, or was not issued for this feed in this incarnation; call offer for the current one")
	}
	// INVARIANT(feed-ack-names-its-offer): A token acknowledges its own page, and no later one.
	if !f.Offered || m.Token != offerToken(&tx.View, f) {
		if tx.Follows(rule.SparseFeeds) {
			return nil, commands.StaleLease.Errorf("that offer of feed %q was acknowledged, or withdrawn by a refresh; call offer for the current one", f.name)
		}
		return nil, commands.StaleLease.Errorf("that offer of feed %q was already acknowledged; call offer for the next", f.name)
	}
	offer, err := storedOffer(&tx.View, f)
	if err != nil {
		return nil, err
	}
	moveCursors(tx, f, offer)
	tx.Writes.Delete(f.offerKey())
	f.Offered = false
	change(tx, f)
	return &commands.FeedChange{Revision: f.Revision}, nil
}
