package main

import (
	"fmt"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// writeChecks gives every message that a request can hold a check method, which applies the
// fields' rules without reflection. The functions that it calls are in commands/check.go.
func writeChecks(plugin *protogen.Plugin, service *protogen.Service) {
	g := newFile(plugin, "commands/checks.pb.go")
	written := map[*protogen.Message]bool{}
	var write func(*protogen.Message)
	write = func(message *protogen.Message) {
		if written[message] || message.Desc.ParentFile().Package() != "keyload.v1" {
			return
		}
		written[message] = true
		writeCheck(g, message)
		for _, field := range message.Fields {
			if field.Message != nil {
				write(field.Message)
			}
		}
	}
	for _, method := range service.Methods {
		write(method.Input)
	}
}

func writeCheck(g *protogen.GeneratedFile, message *protogen.Message) {
	g.P("func (m *", message.GoIdent, ") check() *flaw {")
	g.P("if len(m.unknownFields) > 0 {\nreturn unknownField(m.unknownFields)\n}")
	for _, field := range message.Fields {
		writeFieldCheck(g, field)
	}
	g.P("return refine(m)\n}\n")
}

func writeFieldCheck(g *protogen.GeneratedFile, field *protogen.Field) {
	rule, value, name := ruleOf(field), "m."+field.GoName, fmt.Sprintf("%q", field.Desc.Name())
	if rule.embed {
		g.P("if ", value, " == nil {\n", value, " = new(", field.Message.GoIdent, ")\n}")
		g.P("if f := ", value, ".check(); f != nil {\nreturn f\n}")
		return
	}
	zero := "0"
	switch {
	case field.Desc.HasPresence():
		zero = "nil"
	case field.Desc.IsList(), field.Desc.Kind() == protoreflect.StringKind, field.Desc.Kind() == protoreflect.BytesKind:
		value = "len(" + value + ")"
	}
	if rule.required {
		g.P("if ", value, " == ", zero, " {\nreturn missing().at(", name, ")\n}")
	}
	if field.Desc.IsList() {
		g.P("if f := checkLength(", value, ", ", rule.max, "); f != nil {\nreturn f.at(", name, ")\n}")
		rule.max = 0
		if call := checkCall(field, rule, "item"); call != "" {
			g.P("for i, item := range m.", field.GoName, " {")
			if field.Message != nil {
				g.P("if item == nil {\nreturn missing().atIndex(", name, ", i)\n}")
			}
			g.P("if f := ", call, "; f != nil {\nreturn f.atIndex(", name, ", i)\n}\n}")
		}
	} else if call := checkCall(field, rule, "m."+field.GoName); call != "" {
		g.P("if ", value, " != ", zero, " {\nif f := ", call, "; f != nil {\nreturn f.at(", name, ")\n}\n}")
	}
}

// checkCall is the expression that checks one value of the field, if any does.
func checkCall(field *protogen.Field, rule rule, value string) string {
	switch kind := field.Desc.Kind(); {
	case rule.oneOf != nil:
		return fmt.Sprintf("checkOneOf(%s, %#v)", value, rule.oneOf)
	case rule.text:
		return "checkText(" + value + ")"
	case kind == protoreflect.StringKind:
		return "checkName(" + value + ")"
	case kind == protoreflect.BytesKind:
		return "compactPayload(&" + value + ")"
	case field.Message == nil && rule.max > 0:
		return fmt.Sprintf("checkMax(uint64(%s), %d)", value, rule.max)
	case field.Message == nil:
		return ""
	case field.Message.Desc.FullName() == "google.protobuf.Duration":
		return fmt.Sprintf("checkDuration(%s, %d)", value, rule.max)
	case field.Message.Desc.FullName() == "google.protobuf.Timestamp":
		return "checkTime(" + value + ")"
	}
	return value + ".check()"
}
