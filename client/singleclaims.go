package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keyload/keyload/commands"
)

// claimPoll is how often an idle worker with SingleClaims looks for messages.
const claimPoll = 250 * time.Millisecond

func (q *Queue[T]) claimSingly(ctx context.Context, c *Client, claiming *commands.Claiming, stop <-chan struct{}) (haul, error) {
	c, keys := c.linearizable(), map[string]bool{}
	repeatsKey := func(m *commands.QueuedMessage) bool {
		seen := keys[m.Key]
		keys[m.Key] = m.Key != ""
		return seen
	}
	for page, err := range Pages(ctx, c, commands.OpListMessages, &commands.ListMessagesRequest{Queue: q.name, State: "ready"}) {
		if err != nil || isReady(stop) {
			return haul{}, err
		}
		for messages := range slices.Chunk(slices.DeleteFunc(page.Messages, repeatsKey), int(claiming.Max)) {
			if h, err := q.claimEach(ctx, c, messages, claiming); err != nil || len(h.claims) > 0 {
				return h, err
			}
		}
	}
	return haul{}, c.router.wait(ctx, min(claiming.GetWait().AsDuration(), claimPoll), stop)
}

func (q *Queue[T]) claimEach(ctx context.Context, c *Client, messages []*commands.QueuedMessage, claiming *commands.Claiming) (h haul, failure error) {
	h.since = time.Now()
	replies, errs := make([]*commands.Claim, len(messages)), make([]error, len(messages))
	var claims sync.WaitGroup
	for i, m := range messages {
		claims.Go(func() { replies[i], errs[i] = q.claimOne(ctx, c, m, claiming) })
	}
	claims.Wait()
	for _, reply := range replies {
		// INVARIANT(outbox-publishes-only-claimed): Only what a claim was granted for is handled.
		if reply.GetGranted() {
			h.lease = reply.Lease.AsDuration()
			h.addMessage(reply.Delivery)
		}
	}
	return h, cmp.Or(errs...)
}

func (q *Queue[T]) claimOne(ctx context.Context, c *Client, m *commands.QueuedMessage, claiming *commands.Claiming) (*commands.Claim, error) {
	if m.Key != "" {
		// The queue is listed by due time, so a key's first message can come after its others.
		first, err := Call(ctx, c, commands.OpListMessages, &commands.ListMessagesRequest{Queue: q.name, State: "ready", Key: m.Key, Limit: 1})
		if len(first.GetMessages()) == 0 {
			return nil, err
		}
		m = first.Messages[0]
	}
	return Call(ctx, c, commands.OpClaimMessage, &commands.ClaimRequest{Queue: q.name, Id: m.Id, Due: m.Due, Lease: claiming.Lease})
}
