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
	b      []byte
	at     int
	failed bool
}

// NewReader starts at the beginning of b.
func NewReader(b []byte) Reader { return Reader{b: b} }

// Number reads one varint.
func (r *Reader) Number() uint64 {
	rest := r.Rest()
	if len(rest) >= 2 && rest[0]&rest[1] < 0x80 { // Most have one byte or two, in no order that a branch could foresee.
		second := uint64(rest[0] >> 7)
		r.at += 1 + int(second)
		return uint64(rest[0]&0x7f) | uint64(rest[1])<<7&-second
	}
	n, size := binary.Uvarint(rest)
	if size <= 0 {
		r.Fail()
		return 0
	}
	r.at += size
	return n
}

// Take reads size bytes.
func (r *Reader) Take(size uint64) []byte {
	rest := r.Rest()
	if size > uint64(len(rest)) {
		r.Fail()
		return nil
	}
	r.at += int(size)
	return rest[:size:size]
}

// Bytes reads a length and that many bytes.
func (r *Reader) Bytes() []byte { return r.Take(r.Number()) }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.b[r.at:] }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return r.at < len(r.b) }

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
