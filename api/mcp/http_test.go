package mcp

import (
	"bytes"
	"encoding/json"
	"testing"
)

// Lifting never makes a valid message invalid, and what it lifts is a value of the message.
func FuzzLiftArguments(f *testing.F) {
	f.Add([]byte(`{"id":1,"params":{"name":"arguments","x":{"arguments":1},"arguments": {"a":[1,"}"]} ,"z":1}}`))
	f.Add([]byte(`{"params":[{"arguments":1}]}`))
	f.Add([]byte(`{"params":{"arguments":`))
	f.Fuzz(func(t *testing.T, message []byte) {
		envelope, arguments := liftArguments(message)
		switch {
		case arguments == nil && !bytes.Equal(envelope, message):
			t.Fatalf("%s became %s", message, envelope)
		case arguments != nil && (!json.Valid(arguments) || len(envelope)+len(arguments) != len(message)+len("{}")):
			t.Fatalf("%s became %s and %s", message, envelope, arguments)
		case json.Valid(message) && !json.Valid(envelope):
			t.Fatalf("%s became the invalid %s", message, envelope)
		}
	})
}
