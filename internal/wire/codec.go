package wire

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// Codec is a gRPC codec that uses the generated encoders of keyload's messages. What it decodes
// shares no memory with its input.
type Codec struct{}

// Name is that of the standard codec, whose wire format this one shares.
func (Codec) Name() string { return "proto" }

// Marshal encodes a protobuf message.
func (Codec) Marshal(v any) ([]byte, error) {
	switch m := v.(type) {
	case commands.Message:
		return m.MarshalVT()
	case proto.Message:
		return proto.Marshal(m)
	}
	return nil, fmt.Errorf("%T is not a protobuf message", v)
}

// Unmarshal decodes a protobuf message.
func (Codec) Unmarshal(data []byte, v any) error {
	switch m := v.(type) {
	case commands.Message:
		return DecodeCopy(data, m)
	case proto.Message:
		return proto.Unmarshal(data, m)
	}
	return fmt.Errorf("%T is not a protobuf message", v)
}

// AnyOrderKey, in the metadata of a session, lets its writes pass each other.
const AnyOrderKey = "keyload-any-order"

// The addresses of the Wire service's calls on gRPC.
const (
	SessionPath = "/keyload.v1.Wire/Session"
	BackupPath  = "/keyload.v1.Wire/Backup"
)
