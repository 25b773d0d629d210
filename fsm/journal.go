package fsm

import (
	"github.com/keyload/keyload/commands"
)

// The first byte of a journal record. All but events go on with the proof of their digest.
const (
	eventRecord   = 'e' // a statepb.Event
	stubRecord    = 's' // a proof and a statepb.Stub
	receiptRecord = 'r' // a proof and a statepb.Receipt
	markRecord    = 'm' // a proof alone
)

const filedHeader = 1 + len(proof{})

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
	var err error
	v.scratch.found, err = v.store.Find(d.hash(), v.scratch.found)
	v.fail(err)
	for _, number := range v.scratch.found {
		if record := v.record(number); record == nil || !visit(number, record) {
			return
		}
	}
}

// find returns what follows the proof in the record of this kind that has it, or nil.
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
	return len(record) >= filedHeader && record[0] == kind && proof(record[1:]) == d.proof()
}

func (tx *txn) encodeFiled(kind byte, d digest, value commands.Message) []byte {
	return tx.encode(filed(kind, d.proof()), value)
}

func filed(kind byte, p proof) []byte {
	return append(append(make([]byte, 0, filedHeader), kind), p[:]...)
}

// marked reports whether mark was ever called with this digest.
func (v *view) marked(d digest) bool { return v.find(markRecord, d) != nil }

// mark remembers a digest for ever.
func (tx *txn) mark(d digest) {
	tx.writes.Index(d.hash(), tx.writes.Append(filed(markRecord, d.proof())))
}
