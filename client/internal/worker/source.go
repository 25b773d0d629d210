package worker

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// A Source claims jobs in c's partition, or in all. Once waiting has ended it waits for no more, but it
// still reports what it has claimed, for as long as ctx lasts.
type Source func(ctx context.Context, c *conn.Conn, claiming *commands.Claiming, waiting context.Context) (batch, error)

// A batch is what one receive brought. Its jobs are held for at least lease from since.
type batch struct {
	jobs  []Job
	lease time.Duration
	since time.Time
	// more says that jobs may be due even if it has none, and limited that they must be waited for.
	more, limited bool
	// alone says that its one job must run with no other, and aloneWaiting that such a job waits.
	alone, aloneWaiting bool
}

type reply interface {
	GetLease() *durationpb.Duration
	GetAlone() bool
	GetAloneWaiting() bool
	GetLimited() bool
}

func newBatch(since time.Time, r reply, deliveries int, incomplete bool) batch {
	return batch{
		jobs: make([]Job, 0, deliveries), lease: r.GetLease().AsDuration(), since: since, more: incomplete || deliveries > 0,
		limited: r.GetLimited(), alone: r.GetAlone(), aloneWaiting: r.GetAloneWaiting(),
	}
}

// Queue receives a queue's messages.
func Queue(name string) Source {
	return func(ctx context.Context, c *conn.Conn, claiming *commands.Claiming, waiting context.Context) (batch, error) {
		since, request := time.Now(), &commands.ReceiveRequest{Queue: name, Claiming: claiming}
		received, err := conn.Call(ctx, c, commands.OpReceiveQueue, request, conn.CallOptions{Interrupt: waiting.Done()})
		b := newBatch(since, received, len(received.GetDeliveries()), received.GetIncomplete())
		for _, d := range received.GetDeliveries() {
			b.addMessage(d, d.Partition)
		}
		return b, err
	}
}

func (b *batch) addMessage(d *commands.Delivery, partition string) {
	// A replayed reply lists the claims that have been lost since, without their bodies.
	if len(d.GetData()) > 0 || d.GetRedacted() {
		b.jobs = append(b.jobs, Job{Message: d, Key: d.Key, Attempt: d.Attempt, token: d.Token, partition: partition})
	}
}

// Group receives a group's events.
func Group(name string) Source {
	return func(ctx context.Context, c *conn.Conn, claiming *commands.Claiming, waiting context.Context) (batch, error) {
		since, request := time.Now(), &commands.GroupReceiveRequest{Group: name, Claiming: claiming, Batch: true}
		received, err := conn.Call(ctx, c, commands.OpReceiveGroup, request, conn.CallOptions{Interrupt: waiting.Done()})
		b := newBatch(since, received, len(received.GetDeliveries()), received.GetIncomplete())
		tokenless := 0
		for _, d := range received.GetDeliveries() {
			// A replayed reply lists the claims that have been lost since, without their bodies.
			if e := d.Event; len(e.GetData()) > 0 || e.GetErased() || e.GetRedacted() {
				b.jobs = append(b.jobs, Job{Event: e, Key: cmp.Or(e.Stream, e.Key), Attempt: d.Attempt, partition: d.Partition})
			}
			for size := len(b.jobs) - tokenless; d.Token != "" && tokenless < len(b.jobs); tokenless++ {
				b.jobs[tokenless].token, b.jobs[tokenless].batchSize = d.Token, int32(size)
			}
		}
		return b, err
	}
}
