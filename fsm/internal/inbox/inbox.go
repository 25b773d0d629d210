// Package inbox takes each message from another system once.
package inbox

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Mutations: []kernel.Mutation{kernel.OnMutation((*commands.Mutation).GetInbox, noTarget, markInbox).Growing()}}

var inboxDigest = kernel.Digests.Claim('n') // tenant, database, partition, consumer, message ID

// The inbox is no resource, and needs no grant of its own.
func noTarget(tx *kernel.Txn, _ *commands.Inbox) (*kernel.Resource, error) {
	// INVARIANT(inbox-stays-in-reach): A key for some partitions cannot make another drop a message.
	return nil, tx.RequirePartition()
}

func markInbox(tx *kernel.Txn, _ *kernel.Resource, m *commands.Inbox) (*commands.Result, error) {
	d := kernel.NewKey(inboxDigest).Name(tx.Tenant).Name(tx.Database).Name(tx.Partition().Name).Name(m.Consumer).Last(m.MessageId).Digest()
	// INVARIANT(inbox-marks-once): The effects of an outside message are committed once for each consumer.
	if tx.Marked(d) {
		return nil, commands.DuplicateMessage.Errorf("consumer %q has already handled message %q; acknowledge it at its source, and go on", m.Consumer, m.MessageId)
	}
	tx.Mark(d)
	return &commands.Result{}, nil
}
