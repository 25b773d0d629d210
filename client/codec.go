package client

import (
	"google.golang.org/grpc/mem"

	"github.com/keyload/keyload/internal/wire"
)

// codec is wire.Codec on gRPC's pooled buffers.
type codec struct{}

func (codec) Name() string { return wire.Codec{}.Name() }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	encoded, err := wire.Codec{}.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if answers, ok := v.(*wire.Answers); ok { // Each reply is copied when it is decoded.
		return answers.UnmarshalVTUnsafe(data.Materialize())
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	return wire.Codec{}.Unmarshal(buffer.ReadOnlyData(), v)
}
