// Package openapi describes the catalog of operations: as JSON Schemas, as an OpenAPI document
// and as a reference page. All three come from the descriptors of the .proto files.
package openapi

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
)

const (
	timeMessage     = "google.protobuf.Timestamp"
	durationMessage = "google.protobuf.Duration"
	mutationMessage = "keyload.v1.Mutation"

	componentPath = "#/components/schemas/"
)

// RequestSchema returns the schema of an operation's request, complete in itself.
func RequestSchema(op *commands.Operation) *jsonschema.Schema { return new(builder).request(op) }

// describe returns the comment on an rpc, a message or a field, as one line.
func describe(d protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(commands.Describe(d)), " ")
}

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
	schema := b.object(op.Method.Input(), input)
	schema.Description = ""
	meta := op.Method.Input().Fields().ByName("meta")
	for _, field := range commands.Fields(meta.Message()) {
		if name := string(field.Name()); !slices.Contains(metaFields(op), name) {
			delete(schema.Properties, name)
		}
	}
	// A request's own fields matter most, so they come before the shared ones.
	schema.PropertyOrder = append(schema.PropertyOrder[meta.Message().Fields().Len():], metaFields(op)...)
	if needsCommandID(op) {
		schema.Required = append(schema.Required, "command_id")
	}
	switch op {
	case commands.OpGetReceipt.Operation:
		schema.Properties["command_id"].Description = "The command to look up."
	case commands.OpPutPrincipal.Operation:
		schema.Properties["tenant"].Description = `The principal's tenant. Default for a new one: "default".`
	}
	return schema
}

func needsCommandID(op *commands.Operation) bool {
	return op == commands.OpCommit.Operation || op == commands.OpGetReceipt.Operation
}

// metaFields names the shared fields that mean something to an operation.
func metaFields(op *commands.Operation) (names []string) {
	if op.Kind == commands.KindWrite || needsCommandID(op) {
		names = append(names, "command_id")
	}
	switch {
	case op == commands.OpPutPrincipal.Operation:
		names = append(names, "tenant")
	case !op.Admin && op.Kind != commands.KindCluster && op != commands.OpGetReceipt.Operation:
		names = append(names, "tenant", "database", "partition")
	}
	if op.Kind == commands.KindRead || op.Kind == commands.KindStream {
		names = append(names, "consistency", "min_position")
	}
	return append(names, "incarnation")
}

func (b *builder) object(message protoreflect.MessageDescriptor, side side) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", Description: describe(message), Properties: map[string]*jsonschema.Schema{}}
	for _, field := range commands.Fields(message) {
		name := string(field.Name())
		schema.Properties[name] = b.field(field, side)
		schema.PropertyOrder = append(schema.PropertyOrder, name)
		if side == input && commands.RuleOf(field).GetRequired() || side == output && alwaysSent(message, field) {
			schema.Required = append(schema.Required, name)
		}
	}
	if side == input {
		schema.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	}
	if message.FullName() == mutationMessage {
		schema.MinProperties, schema.MaxProperties = new(1), new(1)
	}
	return schema
}

// alwaysSent reports whether a reply spells a field out even when it is empty.
func alwaysSent(message protoreflect.MessageDescriptor, field protoreflect.FieldDescriptor) bool {
	switch {
	case message.Name() == "Offer" && field.ContainingMessage() != message:
		return false // In a tail, an offer has no stamp.
	case field.IsList():
		return true
	case field.Kind() == protoreflect.StringKind:
		return commands.RuleOf(field).GetRequired()
	}
	return !field.HasPresence() && field.Kind() != protoreflect.BytesKind
}

func (b *builder) field(field protoreflect.FieldDescriptor, side side) *jsonschema.Schema {
	schema, limit := b.value(field, side), commands.RuleOf(field).GetMax()
	if field.IsList() {
		schema = &jsonschema.Schema{Type: "array", Items: schema}
		if side == input && commands.RuleOf(field).GetRequired() {
			schema.MinItems = new(1)
		}
	}
	schema.Description = strings.TrimSpace(describe(field) + " " + schema.Description)
	switch {
	case field.Kind() == protoreflect.BytesKind && schema.Type == "":
		schema.Description = cmp.Or(schema.Description, "Any JSON value.")
	case limit == 0:
	case field.IsList():
		schema.MaxItems = new(int(limit))
	case schema.Type == "integer":
		schema.Maximum = new(float64(limit))
	case side == input:
		schema.Description += fmt.Sprintf(" At most %s.", shortDuration(time.Duration(limit)*time.Second))
	}
	return schema
}

func (b *builder) value(field protoreflect.FieldDescriptor, side side) *jsonschema.Schema {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return &jsonschema.Schema{Type: "boolean"}
	case protoreflect.StringKind:
		schema := &jsonschema.Schema{Type: "string"}
		for _, allowed := range commands.RuleOf(field).GetOneOf() {
			schema.Enum = append(schema.Enum, allowed)
		}
		return schema
	case protoreflect.BytesKind:
		if field.Name() == "headers" {
			return &jsonschema.Schema{Type: "object"}
		}
		return &jsonschema.Schema{}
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

var wordStart = regexp.MustCompile(`[A-Z]`)

// ToolName is an operation's name on MCP, such as keyload_tail_event_feed.
func ToolName(op *commands.Operation) string {
	return "keyload" + strings.ToLower(wordStart.ReplaceAllString(string(op.Method.Name()), "_$0"))
}
