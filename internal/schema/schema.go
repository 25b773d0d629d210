// Package schema tells the server and the command line what the .proto files say about the catalog,
// beyond what a client needs: descriptions, rules and names.
package schema

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/optionspb"
)

// Describe returns the comment on an rpc, a message or a field, as one line.
func Describe(d protoreflect.Descriptor) string { return comments[string(d.FullName())] }

// RuleOf returns the rule of a field. The getters of a nil rule give its defaults.
func RuleOf(field protoreflect.FieldDescriptor) *optionspb.Rule {
	return proto.GetExtension(field.Options(), optionspb.E_Rule).(*optionspb.Rule)
}

// Fields lists the fields of a message as they appear in JSON: with those of embedded messages
// in their place.
func Fields(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	var fields []protoreflect.FieldDescriptor
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); RuleOf(field).GetEmbed() {
			fields = append(fields, Fields(field.Message())...)
		} else {
			fields = append(fields, field)
		}
	}
	return fields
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
		commands.HistoryUnavailable, commands.ResourceExhausted, commands.BudgetExceeded:
		return true
	}
	return false
}
