// Package openapi describes the catalog of operations: as JSON Schemas, as an OpenAPI document
// and as a reference page. All three come from the descriptors of the .proto files.
package openapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

const (
	timeMessage     = "google.protobuf.Timestamp"
	durationMessage = "google.protobuf.Duration"
	mutationMessage = "keyload.v1.Mutation"

	componentPath = "#/components/schemas/"
)

// RequestSchema returns the schema of an operation's request, complete in itself.
func RequestSchema(op *commands.Operation) *jsonschema.Schema { return new(builder).request(op) }

// builder turns messages into schemas.
type builder struct {
	// named, unless nil, gathers the nested messages, and schemas refer to them.
	named map[string]*jsonschema.Schema
}

// side is the direction in which a message travels. The few that go both ways are described as
// input, which their output also satisfies.
type side bool

const (
	input  side = true
	output side = false
)

func (b *builder) request(op *commands.Operation) *jsonschema.Schema {
	s := b.object(op.Method.Input(), input)
	s.Description = ""
	meta := op.Method.Input().Fields().ByName("meta")
	for _, field := range schema.Fields(meta.Message()) {
		if name := string(field.Name()); !slices.Contains(metaFields(op), name) {
			delete(s.Properties, name)
		}
	}
	// A request's own fields matter most, so they come before the shared ones.
	s.PropertyOrder = append(s.PropertyOrder[meta.Message().Fields().Len():], metaFields(op)...)
	if needsCommandID(op) {
		s.Required = append(s.Required, "command_id")
	}
	switch op {
	case commands.OpGetReceipt.Operation:
		s.Properties["command_id"].Description = "The command to look up."
	case commands.OpPutPrincipal.Operation:
		s.Properties["tenant"].Description = `The principal's tenant. Default for a new one: "default".`
	}
	return s
}

func needsCommandID(op *commands.Operation) bool {
	return op == commands.OpCommit.Operation || op == commands.OpGetReceipt.Operation
}

// takesIntent picks the operations that a decision is made of.
func takesIntent(op *commands.Operation) bool {
	subject, _, _ := strings.Cut(op.Name, "/")
	return subject == "commit" || op.Kind == commands.KindRead && slices.Contains([]string{"receipts", "streams", "events", "documents"}, subject)
}

// metaFields names the shared fields that mean something to an operation.
func metaFields(op *commands.Operation) (names []string) {
	if takesIntent(op) {
		names = append(names, "command_id", "intent")
	} else if op.Kind == commands.KindWrite {
		names = append(names, "command_id")
	}
	switch {
	case op == commands.OpPutPrincipal.Operation:
		names = append(names, "tenant")
	case !op.Admin && op.Kind != commands.KindCluster:
		names = append(names, "tenant", "database", "partition")
	}
	if op.Kind == commands.KindRead || op.Kind == commands.KindStream {
		names = append(names, "consistency", "min_position")
	}
	return append(names, "incarnation")
}

func (b *builder) object(message protoreflect.MessageDescriptor, side side) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "object", Description: schema.Describe(message), Properties: map[string]*jsonschema.Schema{}}
	for _, field := range schema.Fields(message) {
		name := string(field.Name())
		s.Properties[name] = b.field(field, side)
		s.PropertyOrder = append(s.PropertyOrder, name)
		if side == input && schema.RuleOf(field).GetRequired() && schema.Since(field) == 1 || side == output && alwaysSent(message, field) {
			s.Required = append(s.Required, name)
		}
	}
	if side == input {
		s.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	}
	if schema.ExactlyOne(message) {
		s.MinProperties, s.MaxProperties = new(1), new(1)
	}
	return s
}

// alwaysSent reports whether a reply spells a field out even when it is empty.
func alwaysSent(message protoreflect.MessageDescriptor, field protoreflect.FieldDescriptor) bool {
	switch {
	case message.Name() == "Offer" && field.ContainingMessage() != message:
		return false // In a tail, an offer has no stamp.
	case schema.Since(field) > 1:
		return false
	case field.IsList():
		return true
	case field.Kind() == protoreflect.StringKind:
		return schema.RuleOf(field).GetRequired()
	}
	return !field.HasPresence() && field.Kind() != protoreflect.BytesKind
}

func (b *builder) field(field protoreflect.FieldDescriptor, side side) *jsonschema.Schema {
	s, limit := b.value(field, side), schema.RuleOf(field).GetMax()
	if field.IsList() {
		s = &jsonschema.Schema{Type: "array", Items: s}
		if side == input && schema.RuleOf(field).GetRequired() {
			s.MinItems = new(1)
		}
	}
	s.Description = strings.TrimSpace(schema.Describe(field) + " " + s.Description)
	switch {
	case field.Kind() == protoreflect.BytesKind && s.Type == "":
		s.Description = cmp.Or(s.Description, "Any JSON value.")
	case limit == 0:
	case field.IsList():
		s.MaxItems = new(int(limit))
	case s.Type == "integer":
		s.Maximum = new(float64(limit))
	case side == input:
		s.Description += fmt.Sprintf(" At most %s.", shortDuration(time.Duration(limit)*time.Second))
	}
	return s
}

func (b *builder) value(field protoreflect.FieldDescriptor, side side) *jsonschema.Schema {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return &jsonschema.Schema{Type: "boolean"}
	case protoreflect.StringKind:
		s := &jsonschema.Schema{Type: "string"}
		for _, allowed := range schema.RuleOf(field).GetOneOf() {
			s.Enum = append(s.Enum, allowed)
		}
		return s
	case protoreflect.BytesKind:
		if field.Name() == "headers" {
			return &jsonschema.Schema{Type: "object"}
		}
		return &jsonschema.Schema{}
	case protoreflect.Int32Kind:
		return &jsonschema.Schema{Type: "integer"}
	case protoreflect.MessageKind:
		return b.message(field.Message(), side)
	}
	return &jsonschema.Schema{Type: "integer", Minimum: new(0.0)}
}

func (b *builder) message(message protoreflect.MessageDescriptor, side side) *jsonschema.Schema {
	switch {
	case message.FullName() == timeMessage:
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case message.FullName() == durationMessage:
		return DurationSchema()
	case b.named == nil:
		return b.object(message, side)
	}
	name := string(message.Name())
	if b.named[name] == nil || side == input {
		b.named[name] = b.object(message, side)
	}
	return &jsonschema.Schema{Ref: componentPath + name}
}

// DurationSchema returns the schema of a duration. JSON Schema's own format is ISO 8601, which
// keyload does not use.
func DurationSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Pattern: `^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`, Examples: []any{"1.5s"}}
}

// shortDuration writes 12h0m0s as 12h, and leaves 1m0s as 60s.
func shortDuration(d time.Duration) string {
	if d%time.Hour == 0 {
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%ds", d/time.Second)
}
