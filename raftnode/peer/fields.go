package peer

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that a message does not decode.
var ErrMalformed = errors.New("malformed message")

// AppendNumbers encodes numbers for Fields.Number.
func AppendNumbers(to []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		to = binary.AppendUvarint(to, n)
	}
	return to
}

// Flag is the number that stands for a truth value.
func Flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Fields decodes the messages that are sent too often for JSON. Past a fault it yields zeros, so
// one call of End checks a whole message.
type Fields struct {
	rest []byte
	bad  bool
}

// Decode starts on a message.
func Decode(message []byte) Fields { return Fields{rest: message} }

// Number reads one number.
func (f *Fields) Number() uint64 {
	n, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.rest, f.bad = nil, true
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

// Bytes reads size bytes, without copying them.
func (f *Fields) Bytes(size uint64) []byte {
	if size > uint64(len(f.rest)) {
		f.rest, f.bad = nil, true
		return nil
	}
	field := f.rest[:size:size]
	f.rest = f.rest[size:]
	return field
}

// Rest reads all that is left.
func (f *Fields) Rest() []byte { return f.Bytes(uint64(len(f.rest))) }

// More reports whether anything is left to read.
func (f *Fields) More() bool { return len(f.rest) > 0 }

// End returns ErrMalformed unless exactly the whole message was read.
func (f *Fields) End() error {
	if f.bad || f.More() {
		return ErrMalformed
	}
	return nil
}
