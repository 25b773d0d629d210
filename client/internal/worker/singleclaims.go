package worker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// claimPoll is how often an idle worker with SingleClaims looks for messages.
const claimPoll = 250 * time.Millisecond

// SingleClaims lists a queue's ready messages, and claims each by its ID.
func SingleClaims(queue string) Source {
	var served atomic.Pointer[string] // The last partition that had jobs.
	served.Store(new(""))
	return func(ctx context.Context, c *conn.Conn, claiming *commands.Claiming, waiting context.Context) (b batch, err error) {
		partitions := []string{c.Scope.Partition}
		if claiming.AllPartitions {
			if partitions, err = readyPartitions(ctx, c.Linearizable(), queue, *served.Load()); err != nil {
				return b, err
			}
		}
		for _, partition := range partitions {
			claimer := singleClaimer{c.Linearizable(), queue, claiming}
			claimer.conn.Scope.Partition = partition
			if err := claimer.claimSome(ctx, waiting, &b); err != nil || len(b.jobs) > 0 {
				served.Store(&partition)
				return b, err
			}
		}
		return b, c.Sleep(ctx, min(claiming.GetWait().AsDuration(), claimPoll), waiting.Done())
	}
}

// readyPartitions returns those with ready messages, in the order in which they follow one.
func readyPartitions(ctx context.Context, c *conn.Conn, queue, after string) (ready []string, err error) {
	for page, err := range conn.Pages(ctx, c, commands.OpListBacklogs, &commands.ListBacklogsRequest{Queue: queue}) {
		if err != nil {
			return nil, err
		}
		for _, b := range page.Backlogs {
			if b.Tally.Ready > b.Tally.Blocked && !b.Paused {
				ready = append(ready, b.Partition)
			}
		}
	}
	next, _ := slices.BinarySearch(ready, after+"\x00")
	return slices.Concat(ready[next:], ready[:next]), nil
}

type singleClaimer struct {
	conn     *conn.Conn
	queue    string
	claiming *commands.Claiming
}

// claimSome goes through the ready messages until it has added some to b.
func (s singleClaimer) claimSome(ctx, waiting context.Context, b *batch) error {
	keys := map[string]bool{}
	repeatsKey := func(m *commands.QueuedMessage) bool {
		seen := keys[m.Key]
		keys[m.Key] = m.Key != ""
		return seen
	}
	for page, err := range conn.Pages(ctx, s.conn, commands.OpListMessages, &commands.ListMessagesRequest{Queue: s.queue, State: "ready"}) {
		if err != nil || waiting.Err() != nil {
			return err
		}
		for messages := range slices.Chunk(slices.DeleteFunc(page.Messages, repeatsKey), int(s.claiming.Max)) {
			b.since = time.Now()
			// One that has been tried may have to run alone, and so is claimed while nothing else is.
			for !s.claiming.Busy && len(b.jobs) == 0 && len(messages) > 0 && messages[0].Attempt > 0 && err == nil {
				err, messages = s.claimEach(ctx, messages[:1], false, b), messages[1:]
			}
			if err == nil && !b.alone {
				err = s.claimEach(ctx, messages, true, b)
			}
			if err != nil || len(b.jobs) > 0 || b.limited {
				return err
			}
		}
	}
	return nil
}

func (s singleClaimer) claimEach(ctx context.Context, messages []*commands.QueuedMessage, busy bool, b *batch) error {
	replies, errs := make([]*commands.Claim, len(messages)), make([]error, len(messages))
	var claims sync.WaitGroup
	for i, m := range messages {
		claims.Go(func() { replies[i], errs[i] = s.claim(ctx, m, busy) })
	}
	claims.Wait()
	for _, reply := range replies {
		b.limited, b.aloneWaiting = b.limited || reply.GetLimited() && !reply.GetAloneWaiting(), b.aloneWaiting || reply.GetAloneWaiting()
		// INVARIANT(worker-handles-only-claimed): Only what a claim was granted for is handled.
		if reply.GetGranted() {
			b.lease, b.alone = reply.Lease.AsDuration(), reply.Alone
			b.addMessage(reply.Delivery, s.conn.Scope.Partition)
		}
	}
	return cmp.Or(errs...)
}

func (s singleClaimer) claim(ctx context.Context, m *commands.QueuedMessage, busy bool) (*commands.Claim, error) {
	if m.Key != "" {
		// The queue is listed by due time, so a key's first message can come after its others.
		request := &commands.ListMessagesRequest{Queue: s.queue, State: "ready", Key: m.Key, Limit: 1}
		first, err := conn.Call(ctx, s.conn, commands.OpListMessages, request, conn.CallOptions{})
		if len(first.GetMessages()) == 0 {
			return nil, err
		}
		m = first.Messages[0]
	}
	return conn.Call(ctx, s.conn, commands.OpClaimMessage, &commands.ClaimRequest{Queue: s.queue, Id: m.Id, Due: m.Due, Lease: s.claiming.Lease, Busy: busy}, conn.CallOptions{})
}
