// Package batch is the form in which content leaves and enters a store: a sequence of operations in
// one fixed order, cut into batches. docs/storage.md lists the operations.
package batch

import (
	"encoding/binary"

	"github.com/keyload/keyload/internal/varint"
)

const (
	// MaxBytes bounds a batch, which ends with the operation that takes it past usualBytes.
	MaxBytes   = 64 << 20
	usualBytes = 128 << 10
	// MaxKeyBytes bounds table keys and list names.
	MaxKeyBytes = 16 << 10
	// MaxNumber bounds the numbers of records, and the positions in lists.
	MaxNumber = 1 << 62

	linksPerOp = 4096
)

// Only content that version 1 cannot have needs the operations after opIndex.
const (
	opAppend = iota + 1
	opPut
	opExtend
	opIndex
	opAppendShortLived
	opSkipRecords
	opExtendSparse
)

// Sink takes a store's content in the order of its methods, and each kind in rising order. The
// bytes are valid only during the call.
type Sink interface {
	Put(key, value []byte)
	Record(n uint64, record []byte, shortLived bool)
	// Records gives the number of the last record, which may be gone.
	Records(last uint64)
	// Link gives an entry of a list. Record 0 says that the list ends with a removed position.
	Link(name []byte, position, record uint64)
	Index(hash, record uint64)
}

// Writer is a Sink that encodes. The batches depend on the content alone.
type Writer struct {
	emit    func(batch []byte) error
	batch   []byte
	err     error
	records uint64

	list   []byte
	length uint64 // Of the list, before links.
	links  []link
}

type link struct{ position, record uint64 }

// NewWriter passes batches to emit, which are valid only during the call.
func NewWriter(emit func(batch []byte) error) *Writer { return &Writer{emit: emit} }

// Err returns the first error of emit, which is not called again.
func (w *Writer) Err() error { return w.err }

// Put implements Sink.
func (w *Writer) Put(key, value []byte) {
	w.added(varint.AppendBytes(varint.AppendBytes(append(w.batch, opPut), key), value))
}

// Record implements Sink.
func (w *Writer) Record(n uint64, record []byte, shortLived bool) {
	w.Records(n - 1)
	op := byte(opAppend)
	if w.records = n; shortLived {
		op = opAppendShortLived
	}
	w.added(varint.AppendBytes(append(w.batch, op), record))
}

// Records implements Sink.
func (w *Writer) Records(last uint64) {
	if last > w.records {
		w.added(varint.Append(w.batch, opSkipRecords, last-w.records))
		w.records = last
	}
}

// Link implements Sink.
func (w *Writer) Link(name []byte, position, record uint64) {
	if string(name) != string(w.list) {
		w.endLinks()
		w.list, w.length = append(w.list[:0], name...), 0
	}
	if w.links = append(w.links, link{position, record}); len(w.links) == linksPerOp {
		w.endLinks()
	}
}

func (w *Writer) endLinks() {
	count := uint64(len(w.links))
	if count == 0 {
		return
	}
	last := w.links[count-1]
	dense := last.position == w.length+count && last.record != 0
	op := byte(opExtendSparse)
	if dense {
		op = opExtend
	}
	b, before := varint.Append(varint.AppendBytes(append(w.batch, op), w.list), w.length+1, count), link{position: w.length}
	for _, l := range w.links {
		if !dense {
			b = binary.AppendUvarint(b, l.position-before.position-1)
		}
		b, before = binary.AppendUvarint(b, l.record-before.record), l
	}
	w.length, w.links = last.position, w.links[:0]
	w.added(b)
}

// Index implements Sink.
func (w *Writer) Index(hash, record uint64) {
	w.endLinks()
	w.added(binary.AppendUvarint(binary.BigEndian.AppendUint64(append(w.batch, opIndex), hash), record))
}

func (w *Writer) added(batch []byte) {
	if w.batch = batch; len(batch) >= usualBytes {
		w.flush()
	}
}

func (w *Writer) flush() {
	if w.err == nil && len(w.batch) > 0 {
		w.err = w.emit(w.batch)
	}
	w.batch = w.batch[:0]
}

// Close emits the last batch.
func (w *Writer) Close() error {
	w.endLinks()
	w.flush()
	return w.err
}
