package main

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

// writeVersions gives every message that a request can hold a scanVersions method, for
// Operation.VersionOf. The functions that it calls are in commands/version.go.
func writeVersions(plugin *protogen.Plugin, service *protogen.Service) {
	g := newFile(plugin, "commands/versions.pb.go")
	g.P("// scanRequest is no method of Request, since s would then escape to the heap.")
	g.P("func scanRequest(s *versionScan, request Request) *flaw {\nswitch m := request.(type) {")
	for _, message := range requestMessages(service) {
		if slices.ContainsFunc(service.Methods, func(method *protogen.Method) bool { return method.Input == message }) {
			g.P("case *", message.GoIdent, ":\nreturn m.scanVersions(s)")
		}
	}
	g.P("}\nreturn invalid(`is the request of no operation`)\n}\n")
	for _, message := range requestMessages(service) {
		g.P("func (m *", message.GoIdent, ") scanVersions(s *versionScan) *flaw {")
		g.P("if m == nil {\nreturn nil\n}\n", refuseUnknownFields)
		for _, field := range message.Fields {
			writeFieldScan(g, field)
		}
		g.P("return nil\n}\n")
	}
}

func writeFieldScan(g *protogen.GeneratedFile, field *protogen.Field) {
	rule, value := ruleOf(field), "m."+field.GoName
	var steps []string
	if need := fmt.Sprintf("s.need(%d)", rule.Since); rule.Since > 1 && rule.Embed {
		// Its own name is not in the JSON, so the path names a field inside it where one is set.
		for _, inner := range field.Message.Fields {
			steps = append(steps, "if m := "+value+"; "+isSet(inner)+" {", passOn(need, at(inner)), "}")
		}
		steps = append(steps, passOn(need, at(field)))
	} else if rule.Since > 1 {
		steps = append(steps, passOn(need, at(field)))
	}
	for _, with := range rule.NewWith {
		other := field.Parent.Fields[field.Parent.Desc.Fields().ByTextName(with.Value).Index()]
		steps = append(steps, "if "+isSet(other)+" {", passOn(fmt.Sprintf("s.needWith(%q, %d)", with.Value, with.Since), at(field)), "}")
	}
	switch {
	case !isOwn(field) && rule.OneOf == nil:
	case field.Desc.IsList():
		steps = append(steps, "for i, item := range "+value+" {", scanValue(field, "item", atIndex(field)), "}")
	case rule.Embed:
		steps = append(steps, scanValue(field, value, ""))
	default:
		steps = append(steps, scanValue(field, value, at(field)))
	}
	if len(steps) > 0 {
		g.P("if ", isSet(field), " {\n", strings.Join(steps, "\n"), "\n}")
	}
}

// scanValue is the statements that scan one message, or one value of a one_of.
func scanValue(field *protogen.Field, value, step string) string {
	rule := ruleOf(field)
	if rule.OneOf == nil {
		return passOn(value+".scanVersions(s)", step)
	}
	code := "var since uint32\nswitch " + value + " {\n"
	for _, allowed := range rule.OneOf {
		since := uint32(1)
		for _, added := range rule.NewValues {
			if added.Value == allowed {
				since = added.Since
			}
		}
		code += fmt.Sprintf("case %q:\nsince = %d\n", allowed, since)
	}
	return code + "}\n" + passOn("s.needValue("+value+", since)", step)
}
