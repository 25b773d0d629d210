// Package varint writes and reads sequences of unsigned varints and byte strings, of which the
// store's blocks, the log's entries and the messages between members are made.
package varint

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that bytes do not decode.
var ErrMalformed = errors.New("malformed message")

// Append appends numbers for Reader.Number.
func Append(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// AppendBytes appends b after its length, for Reader.Bytes.
func AppendBytes(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// Bool is the number that stands for a truth value.
func Bool(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Reader consumes fields without copying them. From the first malformed one on it yields zeros, so
// one check at the end covers them all.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader starts at the beginning of b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Number reads one varint.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Take reads size bytes.
func (r *Reader) Take(size uint64) []byte {
	if size > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	field := r.rest[:size:size]
	r.rest = r.rest[size:]
	return field
}

// Bytes reads a length and that many bytes.
func (r *Reader) Bytes() []byte { return r.Take(r.Number()) }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Fail declares the input malformed.
func (r *Reader) Fail() { *r = Reader{failed: true} }

// Failed reports whether a field was malformed.
func (r *Reader) Failed() bool { return r.failed }

// End returns ErrMalformed unless exactly the whole input was read.
func (r *Reader) End() error {
	if r.failed || r.More() {
		return ErrMalformed
	}
	return nil
}
