// Package inbox takes each message from another system once.
package inbox

import (
	"bytes"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Mutations: []kernel.Mutation{kernel.OnMutation((*commands.Mutation).GetInbox, noTarget, markInbox).Growing()},
	Cleanup:   kernel.Cleanup{SweepPrefix: kernel.Key{marksTable}, Sweep: sweep},
}

var (
	inboxDigest = kernel.Digests.Claim('n') // tenant, database, partition, its floor if it has one, consumer, message ID
	// marksTable holds the length of the list of the same name, which has the marks of a partition.
	marksTable = kernel.Tables.Claim(kernel.Lists.Claim('I')) // tenant, database, partition, its floor
)

// The inbox is no resource, and needs no grant of its own.
func noTarget(tx *kernel.Txn, _ *commands.Inbox) (*kernel.Resource, error) {
	// INVARIANT(inbox-stays-in-reach): A key for some partitions cannot make another drop a message.
	return nil, tx.RequirePartition()
}

func markInbox(tx *kernel.Txn, _ *kernel.Resource, m *commands.Inbox) (*commands.Result, error) {
	p := tx.Partition()
	scope := within(inboxDigest, p)
	if p.Floor != 0 {
		scope = append(scope, 0).Number(p.Floor) // No consumer's name starts so.
	}
	d := scope.Name(m.Consumer).Last(m.MessageId).Digest()
	// INVARIANT(inbox-marks-once): The effects of an outside message are committed once for each consumer.
	if tx.Find(kernel.UsedIDRecord, d) != nil {
		return nil, commands.DuplicateMessage.Errorf("consumer %q has already handled message %q; acknowledge it at its source, and go on", m.Consumer, m.MessageId)
	}
	record := tx.Writes.Append(kernel.Filed(kernel.UsedIDRecord, d.Suffix()))
	if tx.Writes.Index(d.Hash(), record); tx.Follows(rule.KeptIDsAreListed) {
		marks := within(marksTable, p).Number(p.Floor)
		length, _ := kernel.CutNumber(tx.Get(marks))
		tx.Writes.Extend(marks, length+1, record)
		tx.Writes.Put(marks, kernel.Key(nil).Number(length+1))
	}
	return &commands.Result{}, nil
}

func within(kind byte, p *kernel.Partition) kernel.Key {
	return kernel.NewKey(kind).Name(p.Tenant).Name(p.Database).Name(p.Name)
}

// sweep removes the marks of a partition that was deleted.
func sweep(tx *kernel.Txn, rest kernel.Key) {
	parts := bytes.SplitN(rest, []byte{0}, 4)
	if floor, _ := kernel.CutNumber(parts[3]); floor == tx.PartitionNamed(string(parts[2])).Floor {
		return
	}
	marks := append(kernel.Key{marksTable}, rest...)
	if tx.RemoveListed(marks, nil); tx.StepLeft() > 0 {
		tx.Writes.Delete(marks)
	}
}
