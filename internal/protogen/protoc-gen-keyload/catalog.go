package main

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// writeCatalog declares a typed variable for each operation.
func writeCatalog(plugin *protogen.Plugin, service *protogen.Service) {
	g := newFile(plugin, "commands/catalog.pb.go")
	g.P("// The operations.\nvar (")
	for _, method := range service.Methods {
		g.P(method.Comments.Leading, "Op", method.GoName,
			" = declare[", method.Input.GoIdent, ", ", method.Output.GoIdent, "](", strconv.Quote(method.GoName), ")")
	}
	g.P(")")
}

// writeComments keeps the comments, which descriptors lose, for help texts and schemas.
func writeComments(plugin *protogen.Plugin, service *protogen.Service) {
	g := newFile(plugin, "internal/schema/comments.pb.go")
	g.P("var comments = map[string]string{")
	keep := func(d protoreflect.Descriptor, comments protogen.CommentSet) {
		if text := strings.Join(strings.Fields(string(comments.Leading)), " "); text != "" {
			g.P(strconv.Quote(string(d.FullName())), ": ", strconv.Quote(text), ",")
		}
	}
	for _, method := range service.Methods {
		keep(method.Desc, method.Comments)
	}
	for _, message := range apiMessages(plugin) {
		keep(message.Desc, message.Comments)
		for _, field := range message.Fields {
			keep(field.Desc, field.Comments)
		}
	}
	g.P("}")
}
