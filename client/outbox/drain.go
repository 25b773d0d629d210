// Package outbox carries a queue's messages to the outside. A service enqueues a message in the
// same commit as the change that it announces, and any number of drains publish it.
//
//   - Nothing is published without a claim, and no two claims of a message overlap.
//   - A slow publish keeps its claim. If it cannot, its context ends before the claim does.
//   - When a drain stops, it acknowledges what it published and releases what it had not started.
//   - A message is repeated, under the same idempotency key, only if its publish or its ack was not confirmed.
package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// A Message is one delivery of a queued message. Its ID is unique in its queue and partition.
type Message struct {
	ID, Key       string
	Partition     string
	Data, Headers json.RawMessage
	// Attempt counts the deliveries, from 1.
	Attempt uint32
	// IdempotencyKey is the same in each attempt, and no other message of any queue has it.
	IdempotencyKey string
}

// A Publisher returns nil once the outside has taken the message. It must give up when ctx ends.
// It can wrap its error with client.RetryAfter or client.Permanent, or return client.Snooze.
type Publisher func(ctx context.Context, message Message) error

// Drain publishes a queue's messages until ctx ends, and then stops as client.Queue.Work does.
// Messages that share a key are published one after another, in order.
//
// If a message lacks its protected fields, because the key has no raw permission, Drain releases
// it and stops with PermissionDenied.
func Drain(ctx context.Context, c *client.Client, queue string, publish Publisher, options ...client.QueueWorkOption) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	refusal := commands.PermissionDenied.Errorf("messages of the queue %q have protected fields, and would be published without them; use a key with the raw permission", queue)
	err := client.NewQueue[json.RawMessage](c, queue).Work(ctx, func(ctx context.Context, job *client.Job[json.RawMessage]) error {
		// INVARIANT(outbox-refuses-redacted): A message is published whole or not at all.
		if job.Redacted {
			stop(refusal)
			return client.ErrStopped
		}
		return publish(ctx, Message{
			ID: job.ID, Key: job.Key, Partition: cmp.Or(job.Client.Scope().Partition, commands.Default),
			Data: job.Data, Headers: job.Headers, Attempt: job.Attempt, IdempotencyKey: job.IdempotencyKey,
		})
	}, options...)
	if errors.Is(context.Cause(ctx), refusal) {
		return errors.Join(refusal, err)
	}
	return err
}
