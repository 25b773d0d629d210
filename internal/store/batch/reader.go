package batch

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/keyload/keyload/internal/varint"
)

// ErrMalformed means that a batch is not such as a Writer makes at that point.
var ErrMalformed = errors.New("the content is malformed")

// The parts of the content, in their order.
const (
	inTable = iota + 1
	inJournal
	inLists
	inIDs
)

// Reader decodes the batches of one content in turn. It gives a sink only what a store can take.
type Reader struct {
	d    varint.Reader
	part int

	name             []byte // The last key, or list.
	records, length  uint64
	hash, hashRecord uint64
}

// Read passes a batch's operations to a sink, up to the first that is malformed.
func (r *Reader) Read(batch []byte, sink Sink) error {
	for r.d = varint.NewReader(batch); r.d.More(); {
		switch op := r.d.Number(); op {
		case opPut:
			if key, value := r.d.Bytes(), r.d.Bytes(); r.require(r.enter(inTable, key) < 0) {
				sink.Put(key, value)
			}
		case opAppend, opAppendShortLived:
			if record := r.d.Bytes(); r.advance(1) {
				sink.Record(r.records, record, op == opAppendShortLived)
			}
		case opSkipRecords:
			if r.advance(r.d.Number()) {
				sink.Records(r.records)
			}
		case opExtend, opExtendSparse:
			r.readLinks(sink, op == opExtendSparse)
		case opIndex:
			r.readID(sink)
		default:
			r.d.Fail()
		}
	}
	if r.d.Failed() {
		return ErrMalformed
	}
	return nil
}

func (r *Reader) require(ok bool) bool {
	if !ok {
		r.d.Fail()
	}
	return !r.d.Failed()
}

// enter moves on to a name in a part, and returns how the one before compares with it.
func (r *Reader) enter(part int, name []byte) (order int) {
	if order = -1; part == r.part {
		order = bytes.Compare(r.name, name)
	}
	r.require(part >= r.part && order <= 0 && len(name) <= MaxKeyBytes)
	r.part, r.name = part, append(r.name[:0], name...)
	return order
}

func (r *Reader) advance(records uint64) bool {
	ok := r.require(r.part <= inJournal && records <= MaxNumber-r.records)
	r.part, r.records = inJournal, r.records+records
	return ok
}

func (r *Reader) readLinks(sink Sink, sparse bool) {
	name, first, count := r.d.Bytes(), r.d.Number(), r.d.Number()
	if r.enter(inLists, name) != 0 {
		r.length = 0
	}
	r.require(first == r.length+1)
	for record := uint64(0); count > 0 && !r.d.Failed(); count-- {
		var gap uint64
		if sparse {
			gap = r.d.Number()
		}
		if record += r.d.Number(); r.require(gap < MaxNumber-r.length && (sparse || record != 0)) {
			r.length += gap + 1
			sink.Link(name, r.length, record)
		}
	}
}

func (r *Reader) readID(sink Sink) {
	encoded, record := r.d.Take(8), r.d.Number()
	if !r.require(0 < record && record <= r.records) {
		return
	}
	if hash := binary.BigEndian.Uint64(encoded); r.require(hash > r.hash || hash == r.hash && record > r.hashRecord) {
		r.part, r.hash, r.hashRecord = inIDs, hash, record
		sink.Index(hash, record)
	}
}
