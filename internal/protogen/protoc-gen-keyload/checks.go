package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/internal/optionspb"
)

const refuseUnknownFields = "if len(m.unknownFields) > 0 {\nreturn unknownField(m.unknownFields)\n}"

// writeChecks gives every message that a request can hold a check method, which applies the
// fields' rules without reflection. The functions that it calls are in commands/check.go.
func writeChecks(plugin *protogen.Plugin, service *protogen.Service) {
	g := newFile(plugin, "commands/checks.pb.go")
	for _, message := range requestMessages(service) {
		g.P("func (m *", message.GoIdent, ") check() *flaw {")
		g.P(refuseUnknownFields)
		var given []string
		for _, field := range message.Fields {
			writeFieldCheck(g, field)
			given = append(given, isSet(field))
		}
		if what := proto.GetExtension(message.Desc.Options(), optionspb.E_ExactlyOne).(string); what != "" {
			g.P(passOn(fmt.Sprintf("checkExactlyOne(%q,\n%s)", what, strings.Join(given, ",\n")), ""))
		}
		g.P("return refine(m)\n}\n")
	}
}

// passOn is the statement that returns the flaw of a call, if it has one, with a step added to its path.
func passOn(call, step string) string {
	return "if f := " + call + "; f != nil {\nreturn f" + step + "\n}"
}

func at(field *protogen.Field) string      { return fmt.Sprintf(".at(%q)", field.Desc.Name()) }
func atIndex(field *protogen.Field) string { return fmt.Sprintf(".atIndex(%q, i)", field.Desc.Name()) }

func writeFieldCheck(g *protogen.GeneratedFile, field *protogen.Field) {
	rule, value := ruleOf(field), "m."+field.GoName
	switch {
	case rule.Embed && rule.Since > 1:
		// Even empty, it would change the fingerprint, and be unknown to older nodes.
		g.P("if ", value, " != nil {\n", passOn(value+".check()", ""))
		g.P("if ", value, ".SizeVT() == 0 {\n", value, " = nil\n}\n}")
		return
	case rule.Embed:
		g.P("if ", value, " == nil {\n", value, " = new(", field.Message.GoIdent, ")\n}")
		g.P(passOn(value+".check()", ""))
		return
	case rule.Required:
		g.P("if !(", isSet(field), ") {\nreturn missing()", at(field), "\n}")
	}
	if rule.Clamp {
		g.P(value, " = clamp", shape(field), "(", value, ")")
	}
	if field.Desc.IsList() {
		g.P(passOn(fmt.Sprintf("checkLength(len(%s), %d)", value, rule.Max), at(field)))
		rule.Max = 0
		if field.Desc.Kind() == protoreflect.BytesKind { // It is changed in place.
			g.P("for i := range ", value, " {\n", passOn(checkCall(field, rule, value+"[i]"), atIndex(field)), "\n}")
		} else if call := checkCall(field, rule, "item"); call != "" {
			g.P("for i, item := range ", value, " {")
			if field.Message != nil {
				g.P("if item == nil {\nreturn missing()", atIndex(field), "\n}")
			}
			g.P(passOn(call, atIndex(field)), "\n}")
		}
	} else if call := checkCall(field, rule, value); call != "" {
		g.P("if ", isSet(field), " {\n", passOn(call, at(field)), "\n}")
	}
}

// checkCall is the expression that checks one value of the field, if any does.
func checkCall(field *protogen.Field, rule *optionspb.Rule, value string) string {
	switch kind := field.Desc.Kind(); {
	case rule.OneOf != nil:
		return fmt.Sprintf("checkOneOf(%s, %#v)", value, rule.OneOf)
	case rule.Text:
		return "checkText(" + value + ")"
	case kind == protoreflect.StringKind:
		return "checkName(" + value + ")"
	case kind == protoreflect.BytesKind:
		return "compactPayload(&" + value + ")"
	case field.Message == nil && rule.Max > 0 && field.Desc.HasPresence():
		return fmt.Sprintf("checkMax(uint64(*%s), %d)", value, rule.Max)
	case field.Message == nil && rule.Max > 0:
		return fmt.Sprintf("checkMax(uint64(%s), %d)", value, rule.Max)
	case field.Message == nil:
		return ""
	case field.Message.Desc.FullName() == durationMessage:
		return fmt.Sprintf("checkDuration(%s, %d)", value, rule.Max)
	case field.Message.Desc.FullName() == timeMessage:
		return "checkTime(" + value + ")"
	}
	return value + ".check()"
}
