package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/keyload/keyload/commands"
)

// encodeJSON passes a json.RawMessage on as it is. The node checks it.
func encodeJSON[T any](value T) ([]byte, error) {
	if raw, ok := any(value).(json.RawMessage); ok {
		return raw, nil
	}
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}

func decodeJSON[T any](data []byte) (value T, err error) {
	if raw, ok := any(&value).(*json.RawMessage); ok {
		*raw = data
		return value, nil
	}
	err = decodeInto(data, &value)
	return value, err
}

// decodeInto words its own error, since those of the json package and of Unmarshalers can quote
// the payload.
func decodeInto(data []byte, pointer any) error {
	err := json.Unmarshal(data, pointer)
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		return commands.FormatUnsupported.Errorf("the data has a JSON %s at %q, where %T has a %v; change the type, or read it as json.RawMessage", kind, mismatch.Field, pointer, mismatch.Type)
	}
	return commands.FormatUnsupported.Errorf("the data does not decode into %T (%T); change the type, or read it as json.RawMessage", pointer, err)
}
