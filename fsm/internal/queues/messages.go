package queues

import (
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

var (
	messageDigest  = kernel.Digests.Claim('q') // partition number, resource number, message ID
	messageRecord  = kernel.Records.Claim('q') // filed: a statepb.Message. Once that is finished, it becomes a mark.
	numberedRecord = kernel.Records.Claim('Q') // a statepb.Message whose ID holds the record's number
)

// message is a journal record with a body. Its row's ID is that record's number.
type message struct {
	numbered      bool
	suffix        kernel.DigestSuffix // Unless it is numbered.
	id            string
	data, headers []byte
	uniqueKey     string
	scopedKey     bool
}

// scopeOf names what a message's ID is unique in.
func scopeOf(queue *kernel.Resource) kernel.Key {
	return append(make(kernel.Key, 0, 64), messageDigest).Number(queue.Partition.Id).Number(queue.Id)
}

func appendMessage(tx *kernel.Txn, queue *kernel.Resource, m *statepb.Message, numbered bool) (number uint64) {
	if numbered {
		return tx.Writes.AppendShortLived(tx.Encode([]byte{numberedRecord}, m))
	}
	d := scopeOf(queue).Last(m.Id).Digest()
	if record := tx.EncodeFiled(messageRecord, d, m); tx.Follows(rule.MadeIDsLeaveNothing) {
		number = tx.Writes.AppendShortLived(record)
	} else {
		number = tx.Writes.Append(record)
	}
	tx.Writes.Index(d.Hash(), number)
	listNamed(tx, queue, number)
	return number
}

// findMessage reports whether a queue is known to have held an ID, and gives its row's ID while it does.
func findMessage(v *kernel.View, queue *kernel.Resource, id string) (row uint64, known bool) {
	scope := scopeOf(queue)
	if number := kernel.NumberIn(scope, id); number != 0 && number <= v.Store.Records() && v.Follows(rule.MadeIDsLeaveNothing) {
		held, err := delivery.QueueRows(v, queue).Get(number)
		// INVARIANT(made-id-names-one-message): A number that was given out again after a restore finds no other message.
		if v.Fail(err); held != nil && loadMessage(v, number).id == id {
			return number, true
		}
		// INVARIANT(made-message-id-stays-taken): An incarnation knows the IDs that it made, with no record of them.
		if id == v.NumberedID(scope, number) {
			return 0, true
		}
	}
	d := scope.Last(id).Digest()
	v.Candidates(d, func(number uint64, record []byte) bool {
		if kernel.IsFiled(record, messageRecord, d) {
			row = number
		}
		known = row != 0 || kernel.IsFiled(record, kernel.UsedIDRecord, d)
		return !known
	})
	return row, known
}

// loadMessage returns the message of a row. It points into the view.
func loadMessage(v *kernel.View, row uint64) (m message) {
	record := v.Record(row)
	switch {
	case len(record) > 0 && record[0] == numberedRecord:
		m.numbered, record = true, record[1:]
	case len(record) >= kernel.FiledHeader && record[0] == messageRecord:
		m.suffix, record = kernel.DigestSuffix(record[1:]), record[kernel.FiledHeader:]
	default:
		v.Damaged("record %d is no message", row)
		return m
	}
	var stored statepb.Message
	v.Decoded(stored.UnmarshalVTUnsafe(record))
	m.id, m.data, m.headers, m.uniqueKey, m.scopedKey = stored.Id, stored.Data, stored.Headers, stored.UniqueKey, stored.ScopedKey
	return m
}
