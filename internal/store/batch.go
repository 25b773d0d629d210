package store

import (
	"encoding/binary"

	"github.com/keyload/keyload/internal/varint"
)

// A batch is a sequence of operations: the form in which content leaves and enters a store.
const (
	batchBytes = 128 << 10
	// MaxBatchBytes bounds a batch, which ends with the operation that takes it past batchBytes.
	MaxBatchBytes = 64 << 20
)

const (
	opAppend = iota + 1
	opPut
	opExtend
	opIndex
	opRewrite // This and the next occur only in a compaction's spool.
	opDelete
)

// Sink receives the operations of a batch. A Txn is one.
type Sink interface {
	Append(record []byte) uint64
	Rewrite(n uint64, record []byte)
	Put(key, value []byte)
	Delete(key []byte)
	Extend(name []byte, position, record uint64)
	Index(hash, record uint64)
}

// ReadBatch passes the operations of a batch to a sink, up to the first that is malformed.
func ReadBatch(batch []byte, sink Sink) error {
	d := varint.NewReader(batch)
	for d.More() {
		switch d.Number() {
		case opAppend:
			if record := d.Bytes(); !d.Failed() {
				sink.Append(record)
			}
		case opPut:
			if key, value := d.Bytes(), d.Bytes(); !d.Failed() {
				sink.Put(key, value)
			}
		case opExtend:
			name, position, count := d.Bytes(), d.Number(), d.Number()
			for record := uint64(0); count > 0 && !d.Failed(); count, position = count-1, position+1 {
				if record += d.Number(); !d.Failed() {
					sink.Extend(name, position, record)
				}
			}
		case opIndex:
			if hash, record := d.Take(8), d.Number(); !d.Failed() {
				sink.Index(binary.BigEndian.Uint64(hash), record)
			}
		case opRewrite:
			if n, record := d.Number(), d.Bytes(); !d.Failed() {
				sink.Rewrite(n, record)
			}
		case opDelete:
			if key := d.Bytes(); !d.Failed() {
				sink.Delete(key)
			}
		default:
			d.Fail()
		}
	}
	if d.Failed() {
		return corrupt("malformed batch")
	}
	return nil
}

// batcher encodes operations. Its methods report whether all is well so far.
type batcher struct {
	emit  func(batch []byte) error
	batch []byte
	err   error
}

func (b *batcher) record(record []byte) bool {
	return b.added(varint.AppendBytes(append(b.batch, opAppend), record))
}

func (b *batcher) rewrite(n uint64, record []byte) bool {
	return b.added(varint.AppendBytes(binary.AppendUvarint(append(b.batch, opRewrite), n), record))
}

// set deletes the key if the value is nil.
func (b *batcher) set(key, value []byte) bool {
	if value == nil {
		return b.added(varint.AppendBytes(append(b.batch, opDelete), key))
	}
	return b.added(varint.AppendBytes(varint.AppendBytes(append(b.batch, opPut), key), value))
}

func (b *batcher) extend(name []byte, position uint64, records []uint64) bool {
	op := binary.AppendUvarint(varint.AppendBytes(append(b.batch, opExtend), name), position)
	return b.added(appendDeltas(binary.AppendUvarint(op, uint64(len(records))), records))
}

func (b *batcher) index(x id) bool {
	return b.added(binary.AppendUvarint(binary.BigEndian.AppendUint64(append(b.batch, opIndex), x.hash), x.record))
}

func (b *batcher) added(batch []byte) bool {
	b.batch = batch
	if len(batch) >= batchBytes {
		return b.flush() == nil
	}
	return b.err == nil
}

func (b *batcher) flush() error {
	if b.err == nil && len(b.batch) > 0 {
		b.err = b.emit(b.batch)
	}
	b.batch = b.batch[:0]
	return b.err
}
