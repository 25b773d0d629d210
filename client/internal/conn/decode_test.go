package conn

import (
	"bytes"
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

func eventPage(events int) []byte {
	page := &commands.EventPage{Cut: &commands.Cut{Incarnation: "incarnation"}}
	for i := range events {
		page.Events = append(page.Events, &commands.Event{
			Set: "orders", Stream: fmt.Sprint("order-", i%50), Id: fmt.Sprintf("%026d", i), Type: "OrderPlaced", Revision: uint64(i), Sequence: uint64(i),
			Time: timestamppb.Now(), Data: bytes.Repeat([]byte("1"), 250),
		})
	}
	return wire.AppendMessage(nil, page)
}

func BenchmarkDecode(b *testing.B) {
	page := eventPage(1000)
	for name, decode := range map[string]func([]byte, commands.Message) error{
		"detached": decode,
		"standard": func(data []byte, m commands.Message) error { return proto.Unmarshal(data, m) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := decode(page, &commands.EventPage{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// fill gives every string and bytes field of a message a value, at any depth.
func fill(m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		value := map[protoreflect.Kind]protoreflect.Value{
			protoreflect.StringKind: protoreflect.ValueOfString(string(field.Name())),
			protoreflect.BytesKind:  protoreflect.ValueOfBytes([]byte(field.Name())),
		}[field.Kind()]
		switch {
		case field.Message() != nil && field.IsList():
			fill(m.Mutable(field).List().AppendMutable().Message())
		case field.Message() != nil:
			fill(m.Mutable(field).Message())
		case value.IsValid() && field.IsList():
			m.Mutable(field).List().Append(value)
		case value.IsValid():
			m.Set(field, value)
		}
	}
}

func TestNoMessageSharesMemoryWithItsBuffer(t *testing.T) {
	tried := 0
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		want, ok := kind.New().Interface().(commands.Message)
		if !ok {
			return true
		}
		tried++
		fill(want.ProtoReflect())
		buf, got := wire.AppendMessage(nil, want), kind.New().Interface().(commands.Message)
		err := decode(buf, got)
		if clear(buf); err != nil || !proto.Equal(got, want) {
			t.Errorf("once its buffer is cleared, a %T is %v (%v)", got, got, err)
		}
		return true
	})
	if tried < 100 {
		t.Errorf("only %d messages were tried", tried)
	}
}
