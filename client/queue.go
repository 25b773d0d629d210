package client

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"log/slog"
	"time"

	"github.com/keyload/keyload/client/internal/worker"
	"github.com/keyload/keyload/commands"
)

// A Queue holds messages of type T.
type Queue[T any] struct {
	client *Client
	name   string
}

// NewQueue names a queue in the client's scope. It exists from its first write.
func NewQueue[T any](c *Client, name string) *Queue[T] { return &Queue[T]{client: c, name: name} }

// Enqueue adds a message.
func (q *Queue[T]) Enqueue(value T, options ...EnqueueOption) Mutation {
	data, err := encode(q.client.codec(), value)
	o := collect(options)
	if err := cmp.Or(err, o.check(1)); err != nil {
		return Mutation{err: err}
	}
	return q.client.mutation(&commands.Mutation{Enqueue: &commands.Enqueue{
		Queue: q.name, Id: o.id(0), Key: o.key, Data: data, Headers: o.headers,
		Delay: o.delay, Due: o.due, Expires: o.expires, SkipKnown: o.skipKnown,
		Priority: o.priority, UniqueKey: o.uniqueKey, OnDuplicate: string(o.onDuplicate),
	}}, nil)
}

// Cancel removes a message in any state. One that is gone is no error.
func (q *Queue[T]) Cancel(id string) Mutation {
	return q.client.mutation(&commands.Mutation{Cancel: &commands.Cancel{Queue: q.name, Id: id}}, nil)
}

// Erase is Cancel that has the message leave the disks, and holds after a restore to an earlier point.
// It needs the permission purge.
func (q *Queue[T]) Erase(id string) Mutation {
	return q.client.mutation(&commands.Mutation{EraseMessage: &commands.EraseMessage{Queue: q.name, Id: id}}, nil)
}

// Configure changes the settings that are given, and keeps the rest.
func (q *Queue[T]) Configure(ctx context.Context, settings *commands.Settings) error {
	return q.client.configure(ctx, "queue", q.name, settings)
}

// QueueInfo counts a queue's messages by state.
type QueueInfo struct {
	Ready, Scheduled, Leased, Dead uint64
	// Blocked counts those of the ready that wait behind a dead or backing-off message of their key.
	Blocked uint64
	// Oldest is how long the oldest ready message has been due.
	Oldest time.Duration
	Paused bool
}

// Info counts the queue's messages.
func (q *Queue[T]) Info(ctx context.Context) (QueueInfo, error) {
	info, err := Call(ctx, q.client, commands.OpGetQueue, &commands.QueueRequest{Queue: q.name})
	if err != nil {
		return QueueInfo{}, err
	}
	return QueueInfo{
		Ready: info.Ready, Scheduled: info.Scheduled, Leased: info.Leased, Dead: info.Dead, Blocked: info.GetBlocked(),
		Oldest: info.Oldest.AsDuration(), Paused: info.GetPaused(),
	}, nil
}

// Pause stops the queue's deliveries in the partition that the client names, or with none in all.
// Workers wait, and finish what they hold.
func (q *Queue[T]) Pause(ctx context.Context) error {
	_, err := Call(ctx, q.client, commands.OpPauseQueue, &commands.QueueRequest{Queue: q.name})
	return err
}

// Resume undoes a Pause of the same scope.
func (q *Queue[T]) Resume(ctx context.Context) error {
	_, err := Call(ctx, q.client, commands.OpResumeQueue, &commands.QueueRequest{Queue: q.name})
	return err
}

// A Message is a queued message, as List shows it.
type Message[T any] struct {
	ID, Key string
	// Data is left as JSON, so that a message that died because it does not decode can be listed.
	Data, Headers json.RawMessage
	// Due is when it can next be claimed.
	Due time.Time
	// Attempt counts the deliveries so far.
	Attempt uint32
	// Error is why its last attempt failed, or why it is dead.
	Error string
	// Redacted says that protected fields were left out.
	Redacted  bool
	Priority  int
	UniqueKey string
	// BlockedBy is the ID of the dead or backing-off message that it waits behind.
	BlockedBy string
	Death

	codec Codec
}

// Decode returns the message's data as its handler would get it.
func (m Message[T]) Decode() (T, error) { return decode[T](m.codec, m.Data) }

func (q *Queue[T]) newMessage(m *commands.QueuedMessage) (Message[T], error) {
	message := Message[T]{ID: m.Id, Key: m.Key, Data: m.Data, Headers: m.Headers, Due: timeOrZero(m.Due), Attempt: m.Attempt, Error: m.Error, Redacted: m.Redacted, codec: q.client.codec()}
	message.Priority, message.UniqueKey, message.BlockedBy, message.Death = int(m.Priority), m.UniqueKey, m.BlockedBy, newDeath(m.Died, m.Cause)
	return message, nil
}

// List yields the messages that are "ready", "blocked", "scheduled", "leased" or "dead", and claims none.
func (q *Queue[T]) List(ctx context.Context, state string) iter.Seq2[Message[T], error] {
	request := &commands.ListMessagesRequest{Queue: q.name, State: state}
	return items(Pages(ctx, q.client, commands.OpListMessages, request), (*commands.MessageList).GetMessages, q.newMessage)
}

// ListPage is one page of List.
func (q *Queue[T]) ListPage(ctx context.Context, state string, limit int, cursor string) (Page[Message[T]], error) {
	request := &commands.ListMessagesRequest{Queue: q.name, State: state, Limit: pageLimit(limit), Cursor: cursor}
	return page(ctx, q.client, commands.OpListMessages, request, (*commands.MessageList).GetMessages, q.newMessage)
}

// An InspectedMessage is a message with all that is known of it. Of one that is finished, only the ID is left.
type InspectedMessage[T any] struct {
	Message[T]
	Progress
	// Behind is the ID of the first message of its key, unless that is this one.
	Behind string
}

// Inspect shows one message.
func (q *Queue[T]) Inspect(ctx context.Context, id string) (InspectedMessage[T], error) {
	found, err := Call(ctx, q.client, commands.OpInspectMessage, &commands.InspectMessageRequest{Queue: q.name, Id: id})
	if err != nil {
		return InspectedMessage[T]{}, err
	}
	message, err := q.newMessage(found.Message)
	return InspectedMessage[T]{message, newProgress(found.State, found.Errors), found.Behind}, err
}

// RetryNow makes due those of the messages that are scheduled, and returns how many that were.
func (q *Queue[T]) RetryNow(ctx context.Context, ids ...string) (uint64, error) {
	return countAll(ctx, q.client, commands.OpRetryMessages, &commands.RetryMessagesRequest{Queue: q.name, Ids: ids})
}

// RedriveAll makes every message that is dead now due again, and returns how many that were.
func (q *Queue[T]) RedriveAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, q.client, commands.OpRedriveQueue, &commands.DeadMessagesRequest{Queue: q.name, All: true})
}

// DiscardAll removes every message that is dead now for good, and returns how many that were.
func (q *Queue[T]) DiscardAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, q.client, commands.OpDiscardQueue, &commands.DeadMessagesRequest{Queue: q.name, All: true})
}

// Work hands the queue's messages to handle until ctx ends: those that share a key one after
// another and in order, the others side by side. It outlasts failures of nodes.
//
// When ctx ends it takes no more, releases what it has not started, waits for the running handlers,
// acknowledges what they finished and returns nil. It stops in the same way, but with an error, if
// the cluster refuses it.
func (q *Queue[T]) Work(ctx context.Context, handle Handler[T], options ...QueueWorkOption) error {
	o, source := collectWork(options, slog.String("queue", q.name)), worker.Queue(q.name)
	if o.singleClaims {
		source = worker.SingleClaims(q.name)
	}
	return work(ctx, q.client, o.Config, source, func(j *worker.Job) (T, error) { return decode[T](q.client.codec(), j.Message.Data) }, handle)
}

// countAll runs a redrive, a discard or a retry to its end, and returns how many items it dealt with.
func countAll[Q commands.Request](ctx context.Context, c *Client, op commands.Op[Q, *commands.Count], request Q) (uint64, error) {
	var total uint64
	for reply, err := range Pages(ctx, c, op, request) {
		if err != nil {
			return total, err
		}
		total += reply.Count
	}
	return total, nil
}
