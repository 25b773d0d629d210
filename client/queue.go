package client

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/keyload/keyload/commands"
)

// A Queue holds messages of type T, as encoding/json writes them.
type Queue[T any] struct {
	client *Client
	name   string
}

// NewQueue names a queue in the client's scope. It exists from its first write.
func NewQueue[T any](c *Client, name string) *Queue[T] { return &Queue[T]{client: c, name: name} }

// Enqueue adds a message. It takes ID, SkipKnown, Key, Headers, Delay, Due and Expires.
func (q *Queue[T]) Enqueue(value T, options ...Option) Mutation {
	data, err := encodeJSON(value)
	return q.client.mutation(&commands.Mutation{Enqueue: &commands.Enqueue{Queue: q.name, Data: data}}, err, options)
}

// Cancel removes a message in any state. One that is gone is no error.
func (q *Queue[T]) Cancel(id string) Mutation {
	return q.client.mutation(&commands.Mutation{Cancel: &commands.Cancel{Queue: q.name, Id: id}}, nil, nil)
}

// Configure changes the settings that are given, and keeps the rest.
func (q *Queue[T]) Configure(ctx context.Context, settings *commands.Settings) error {
	return q.client.configure(ctx, "queue", q.name, settings)
}

// Info counts the queue's messages by state.
func (q *Queue[T]) Info(ctx context.Context) (*commands.QueueInfo, error) {
	return Call(ctx, q.client, commands.OpGetQueue, &commands.QueueRequest{Queue: q.name})
}

// List yields the messages that are "ready", "scheduled", "leased" or "dead", and claims none.
func (q *Queue[T]) List(ctx context.Context, state string) iter.Seq2[*commands.QueuedMessage, error] {
	request := &commands.ListMessagesRequest{Queue: q.name, State: state}
	return Items(Pages(ctx, q.client, commands.OpListMessages, request), (*commands.MessageList).GetMessages)
}

// RedriveAll makes every dead message due again, and returns how many that were.
func (q *Queue[T]) RedriveAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, q.client, commands.OpRedriveQueue, &commands.DeadMessagesRequest{Queue: q.name, All: true})
}

// DiscardAll removes every dead message for good, and returns how many that were.
func (q *Queue[T]) DiscardAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, q.client, commands.OpDiscardQueue, &commands.DeadMessagesRequest{Queue: q.name, All: true})
}

// Work hands the queue's messages to handle until ctx ends: those that share a key one after
// another and in order, the others side by side. It outlasts failures of nodes.
//
// When ctx ends it takes no more, releases what it has not started, waits for the running handlers,
// acknowledges what they finished and returns nil. It stops in the same way, but with an error, if
// the cluster refuses it.
func (q *Queue[T]) Work(ctx context.Context, handle Handler[T], options ...WorkOption) error {
	o, err := newWorkOptions(options)
	if err != nil {
		return err
	}
	source := q.receive
	if o.singleClaims {
		source = q.claimSingly
	}
	o.log = o.log.With("queue", q.name)
	return work(ctx, q.client, o, source, adapt(handle, func(c *claim) (T, error) { return decodeJSON[T](c.data) }))
}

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
