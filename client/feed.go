package client

import (
	"context"
	"iter"
	"time"

	"github.com/keyload/keyload/commands"
)

// A Feed is the caller's durable, ordered reader of sets and topics across a database's partitions.
type Feed struct {
	client *Client
	name   string
}

// NewFeed names one of the caller's feeds in the client's database.
func NewFeed(c *Client, name string) *Feed { return &Feed{client: c, name: name} }

// Open creates the feed, from the first retained events of the sources in all partitions that
// exist now. For more choices, Call commands.OpOpenEventFeed.
func (f *Feed) Open(ctx context.Context, sources ...*commands.Source) (*commands.FeedCoverage, error) {
	return Call(ctx, f.client, commands.OpOpenEventFeed, &commands.OpenFeedRequest{Feed: f.name, Sources: sources})
}

// Offer returns the next page, of at most limit events, and the same again until it is
// acknowledged. If there is nothing new, it has no token.
func (f *Feed) Offer(ctx context.Context, limit uint32) (*commands.Offer, error) {
	return Call(ctx, f.client, commands.OpOfferEventFeed, &commands.OfferRequest{Feed: f.name, Limit: limit})
}

// Ack moves the feed past an offer.
func (f *Feed) Ack(ctx context.Context, offer *commands.Offer) error {
	_, err := Call(ctx, f.client, commands.OpAckEventFeed, &commands.AckFeedRequest{Feed: f.name, Token: offer.GetToken()})
	return err
}

// Consume hands page after page to handle, and acknowledges each for which it returns nil. It ends
// with the first error. While there is nothing new it asks again, about once a second at least.
func (f *Feed) Consume(ctx context.Context, limit uint32, handle func(context.Context, []*commands.Event) error) error {
	for idleSince := time.Now(); ; {
		offer, err := f.Offer(ctx, limit)
		switch {
		case err != nil:
		case offer.GetIncomplete():
		case offer.Token == "":
			err = f.client.router.wait(ctx, backoff(idleSince), nil)
		default:
			if err = handle(ctx, offer.Events); err == nil {
				err = f.Ack(ctx, offer)
			}
			idleSince = time.Now()
		}
		if err != nil {
			return err
		}
	}
}

// Tail watches the offers that others take. See Client.Tail.
func (f *Feed) Tail(ctx context.Context) iter.Seq2[*commands.Offer, error] {
	return f.client.Tail(ctx, &commands.TailRequest{Feed: f.name})
}

// Refresh recomputes what the feed covers, from today's partitions and grants.
func (f *Feed) Refresh(ctx context.Context) (*commands.FeedCoverage, error) {
	return Call(ctx, f.client, commands.OpRefreshEventFeed, &commands.RefreshFeedRequest{Feed: f.name})
}

// Release ends the feed and its pins.
func (f *Feed) Release(ctx context.Context) error {
	_, err := Call(ctx, f.client, commands.OpReleaseEventFeed, &commands.ReleaseFeedRequest{Feed: f.name})
	return err
}
