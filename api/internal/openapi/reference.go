package openapi

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

const preface = `# Reference

<!-- Generated from commands/proto. To rewrite it: go test ./api/internal/openapi -update -->

Each operation is ` + "`POST /v1/NAME`" + ` on HTTP, an rpc of ` + "`keyload.v1.Keyload`" + ` on gRPC, a tool on
[MCP](mcp.md) and ` + "`keyload NOUN VERB`" + ` on the command line. A node serves the same description at
` + "`/openapi.json`" + `.

[Operations](#operations) · [Shared fields](#shared-fields) · [Mutations](#mutations) ·
[Objects](#objects) · [Errors](#errors) · [Limits](#limits)

A field in **bold** is required. A *time* is RFC 3339, a *duration* is like ` + "`\"1.5s\"`" + `, and *JSON* is any
value, which comes back exactly as it was sent. A list that says ` + "`has_more`" + ` goes on at its ` + "`cursor`" + `.

What is marked with a cluster version is refused until [the cluster has reached it](runbook.md#upgrade). In
a reply, such a field is left out while it is empty.
`

// longestSentence is the length past which a reply gets a table.
const longestSentence = 220

// shared are the messages that so many operations embed that they are described once.
var shared = []protoreflect.Name{"Meta", "Stamp", "Cut"}

// reference is the page as it is being written.
type reference struct {
	strings.Builder
	// objects are the messages that the page has linked to, in that order.
	objects []protoreflect.MessageDescriptor
}

// Reference returns the page that describes every operation, field, error and limit, as Markdown.
func Reference() string {
	r := &reference{}
	r.WriteString(preface)
	r.operations()
	r.sharedFields()
	r.mutations()
	r.printf("\n## Objects\n")
	r.link((&commands.Problem{}).ProtoReflect().Descriptor())
	for i := 0; i < len(r.objects); i++ { // Describing one may link to more.
		r.section(string(r.objects[i].Name()), schema.Describe(r.objects[i]))
		r.fields("field", ownFields(r.objects[i]))
	}
	r.errors()
	r.limits()
	return r.String()
}

func (r *reference) printf(format string, args ...any) { fmt.Fprintf(r, format, args...) }

func (r *reference) section(title, text string) {
	r.printf("\n### %s\n", title)
	if text != "" {
		r.printf("\n%s\n", escape(text))
	}
}

func (r *reference) table(headings ...string) {
	r.printf("\n| %s |\n|%s\n", strings.Join(headings, " | "), strings.Repeat("---|", len(headings)))
}

func (r *reference) row(cells ...string) { r.printf("| %s |\n", strings.Join(cells, " | ")) }

var escape = strings.NewReplacer("*", `\*`, "|", `\|`).Replace

func (r *reference) operations() {
	var nouns []string
	links := map[string][]string{}
	for _, op := range commands.Operations() {
		if links[noun(op)] == nil {
			nouns = append(nouns, noun(op))
		}
		verb := op.Name[strings.Index(op.Name, "/")+1:]
		links[noun(op)] = append(links[noun(op)], fmt.Sprintf("[%s](#%s)", verb, strings.ReplaceAll(op.Name, "/", "")))
	}
	r.printf("\n## Operations\n")
	r.table("noun", "verbs")
	for _, noun := range nouns {
		r.row("`"+noun+"`", strings.Join(links[noun], ", "))
	}
	for _, op := range commands.Operations() {
		r.operation(op)
	}
}

func (r *reference) operation(op *commands.Operation) {
	r.section(op.Name, Explain(op))
	r.printf("\nKind: %s. gRPC: `%s`. MCP: `%s`.\n", op.Kind, op.Method.Name(), schema.ToolName(op))
	if needsCommandID(op) {
		r.printf("It requires **`command_id`**.\n")
	}
	r.fields("request", ownFields(op.Method.Input()))
	var names []string
	reply := ownFields(op.Method.Output())
	for _, field := range reply {
		names = append(names, r.inline(field))
	}
	if sentence := strings.Join(names, ", "); len(sentence) > longestSentence {
		r.fields("reply", reply)
	} else if sentence != "" {
		r.printf("\nReply: %s.\n", sentence)
	}
}

// inline describes a field of a reply within a sentence.
func (r *reference) inline(field protoreflect.FieldDescriptor) string {
	var notes []string
	if field.Message() != nil || field.IsList() {
		notes = append(notes, r.kind(field))
	}
	if text := strings.TrimSuffix(schema.Describe(field), "."); text != "" && field.ContainingMessage().Name() != "More" {
		notes = append(notes, escape(strings.ToLower(text[:1])+text[1:]))
	}
	if len(notes) == 0 {
		return fmt.Sprintf("`%s`", field.Name())
	}
	return fmt.Sprintf("`%s` (%s)", field.Name(), strings.Join(notes, "; "))
}

func (r *reference) sharedFields() {
	r.printf("\n## Shared fields\n")
	for _, message := range []commands.Message{&commands.Meta{}, &commands.Stamp{}, &commands.Cut{}} {
		descriptor := message.ProtoReflect().Descriptor()
		r.printf("\n%s\n", schema.Describe(descriptor))
		r.fields("field", schema.Fields(descriptor))
	}
}

func (r *reference) mutations() {
	r.printf("\n## Mutations\n\nEach element of a commit's `mutations` is an object with exactly one of these fields.\n")
	for _, field := range schema.Fields((&commands.Mutation{}).ProtoReflect().Descriptor()) {
		r.section(string(field.Name()), strings.TrimSpace(schema.Describe(field.Message())+" "+schema.VersionNote(field)))
		r.fields("field", ownFields(field.Message()))
	}
}

func ownFields(message protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	return slices.DeleteFunc(schema.Fields(message), func(field protoreflect.FieldDescriptor) bool {
		return slices.Contains(shared, field.ContainingMessage().Name())
	})
}

func (r *reference) fields(heading string, fields []protoreflect.FieldDescriptor) {
	if len(fields) > 0 {
		r.table(heading, "type", "meaning")
	}
	for _, field := range fields {
		name, rule := "`"+string(field.Name())+"`", schema.RuleOf(field)
		if rule.GetRequired() && isInput(field.ContainingMessage()) {
			name = "**" + name + "**"
		}
		kind := r.kind(field)
		switch limit := rule.GetMax(); {
		case limit == 0:
		case field.Message() != nil && field.Message().FullName() == durationMessage:
			kind += ", up to " + shortDuration(time.Duration(limit)*time.Second)
		default:
			kind += ", up to " + grouped(int(limit))
		}
		r.row(name, kind, escape(schema.Describe(field)))
	}
}

// isInput reports whether a message is part of any request.
func isInput(message protoreflect.MessageDescriptor) bool {
	return slices.ContainsFunc(commands.Operations(), func(op *commands.Operation) bool { return holds(op.Method.Input(), message) })
}

func holds(outer, inner protoreflect.MessageDescriptor) bool {
	for i := range outer.Fields().Len() {
		if nested := outer.Fields().Get(i).Message(); nested != nil && holds(nested, inner) {
			return true
		}
	}
	return outer == inner
}

func (r *reference) kind(field protoreflect.FieldDescriptor) string {
	if field.IsList() {
		return "list of " + r.element(field)
	}
	return r.element(field)
}

func (r *reference) element(field protoreflect.FieldDescriptor) string {
	switch allowed := schema.RuleOf(field).GetOneOf(); {
	case len(allowed) > 0:
		return "`" + strings.Join(allowed, "` / `") + "`"
	case field.Kind() == protoreflect.BytesKind:
		return "JSON"
	case field.Message() == nil:
		return new(builder).value(field, output).Type
	case field.Message().FullName() == timeMessage:
		return "time"
	case field.Message().FullName() == durationMessage:
		return "duration"
	}
	return r.link(field.Message())
}

func (r *reference) link(message protoreflect.MessageDescriptor) string {
	if message.FullName() == mutationMessage {
		return "[mutations](#mutations)"
	}
	// A mutation has its section already.
	if !slices.Contains(r.objects, message) && message != (&commands.Check{}).ProtoReflect().Descriptor() {
		r.objects = append(r.objects, message)
	}
	return fmt.Sprintf("[%s](#%s)", message.Name(), strings.ToLower(string(message.Name())))
}

// grouped writes 10000 as 10,000.
func grouped(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
