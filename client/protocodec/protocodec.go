// Package protocodec stores protobuf messages in their canonical JSON form, so that indexes,
// protected fields and other languages can read them.
package protocodec

import (
	"reflect"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client"
)

// Codec is a client.Codec for handles of pointers to messages. Other values go to client.JSON.
type Codec struct{}

// Marshal encodes a value.
func (Codec) Marshal(value any) ([]byte, error) {
	if m, ok := value.(proto.Message); ok {
		return protojson.Marshal(m)
	}
	return client.JSON{}.Marshal(value)
}

// Unmarshal ignores fields that a message does not know, which a newer program may have written.
func (Codec) Unmarshal(data []byte, pointer any) error {
	target := reflect.ValueOf(pointer).Elem()
	typed, ok := target.Interface().(proto.Message)
	if !ok {
		return client.JSON{}.Unmarshal(data, pointer)
	}
	m := typed.ProtoReflect().New().Interface()
	target.Set(reflect.ValueOf(m))
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m)
}

// Event makes an event of a message, with its full name as the event's type. It needs no codec.
type Event[M proto.Message] struct{ Message M }

// EventType returns a name such as "shop.v1.OrderPlaced".
func (e Event[M]) EventType() string { return string(e.Message.ProtoReflect().Descriptor().FullName()) }

// MarshalJSON encodes the message.
func (e Event[M]) MarshalJSON() ([]byte, error) { return Codec{}.Marshal(e.Message) }

// UnmarshalJSON decodes the message.
func (e *Event[M]) UnmarshalJSON(data []byte) error { return Codec{}.Unmarshal(data, &e.Message) }
