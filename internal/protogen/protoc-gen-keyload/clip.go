package main

import (
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// writeClip writes clipPayloads, which takes the spare capacity from every payload in a message.
func writeClip(plugin *protogen.Plugin) {
	g := newFile(plugin, "internal/wire/clip.pb.go")
	messages := slices.DeleteFunc(apiMessages(plugin), func(m *protogen.Message) bool { return !holdsPayload(m, nil) })
	g.P("func clipPayloads(message ", protogen.GoImportPath(module+"/commands").Ident("Message"), ") {\nswitch m := message.(type) {")
	for _, message := range messages {
		g.P("case *", message.GoIdent, ":\nclip", message.GoIdent.GoName, "(m)")
	}
	g.P("}\n}\n")
	for _, message := range messages {
		g.P("func clip", message.GoIdent.GoName, "(m *", message.GoIdent, ") {\nif m == nil {\nreturn\n}")
		for _, field := range message.Fields {
			switch value := "m." + field.GoName; {
			case field.Desc.Kind() == protoreflect.BytesKind:
				g.P(value, " = ", protogen.GoImportPath("slices").Ident("Clip"), "(", value, ")")
			case !slices.Contains(messages, field.Message):
			case field.Desc.IsList():
				g.P("for _, item := range ", value, " {\nclip", field.Message.GoIdent.GoName, "(item)\n}")
			default:
				g.P("clip", field.Message.GoIdent.GoName, "(", value, ")")
			}
		}
		g.P("}\n")
	}
}

func holdsPayload(message *protogen.Message, within []*protogen.Message) bool {
	return !slices.Contains(within, message) && slices.ContainsFunc(message.Fields, func(field *protogen.Field) bool {
		return field.Desc.Kind() == protoreflect.BytesKind || isOwn(field) && holdsPayload(field.Message, append(within, message))
	})
}
