package main

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// writeJSON makes every message a jsonObject. The functions that it calls are in
// commands/jsonencode.go and commands/jsondecode.go.
func writeJSON(plugin *protogen.Plugin) {
	g := newFile(plugin, "commands/json.pb.go")
	decoder := protogen.GoImportPath("github.com/go-json-experiment/json/jsontext").Ident("Decoder")
	for _, message := range apiMessages(plugin) {
		g.P("func (m *", message.GoIdent, ") appendMembers(b []byte) []byte {")
		for _, field := range message.Fields {
			g.P(ifShown(field, appendMember(field)))
		}
		g.P("return b\n}\n")

		g.P("func (m *", message.GoIdent, ") sizeMembers() (n int) {")
		for _, field := range message.Fields {
			g.P(ifShown(field, sizeMember(field)))
		}
		g.P("return n\n}\n")

		g.P("func (m *", message.GoIdent, ") readMember(d *", decoder, ", name []byte) error {\nswitch string(name) {")
		for _, field := range message.Fields {
			g.P("case ", strings.Join(memberNames(field), ", "), ":\nreturn ", readMember(field))
		}
		g.P("}\nreturn unknownMember(d)\n}\n")
	}
}

// ifShown guards a statement by whether JSON shows the field. Lists, numbers and booleans are spelt
// out even when empty, unless they came with a later version, whose JSON would then differ from the first's.
func ifShown(field *protogen.Field, statement string) string {
	d, rule := field.Desc, ruleOf(field)
	omitsEmpty := d.HasPresence() || d.Kind() == protoreflect.BytesKind || d.Kind() == protoreflect.StringKind && !rule.Required
	if rule.Since > 1 || omitsEmpty && !d.IsList() {
		return "if " + isSet(field) + " {\n" + statement + "\n}"
	}
	return statement
}

// shape ends the names of the functions that append, size and read one value of a field.
func shape(field *protogen.Field) string {
	switch kind := field.Desc.Kind(); {
	case kind == protoreflect.StringKind:
		return "String"
	case kind == protoreflect.BytesKind:
		return "Payload"
	case kind == protoreflect.BoolKind:
		return "Bool"
	case kind == protoreflect.Int32Kind:
		return "Int"
	case field.Message == nil:
		return "Uint"
	case field.Message.Desc.FullName() == timeMessage:
		return "Time"
	case field.Message.Desc.FullName() == durationMessage:
		return "Duration"
	}
	return "Object"
}

// valueOf is the expression for the value of a field of m that is set.
func valueOf(field *protogen.Field) string {
	if field.Desc.HasPresence() && field.Message == nil {
		return "*m." + field.GoName
	}
	return "m." + field.GoName
}

func label(field *protogen.Field) string { return `"` + string(field.Desc.Name()) + `":` }

func appendMember(field *protogen.Field) string {
	switch labelled := "append(b, `" + label(field) + "`...)"; {
	case ruleOf(field).Embed:
		return "b = " + valueOf(field) + ".appendMembers(b)"
	case field.Desc.IsList():
		return fmt.Sprintf("b = append(appendList(%s, %s, append%s), ',')", labelled, valueOf(field), shape(field))
	default:
		return fmt.Sprintf("b = append(append%s(%s, %s), ',')", shape(field), labelled, valueOf(field))
	}
}

func sizeMember(field *protogen.Field) string {
	switch around := len(label(field) + ","); {
	case ruleOf(field).Embed:
		return "n += " + valueOf(field) + ".sizeMembers()"
	case field.Desc.IsList():
		return fmt.Sprintf("n += %d + sizeList(%s, size%s)", around, valueOf(field), shape(field))
	default:
		return fmt.Sprintf("n += %d + size%s(%s)", around, shape(field), valueOf(field))
	}
}

func readMember(field *protogen.Field) string {
	switch into := "&m." + field.GoName; {
	case ruleOf(field).Embed:
		return "allocated(" + into + ").readMember(d, name)"
	case field.Desc.IsList():
		return fmt.Sprintf("readList(d, %s, read%s)", into, shape(field))
	case field.Desc.HasPresence() && field.Message == nil:
		return fmt.Sprintf("readOptional(d, %s, read%s)", into, shape(field))
	default:
		return fmt.Sprintf("read%s(d, %s)", shape(field), into)
	}
}

// memberNames lists, quoted, the names that a field has in JSON: several, if it is embedded.
func memberNames(field *protogen.Field) (names []string) {
	if !ruleOf(field).Embed {
		return []string{strconv.Quote(string(field.Desc.Name()))}
	}
	for _, inner := range field.Message.Fields {
		names = append(names, memberNames(inner)...)
	}
	return names
}
