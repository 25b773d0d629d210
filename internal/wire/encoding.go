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

// Append appends a reply in this encoding to dst.
func (e Encoding) Append(dst []byte, reply commands.Message) []byte {
	if e == Protobuf {
		return AppendMessage(dst, reply)
	}
	return commands.AppendJSON(dst, reply)
}

// Size is how many bytes Append appends.
func (e Encoding) Size(reply commands.Message) int {
	if e == Protobuf {
		return reply.SizeVT()
	}
	return commands.SizeJSON(reply)
}

// AppendMessage appends a message in protobuf to dst.
func AppendMessage(dst []byte, m commands.Message) []byte {
	size := m.SizeVT()
	dst = slices.Grow(dst, size)[:len(dst)+size]
	_, _ = m.MarshalToSizedBufferVT(dst) // It fills the end, and has no way to fail.
	return dst
}

// DecodeCopy fills a message from protobuf, and shares no memory with data. Its fields share one
// copy, so nothing may append to them.
func DecodeCopy(data []byte, into commands.Message) error {
	return into.UnmarshalVTUnsafe(slices.Clone(data))
}
