package conn

import (
	"fmt"

	"google.golang.org/grpc/mem"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// codec is the generated encoders and decoders on gRPC's pooled buffers.
type codec struct{}

func (codec) Name() string { return wire.Codec{}.Name() }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	encoded, err := wire.Codec{}.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch message := v.(type) {
	case *wire.Answers: // Each caller decodes its own answer later, so no buffer can be reused.
		return message.UnmarshalVTUnsafe(data.Materialize())
	case commands.Message:
		buf := data.MaterializeToBuffer(mem.DefaultBufferPool())
		defer buf.Free()
		return decode(buf.ReadOnlyData(), message)
	}
	return fmt.Errorf("%T is not one of keyload's messages", v)
}
