// Package schema tells the server and the command line what the .proto files say about the catalog,
// beyond what a client needs: descriptions, rules and names.
package schema

import (
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/optionspb"
)

// Describe returns the comment on an rpc, a message or a field as one line, with its VersionNote.
func Describe(d protoreflect.Descriptor) string {
	return strings.TrimSpace(comments[string(d.FullName())] + " " + VersionNote(d))
}

// VersionNote says which versions brought an rpc, or a field and its values. Of version 1 it says nothing.
func VersionNote(d protoreflect.Descriptor) string {
	var notes []string
	if since := Since(d); since > 1 {
		notes = append(notes, fmt.Sprintf("Since cluster version %d.", since))
	}
	if field, ok := d.(protoreflect.FieldDescriptor); ok {
		for _, added := range RuleOf(field).GetNewValues() {
			notes = append(notes, fmt.Sprintf("The value %q needs cluster version %d.", added.Value, added.Since))
		}
	}
	return strings.Join(notes, " ")
}

// Since returns the cluster version that an rpc or a field declares, or else 1.
func Since(d protoreflect.Descriptor) uint32 {
	switch d := d.(type) {
	case embedded:
		return max(d.since, Since(d.FieldDescriptor))
	case protoreflect.FieldDescriptor:
		return max(RuleOf(d).GetSince(), 1)
	case protoreflect.MethodDescriptor:
		return max(proto.GetExtension(d.Options(), optionspb.E_Operation).(*optionspb.OperationOptions).GetSince(), 1)
	}
	return 1
}

// ExactlyOne reports whether a request must set exactly one of a message's fields.
func ExactlyOne(message protoreflect.MessageDescriptor) bool {
	return proto.HasExtension(message.Options(), optionspb.E_ExactlyOne)
}

// RuleOf returns the rule of a field. The getters of a nil rule give its defaults.
func RuleOf(field protoreflect.FieldDescriptor) *optionspb.Rule {
	return proto.GetExtension(field.Options(), optionspb.E_Rule).(*optionspb.Rule)
}

// Fields lists the fields of a message as they appear in JSON: with those of embedded messages
// in their place.
func Fields(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	var fields []protoreflect.FieldDescriptor
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if !RuleOf(field).GetEmbed() {
			fields = append(fields, field)
			continue
		}
		for _, inner := range Fields(field.Message()) {
			if since := Since(field); since > 1 {
				inner = embedded{inner, since}
			}
			fields = append(fields, inner)
		}
	}
	return fields
}

// embedded is a field that came to a message with a later version than its own.
type embedded struct {
	protoreflect.FieldDescriptor
	since uint32
}

var wordStart = regexp.MustCompile(`[A-Z]`)

// ToolName is an operation's name on MCP, such as keyload_tail_event_feed.
func ToolName(op *commands.Operation) string {
	return "keyload" + strings.ToLower(wordStart.ReplaceAllString(string(op.Method.Name()), "_$0"))
}

// Storable reports whether a code becomes a command's outcome when the state machine gives it.
func Storable(code commands.Code) bool {
	switch code {
	case commands.Validation, commands.NotFound, commands.Conflict, commands.RevisionConflict,
		commands.DuplicateEventID, commands.DuplicateMessage, commands.StaleLease, commands.TokenInvalidated,
		commands.HistoryUnavailable, commands.ResourceExhausted, commands.BudgetExceeded, commands.CommandSkipped:
		return true
	}
	return false
}
