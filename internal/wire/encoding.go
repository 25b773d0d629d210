// Package wire is how messages travel between the client, the server and the log: their encodings,
// the gRPC codec, and the envelopes of a session and a backup.
package wire

import (
	"slices"

	"github.com/keyload/keyload/commands"
)

// Encoding is the form in which a caller receives a reply, and so the one that a page must fit.
type Encoding uint8

// The encodings.
const (
	Protobuf Encoding = iota
	JSON
)

// Encode returns a message in this encoding.
func (e Encoding) Encode(m commands.Message) ([]byte, error) { return e.EncodeIn(nil, m) }

// EncodeIn is Encode that may use the memory of spare.
func (e Encoding) EncodeIn(spare []byte, m commands.Message) ([]byte, error) {
	if e == Protobuf {
		return AppendMessage(spare[:0], m), nil
	}
	return commands.EncodeJSON(m)
}

// AppendMessage appends a message in protobuf to dst.
func AppendMessage(dst []byte, m commands.Message) []byte {
	size := m.SizeVT()
	dst = slices.Grow(dst, size)[:len(dst)+size]
	_, _ = m.MarshalToSizedBufferVT(dst) // It fills the end, and has no way to fail.
	return dst
}

// DecodeCopy fills a message from protobuf, and shares no memory with data.
func DecodeCopy(data []byte, into commands.Message) error {
	return into.UnmarshalVTUnsafe(slices.Clone(data))
}

// Fits reports whether a reply that lists this many items takes at most limit bytes.
func (e Encoding) Fits(reply commands.Message, items, limit int) bool {
	size := reply.SizeVT()
	if e == Protobuf {
		return size <= limit
	}
	// Most pages are far below their limit, and need not be encoded to know it. An escape makes
	// six bytes of one, and no item has a kilobyte of field names.
	if 6*size+1024*(items+1) <= limit {
		return true
	}
	encoded, err := commands.EncodeJSON(reply)
	return err == nil && len(encoded) <= limit
}
