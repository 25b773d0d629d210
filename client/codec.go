package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// A Codec turns values into JSON and back. Package protocodec has one for protobuf messages. A
// json.RawMessage never reaches it.
type Codec interface {
	Marshal(value any) ([]byte, error)
	Unmarshal(data []byte, pointer any) error
}

// JSON is the default codec: encoding/json, without its escaping of HTML.
type JSON struct{}

// Marshal refuses a protobuf message that Unmarshal could not read back.
func (JSON) Marshal(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	data := bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
	if m, ok := value.(proto.Message); ok && json.Unmarshal(data, m.ProtoReflect().New().Interface()) != nil {
		return nil, fmt.Errorf("encoding/json could not read this %T back; give the client protocodec.Codec{} as its Codec", value)
	}
	return data, nil
}

// Unmarshal is json.Unmarshal.
func (JSON) Unmarshal(data []byte, pointer any) error { return json.Unmarshal(data, pointer) }

// codec also serves a nil client, whose handles can reduce and decode.
func (c *Client) codec() Codec {
	if c == nil {
		return nil
	}
	return c.conn.Codec
}

// encode passes a json.RawMessage on as it is. The node checks it. A nil codec is JSON.
func encode[T any](codec Codec, value T) ([]byte, error) {
	if raw, ok := any(value).(json.RawMessage); ok {
		return raw, nil
	}
	return orJSON(codec).Marshal(value)
}

func decode[T any](codec Codec, data []byte) (value T, err error) {
	if raw, ok := any(&value).(*json.RawMessage); ok {
		*raw = data
		return value, nil
	}
	err = decodeInto(codec, data, &value)
	return value, err
}

// decodeInto words its own error, since those of codecs and of Unmarshalers can quote the payload.
func decodeInto(codec Codec, data []byte, pointer any) error {
	err := orJSON(codec).Unmarshal(data, pointer)
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		return commands.FormatUnsupported.Errorf("the data has a JSON %s at %q, where %T has a %v; change the type, or read it as json.RawMessage", kind, mismatch.Field, pointer, mismatch.Type)
	}
	return commands.FormatUnsupported.Errorf("the data does not decode into %T (%T); change the type, or read it as json.RawMessage", pointer, err)
}

func orJSON(codec Codec) Codec {
	if codec == nil {
		return JSON{}
	}
	return codec
}
