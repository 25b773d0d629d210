package client

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// A claim is one delivery, from a queue or a group.
type claim struct {
	token, id, key string
	data, headers  []byte
	attempt        uint32
	redacted       bool
	event          *commands.Event
}

func sizeOf(claims []claim) (bytes int) {
	for i := range claims {
		bytes += len(claims[i].data) + len(claims[i].headers) + len(claims[i].event.GetData())
	}
	return bytes
}

// A haul is what one receive brought. Its claims hold for at least lease from since.
type haul struct {
	claims []claim
	lease  time.Duration
	since  time.Time
	// more says that jobs may be due even if it has no claims.
	more bool
}

func newHaul(since time.Time, lease *durationpb.Duration, deliveries int, incomplete bool) haul {
	return haul{claims: make([]claim, 0, deliveries), lease: lease.AsDuration(), since: since, more: incomplete || deliveries > 0}
}

// A source claims jobs in c's partition. Once stop is ready, it no longer waits for any.
type source func(ctx context.Context, c *Client, claiming *commands.Claiming, stop <-chan struct{}) (haul, error)

func (q *Queue[T]) receive(ctx context.Context, c *Client, claiming *commands.Claiming, stop <-chan struct{}) (haul, error) {
	since := time.Now()
	reply, err := c.do(ctx, commands.OpReceiveQueue.Operation, &commands.ReceiveRequest{Queue: q.name, Claiming: claiming}, "", stop)
	received, _ := reply.(*commands.Deliveries)
	h := newHaul(since, received.GetLease(), len(received.GetDeliveries()), received.GetIncomplete())
	for _, d := range received.GetDeliveries() {
		h.addMessage(d)
	}
	return h, err
}

func (h *haul) addMessage(d *commands.Delivery) {
	// A replayed reply lists the claims that have been lost since, without their bodies.
	if len(d.GetData()) > 0 || d.GetRedacted() {
		h.claims = append(h.claims, claim{token: d.Token, id: d.Id, key: d.Key, data: d.Data, headers: d.Headers, attempt: d.Attempt, redacted: d.Redacted})
	}
}

func (g *Group[E]) receive(ctx context.Context, c *Client, claiming *commands.Claiming, stop <-chan struct{}) (haul, error) {
	since := time.Now()
	reply, err := c.do(ctx, commands.OpReceiveGroup.Operation, &commands.GroupReceiveRequest{Group: g.name, Claiming: claiming}, "", stop)
	received, _ := reply.(*commands.EventDeliveries)
	h := newHaul(since, received.GetLease(), len(received.GetDeliveries()), received.GetIncomplete())
	for _, d := range received.GetDeliveries() {
		// A replayed reply lists the claims that have been lost since, without their bodies.
		if e := d.Event; len(e.GetData()) > 0 || e.GetErased() || e.GetRedacted() {
			h.claims = append(h.claims, claim{token: d.Token, id: e.Id, key: cmp.Or(e.Stream, e.Key), headers: e.Headers, attempt: d.Attempt, redacted: e.Redacted, event: e})
		}
	}
	return h, err
}
