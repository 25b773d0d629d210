package api

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

func TestPayloadFieldsAreThoseOfTheCatalog(t *testing.T) {
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		for _, field := range schema.Fields(message) {
			skipped := payloadFields[string(field.Name())]
			if !skipped && field.Kind() == protoreflect.BytesKind && !field.IsList() || skipped && (field.IsList() || field.Message() != nil) {
				t.Errorf("payloadFields is wrong about %s", field.FullName())
			}
			if field.Message() != nil {
				visit(field.Message())
			}
		}
	}
	for _, op := range commands.Operations() {
		visit(op.Method.Input())
	}
}

func items(request *commands.CommitRequest) int {
	count := len(request.Mutations)
	for _, m := range request.Mutations {
		count += len(m.GetAppend().GetEvents()) + len(m.GetPublish().GetEvents())
	}
	return count
}

// A count is of use only if the decoder never makes more than was counted.
func FuzzParts(f *testing.F) {
	f.Add([]byte(`{"mutations":[{"append":{"events":[{"data":[1,2]},{},null]}},{}],"data":[`))
	f.Add([]byte(`{"command_id":"data","mutations":[{},{},{}]}`))
	f.Add([]byte{0x12, 0x06, 0x0a, 0x04, 0x1a, 0x00, 0x1a, 0x00, 0x12, 0x00})
	f.Fuzz(func(t *testing.T, body []byte) {
		var request commands.CommitRequest
		_ = commands.DecodeJSON(body, &request)
		// The decoder makes an item at each level before it finds that one is broken.
		if counted := jsonParts(body); counted <= maxParts && items(&request) > counted+2 {
			t.Errorf("JSON: counted %d, decoded %d", counted, items(&request))
		}
		request.Reset()
		counted := 0
		if countFields(body, request.ProtoReflect().Descriptor(), &counted) && counted <= maxParts {
			if _ = request.UnmarshalVTUnsafe(body); items(&request) > counted {
				t.Errorf("protobuf: counted %d, decoded %d", counted, items(&request))
			}
		}
	})
}
