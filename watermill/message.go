// Package watermill is a Publisher and a Subscriber for Watermill, on keyload's topics and groups.
package watermill

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/keyload/keyload/commands"
)

// The metadata of a received message also says this about its event.
const (
	TypeMetadata     = "keyload_type"
	RedactedMetadata = "keyload_redacted" // "true" if protected fields were left out, else absent
)

// DefaultType is the type of a published event, unless the message's TypeMetadata names another.
const DefaultType = "watermill.Message"

// An event's headers are the message's metadata, and these. A UUID cannot be the event's ID, since
// Watermill lets it be empty or repeat.
const (
	reservedPrefix = "_keyload_"
	uuidHeader     = reservedPrefix + "uuid"
	encodingHeader = commands.EncodingHeader
	layoutHeader   = reservedPrefix + "layout"
)

func toEvent(msg *message.Message, key string) (*commands.NewEvent, error) {
	headers := map[string]string{uuidHeader: msg.UUID}
	for name, value := range msg.Metadata {
		if strings.HasPrefix(name, reservedPrefix) {
			return nil, commands.Validation.Errorf("metadata names that start with %s are reserved; rename %q", reservedPrefix, name)
		} else if name != TypeMetadata {
			headers[name] = value
		}
	}
	for name, value := range headers {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return nil, commands.Validation.Errorf("the metadata %q is not valid UTF-8; encode it, for example as base64", name)
		}
	}
	event := &commands.NewEvent{Type: cmp.Or(msg.Metadata.Get(TypeMetadata), DefaultType), Key: key}
	var dataErr, headersErr error
	// A payload comes back byte for byte. JSON stays JSON, so that its fields can be protected.
	switch compact, isJSON := asData(msg.Payload); {
	case isJSON:
		if event.Data = compact; len(compact) < len(msg.Payload) {
			headers[layoutHeader] = layoutOf(msg.Payload)
		}
	case utf8.Valid(msg.Payload):
		headers[encodingHeader] = "text"
		event.Data, dataErr = json.Marshal(string(msg.Payload))
	default:
		headers[encodingHeader] = "base64"
		event.Data, dataErr = json.Marshal(base64.StdEncoding.EncodeToString(msg.Payload))
	}
	event.Headers, headersErr = json.Marshal(headers)
	return event, errors.Join(dataErr, headersErr)
}

// toMessage also takes events that were published without Watermill.
func toMessage(event *commands.Event) (*message.Message, error) {
	var headers map[string]json.RawMessage
	if len(event.Headers) > 0 && json.Unmarshal(event.Headers, &headers) != nil {
		return nil, errors.New("the event's headers are not a JSON object")
	}
	msg := message.NewMessage(event.Id, event.Data)
	var encoding string
	for name, raw := range headers {
		var value string
		if raw[0] != '"' || json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		switch {
		case name == uuidHeader:
			msg.UUID = value
		case name == encodingHeader:
			encoding = value
		case name == layoutHeader:
			msg.Payload = laidOut(event.Data, value)
		case !strings.HasPrefix(name, reservedPrefix):
			msg.Metadata.Set(name, value)
		}
	}
	if event.Type != DefaultType {
		msg.Metadata.Set(TypeMetadata, event.Type)
	}
	if event.Redacted {
		msg.Metadata.Set(RedactedMetadata, "true")
	}
	if encoding == "" || len(event.Data) == 0 {
		return msg, nil
	}
	var text string
	err := json.Unmarshal(event.Data, &text)
	if msg.Payload = []byte(text); err == nil && encoding == "base64" {
		msg.Payload, err = base64.StdEncoding.DecodeString(text)
	}
	if err != nil || encoding != "base64" && encoding != "text" {
		return nil, fmt.Errorf("the event's data does not match its header %s", encodingHeader)
	}
	return msg, nil
}
