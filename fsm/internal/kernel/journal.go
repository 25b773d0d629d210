package kernel

import (
	"github.com/keyload/keyload/commands"
)

// UsedIDRecord is a filed record that says only that the ID of its digest is taken.
var UsedIDRecord = Records.Claim('m')

// FiledHeader is the length of what a filed record starts with: its kind, and the suffix of the digest
// that finds it.
const FiledHeader = 1 + len(DigestSuffix{})

// Record returns a journal record that must exist, or nil if the view has failed.
func (v *View) Record(number uint64) []byte {
	record, err := v.Store.Record(number)
	v.Fail(err)
	if len(record) == 0 {
		v.Damaged("record %d is missing", number)
		return nil
	}
	return record
}

// Candidates visits the records that are filed under a digest's hash, which others may share.
func (v *View) Candidates(d Digest, visit func(number uint64, record []byte) bool) {
	var err error
	v.scratch.found, err = v.Store.Find(d.Hash(), v.scratch.found)
	v.Fail(err)
	for _, number := range v.scratch.found {
		if record := v.Record(number); record == nil || !visit(number, record) {
			return
		}
	}
}

// Find returns what follows the digest suffix in the record of this kind that has it, or nil.
func (v *View) Find(kind byte, d Digest) (found []byte) {
	v.Candidates(d, func(_ uint64, record []byte) bool {
		if IsFiled(record, kind, d) {
			found = record[FiledHeader:]
		}
		return found == nil
	})
	return found
}

// IsFiled reports whether a record is of a kind, and filed under a digest.
func IsFiled(record []byte, kind byte, d Digest) bool {
	return len(record) >= FiledHeader && record[0] == kind && DigestSuffix(record[1:]) == d.Suffix()
}

// EncodeFiled is Encode for a record that Find can find.
func (tx *Txn) EncodeFiled(kind byte, d Digest, value commands.Message) []byte {
	return tx.Encode(Filed(kind, d.Suffix()), value)
}

// Filed starts a record that Find can find.
func Filed(kind byte, p DigestSuffix) []byte {
	return append(append(make([]byte, 0, FiledHeader), kind), p[:]...)
}
