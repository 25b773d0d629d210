package worker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// claimPoll is how often an idle worker with SingleClaims looks for messages.
const claimPoll = 250 * time.Millisecond

// SingleClaims lists a queue's ready messages, and claims each by its ID.
func SingleClaims(queue string) Source {
	return func(ctx context.Context, c *conn.Conn, claiming *commands.Claiming, waiting context.Context) (batch, error) {
		claimer, keys := singleClaimer{c.Linearizable(), queue, claiming.Lease}, map[string]bool{}
		repeatsKey := func(m *commands.QueuedMessage) bool {
			seen := keys[m.Key]
			keys[m.Key] = m.Key != ""
			return seen
		}
		for page, err := range conn.Pages(ctx, claimer.conn, commands.OpListMessages, &commands.ListMessagesRequest{Queue: queue, State: "ready"}) {
			if err != nil || waiting.Err() != nil {
				return batch{}, err
			}
			for messages := range slices.Chunk(slices.DeleteFunc(page.Messages, repeatsKey), int(claiming.Max)) {
				if b, err := claimer.claimEach(ctx, messages); err != nil || len(b.jobs) > 0 {
					return b, err
				}
			}
		}
		return batch{}, c.Sleep(ctx, min(claiming.GetWait().AsDuration(), claimPoll), waiting.Done())
	}
}

type singleClaimer struct {
	conn  *conn.Conn
	queue string
	lease *durationpb.Duration
}

func (s singleClaimer) claimEach(ctx context.Context, messages []*commands.QueuedMessage) (batch, error) {
	b := batch{since: time.Now()}
	replies, errs := make([]*commands.Claim, len(messages)), make([]error, len(messages))
	var claims sync.WaitGroup
	for i, m := range messages {
		claims.Go(func() { replies[i], errs[i] = s.claim(ctx, m) })
	}
	claims.Wait()
	for _, reply := range replies {
		// INVARIANT(worker-handles-only-claimed): Only what a claim was granted for is handled.
		if reply.GetGranted() {
			b.lease = reply.Lease.AsDuration()
			b.addMessage(reply.Delivery)
		}
	}
	return b, cmp.Or(errs...)
}

func (s singleClaimer) claim(ctx context.Context, m *commands.QueuedMessage) (*commands.Claim, error) {
	if m.Key != "" {
		// The queue is listed by due time, so a key's first message can come after its others.
		request := &commands.ListMessagesRequest{Queue: s.queue, State: "ready", Key: m.Key, Limit: 1}
		first, err := conn.Call(ctx, s.conn, commands.OpListMessages, request, conn.CallOptions{})
		if len(first.GetMessages()) == 0 {
			return nil, err
		}
		m = first.Messages[0]
	}
	return conn.Call(ctx, s.conn, commands.OpClaimMessage, &commands.ClaimRequest{Queue: s.queue, Id: m.Id, Due: m.Due, Lease: s.lease}, conn.CallOptions{})
}
