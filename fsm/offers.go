package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/watch"
)

func (f *feed) offerKey() key { return newKey(offerTable).number(f.Number) }

func (f *feed) tokenSubject() key { return key{'f'}.number(f.Number) }

// offerToken names the open offer, by the feed's revision.
func (v *view) offerToken(f *feed) string {
	return v.seal(f.tokenSubject(), newToken().number(f.Revision))
}

// backlog is a cover that has events after its place.
type backlog struct {
	*statepb.Move
	next  uint64 // the record of the first of them
	moved bool
}

func byNext(a, b *backlog) int { return cmp.Compare(a.next, b.next) }

// backlogs visits every cover of a feed, so it goes by numbers and loads no more than it must.
func (v *view) backlogs(f *feed) (found []*backlog) {
	var stats statepb.Stats
	k := newKey(statsTable)
	for i, s := range f.Sources {
		source := v.source(s.Set, s.Topic).Id
		if !f.Covered[i] || source == 0 {
			continue
		}
		v.eachCover(f, i, func(name []byte, cover *statepb.Cover) bool {
			id := cover.Partition
			if id == 0 {
				id = v.partitionNamed(string(name)).Id
			}
			stats.Events = 0
			if v.load(k[:1].number(id).number(source), &stats); stats.Events > cover.Place.Position {
				b := &backlog{Move: &statepb.Move{Source: uint32(i), Partition: string(name), Cover: &statepb.Cover{Partition: id, Place: proto.CloneOf(cover.Place)}}}
				h := history{list: sourceListName(id, source), partition: &partition{partitionName: partitionName{name: b.Partition}}}
				b.next, found = v.recordAt(h, cover.Place.Position+1), append(found, b)
			}
			return true
		})
	}
	return found
}

// freeze merges the backlogs of a feed into its next page. Records are numbered in commit order.
func (v *view) freeze(f *feed, limit int) *statepb.Offer {
	line := v.backlogs(f)
	// INVARIANT(feeds-keep-commit-order): A feed offers its events in commit order, across partitions.
	slices.SortFunc(line, byNext)
	offer, room := new(statepb.Offer), replyRoom
	for len(line) > 0 && len(offer.Records) < limit {
		b := line[0]
		t, place := v.coverTrack(f, int(b.Source), b.Partition), b.Cover.Place
		e := v.eventAt(t.history, place.Position+1)
		if e == nil || !v.spend(e.size) {
			break
		}
		if !e.purged() {
			// INVARIANT(offers-fit-a-reply): No page is frozen that could not be sent.
			if room -= int(eventSize(t.source, e)); room < 0 {
				break
			}
			offer.Records = append(offer.Records, e.record)
		}
		if pass(place, e); !b.moved {
			b.moved, offer.Moves = true, append(offer.Moves, b.Move)
		}
		if place.Position == t.history.length {
			line = line[1:]
			continue
		}
		b.next = v.recordAt(t.history, place.Position+1)
		at, _ := slices.BinarySearchFunc(line[1:], b, byNext)
		copy(line, line[1:at+1])
		line[at] = b
	}
	return offer
}

func (tx *txn) moveCovers(f *feed, offer *statepb.Offer) {
	for _, move := range offer.Moves {
		tx.save(f.coversKey(int(move.Source)).last(move.Partition), move.Cover)
	}
}

func offerFeed(tx *txn, m *commands.OfferRequest) (*commands.Offer, error) {
	f, err := tx.openFeed("", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	// INVARIANT(offer-stands-until-acked): While an offer is open, no other page is frozen.
	if !f.Offered {
		offer := tx.freeze(f, cmp.Or(int(m.Limit), commands.DefaultPageItems))
		if tx.noReceipt = len(offer.Records) == 0; tx.noReceipt {
			tx.moveCovers(f, offer) // past purged events only
			return &commands.Offer{Revision: f.Revision, Incomplete: tx.incomplete(false)}, nil
		}
		f.Offered = true
		tx.save(f.offerKey(), offer)
		tx.changeFeed(f)
	} else if _, err := tx.storedOffer(f); err != nil {
		return nil, err
	}
	return &commands.Offer{Revision: f.Revision, Token: tx.offerToken(f)}, nil
}

func (v *view) storedOffer(f *feed) (*statepb.Offer, error) {
	offer := new(statepb.Offer)
	// INVARIANT(missing-offer-is-told): An open offer that cannot be found is neither skipped nor made up.
	if !v.load(f.offerKey(), offer) {
		return nil, commands.RecoveryRequired.Errorf("the open offer of feed %q is missing; release the feed, and open it again", f.name)
	}
	return offer, nil
}

// offered returns what the caller may see of the events of the open offer.
func (v *view) offered(f *feed) ([]*commands.Event, error) {
	offer, err := v.storedOffer(f)
	if err != nil {
		return nil, err
	}
	sources := map[[2]uint64]*resource{}
	for _, move := range offer.Moves {
		r := v.coverTrack(f, int(move.Source), move.Partition).source
		sources[[2]uint64{r.partition.Id, r.Id}] = r
	}
	events := make([]*commands.Event, len(offer.Records))
	for i, record := range offer.Records {
		e := v.eventNumbered(record)
		if e == nil || e.purged() || sources[[2]uint64{e.partition, e.source}] == nil {
			v.damaged("event %d of the offer of feed %q is missing, or is another", i, f.name)
			return nil, v.err
		}
		source := sources[[2]uint64{e.partition, e.source}]
		events[i] = v.show(source, e)
		events[i].Partition = source.partition.name
	}
	return events, nil
}

// fillOffer adds the events to the receipt of an offer that is still open.
func (v *view) fillOffer(name string, reply *commands.Offer) (err error) {
	f := v.feed(v.caller.Principal, name)
	if f == nil || !f.Offered || reply.Token != v.offerToken(f) {
		return nil
	}
	if err := v.requireCovered(f); err != nil {
		return err
	}
	reply.Events, err = v.offered(f)
	return err
}

func ackFeed(tx *txn, m *commands.AckFeedRequest) (*commands.FeedChange, error) {
	f, err := tx.openFeed("", m.Feed, m.ExpectedRevision)
	if err != nil {
		return nil, err
	}
	if _, ok := tx.unseal(nil, f.tokenSubject(), m.Token); !ok {
		return nil, commands.TokenInvalidated.Errorf("the token is malformed, or was not issued for this feed in this incarnation; call offer for the current one")
	}
	// INVARIANT(feed-ack-names-its-offer): A token acknowledges its own page, and no later one.
	if !f.Offered || m.Token != tx.offerToken(f) {
		return nil, commands.StaleLease.Errorf("that offer of feed %q was already acknowledged; call offer for the next", f.name)
	}
	offer, err := tx.storedOffer(f)
	if err != nil {
		return nil, err
	}
	tx.moveCovers(f, offer)
	tx.writes.Delete(f.offerKey())
	f.Offered = false
	tx.changeFeed(f)
	return &commands.FeedChange{Revision: f.Revision}, nil
}

// tail is the place of an event-feeds/tail.
type tail struct {
	name              string
	number, refreshed uint64 // of the feed that it started on
	sent              uint64 // the revision of the last offer
}

func tailFeed(m *commands.TailRequest) itemSource { return &tail{name: m.Feed} }

func (t *tail) next(v *view) (commands.Message, Wait, error) {
	// INVARIANT(tail-ends-with-its-coverage): A tail does not run on into a refreshed or reopened feed.
	if f := v.feed(v.caller.Principal, t.name); t.number != 0 && (f == nil || f.Number != t.number || f.Refreshed != t.refreshed) {
		return nil, Wait{}, commands.TokenInvalidated.Errorf("feed %q was refreshed or released; tail it again if it is still open", t.name)
	}
	f, err := v.openFeed("", t.name, nil)
	if err != nil {
		return nil, Wait{}, err
	}
	if t.number, t.refreshed = f.Number, f.Refreshed; !f.Offered || f.Revision == t.sent {
		return nil, Wait{Topics: []watch.Topic{f.topic()}}, nil
	}
	events, err := v.offered(f)
	if err != nil {
		return nil, Wait{}, err
	}
	t.sent = f.Revision
	return &commands.Offer{Revision: f.Revision, Events: events, Token: v.offerToken(f)}, Wait{}, nil
}
