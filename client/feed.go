package client

import (
	"context"
	"errors"
	"iter"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// A Feed is the caller's durable, ordered reader of sets and topics across a database's partitions.
type Feed struct {
	client *Client
	name   string
}

// NewFeed names one of the caller's feeds in the client's database.
func NewFeed(c *Client, name string) *Feed { return &Feed{client: c, name: name} }

// Coverage is what a feed reads.
type Coverage struct {
	// Revision rises with each change of the feed.
	Revision uint64
	Sources  []CoveredSource
}

// A CoveredSource is a set or a topic in one partition.
type CoveredSource struct {
	Partition, Set, Topic string
	// Checkpoint is the sequence up to which the feed has acknowledged it.
	Checkpoint uint64
}

func newCoverage(reply *commands.FeedCoverage, err error) (Coverage, error) {
	coverage := Coverage{Revision: reply.GetRevision()}
	for _, c := range reply.GetCoverage() {
		coverage.Sources = append(coverage.Sources, CoveredSource{Partition: c.Partition, Set: c.Source.GetSet(), Topic: c.Source.GetTopic(), Checkpoint: c.Checkpoint})
	}
	return coverage, err
}

// An Offer is a page of a feed.
type Offer struct {
	Events []*commands.Event
	// Token is empty if there is nothing to acknowledge.
	Token string
	// Revision is the feed's.
	Revision uint64
	// Incomplete says that the search stopped early, so that another offer may find events at once.
	Incomplete bool
	// NeedsRefresh says that there is nothing to offer but the events of new partitions.
	NeedsRefresh bool
}

func newOffer(reply *commands.Offer, err error) (Offer, error) {
	return Offer{Events: reply.GetEvents(), Token: reply.GetToken(), Revision: reply.GetRevision(), Incomplete: reply.GetIncomplete(), NeedsRefresh: reply.GetNeedsRefresh()}, err
}

// Open creates the feed, from the first retained events of the sources in all partitions.
// For more choices, Call commands.OpOpenEventFeed.
func (f *Feed) Open(ctx context.Context, sources ...*commands.Source) (Coverage, error) {
	return newCoverage(Call(ctx, f.client, commands.OpOpenEventFeed, &commands.OpenFeedRequest{Feed: f.name, Sources: sources}))
}

// Offer returns the next page, of at most limit events, and the same again until it is
// acknowledged. If there is nothing new, it has no token.
func (f *Feed) Offer(ctx context.Context, limit uint32) (Offer, error) {
	return newOffer(Call(ctx, f.client, commands.OpOfferEventFeed, &commands.OfferRequest{Feed: f.name, Limit: limit}))
}

// Ack moves the feed past an offer.
func (f *Feed) Ack(ctx context.Context, offer Offer) error {
	_, err := Call(ctx, f.client, commands.OpAckEventFeed, &commands.AckFeedRequest{Feed: f.name, Token: offer.Token})
	return err
}

// Consume hands page after page to handle, and acknowledges each for which it returns nil. It takes in
// new partitions by itself, and waits while there is nothing new. It ends with the first error.
func (f *Feed) Consume(ctx context.Context, limit uint32, handle func(context.Context, []*commands.Event) error) error {
	request := &commands.OfferRequest{Feed: f.name, Limit: limit, Wait: durationpb.New(commands.MaxWait / 2), RefreshPartitions: true}
	for {
		offer, err := newOffer(Call(ctx, f.client, commands.OpOfferEventFeed, request))
		if err == nil && offer.Token != "" {
			if err := handle(ctx, offer.Events); err != nil {
				return err
			}
			err = f.Ack(ctx, offer)
		}
		// If a long outage hid an answer, the next offer shows where the feed is.
		if err != nil && !errors.Is(err, commands.CommandExpired) {
			return err
		}
	}
}

// Tail watches the offers that others take. See Client.Tail.
func (f *Feed) Tail(ctx context.Context) iter.Seq2[Offer, error] {
	return func(yield func(Offer, error) bool) {
		for offer, err := range f.client.Tail(ctx, &commands.TailRequest{Feed: f.name}) {
			if !yield(newOffer(offer, err)) {
				return
			}
		}
	}
}

// Refresh recomputes what the feed covers, from today's partitions and grants. If events were purged
// that it has not seen, the error is HistoryUnavailable.
func (f *Feed) Refresh(ctx context.Context) (Coverage, error) {
	return newCoverage(Call(ctx, f.client, commands.OpRefreshEventFeed, &commands.RefreshFeedRequest{Feed: f.name}))
}

// RefreshAllowingGaps is Refresh that goes on without such events.
func (f *Feed) RefreshAllowingGaps(ctx context.Context) (Coverage, error) {
	return newCoverage(Call(ctx, f.client, commands.OpRefreshEventFeed, &commands.RefreshFeedRequest{Feed: f.name, AllowGaps: true}))
}

// Release ends the feed and its pins.
func (f *Feed) Release(ctx context.Context) error {
	_, err := Call(ctx, f.client, commands.OpReleaseEventFeed, &commands.ReleaseFeedRequest{Feed: f.name})
	return err
}
