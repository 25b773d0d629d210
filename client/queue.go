package client

import (
	"context"
	"iter"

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
