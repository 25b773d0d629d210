package fsm

import (
	"bytes"

	"github.com/keyload/keyload/commands"
)

// The first byte of a journal record. All but events go on with the digest that they are filed under.
const (
	eventRecord   = 'e' // a state.Event
	stubRecord    = 's' // a digest and a state.Stub
	receiptRecord = 'r' // a digest and a state.Receipt
	markRecord    = 'm' // a digest alone
)

const filedHeader = 1 + len(digest{})

func (v *view) record(number uint64) []byte {
	record, err := v.store.Record(number)
	v.fail(err)
	if len(record) == 0 {
		v.damaged("record %d is missing", number)
		return nil
	}
	return record
}

// candidates visits the records that are filed under a digest's hash, which others may share.
func (v *view) candidates(d digest, visit func(number uint64, record []byte) bool) {
	v.fail(v.store.Find(d.hash(), func(number uint64) bool {
		record := v.record(number)
		return record != nil && visit(number, record)
	}))
}

// find returns what follows the digest in the record of this kind that has it, or nil.
func (v *view) find(kind byte, d digest) (found []byte) {
	v.candidates(d, func(_ uint64, record []byte) bool {
		if isFiled(record, kind, d) {
			found = record[filedHeader:]
		}
		return found == nil
	})
	return found
}

func isFiled(record []byte, kind byte, d digest) bool {
	return len(record) >= filedHeader && record[0] == kind && bytes.Equal(record[1:filedHeader], d[:])
}

func (tx *txn) encodeFiled(kind byte, d digest, value commands.Message) []byte {
	header := [filedHeader]byte{kind}
	copy(header[1:], d[:])
	return tx.encode(header[:], value)
}

// marked reports whether mark was ever called with this digest.
func (v *view) marked(d digest) bool { return v.find(markRecord, d) != nil }

// mark remembers a digest for ever.
func (tx *txn) mark(d digest) {
	tx.buffer = append(append(tx.buffer[:0], markRecord), d[:]...)
	tx.writes.Index(d.hash(), tx.writes.Append(tx.buffer))
}
