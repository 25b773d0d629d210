package main

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var (
	structPattern = regexp.MustCompile(`(?ms)^type (\w+) struct \{$.*?^\}$`)
	tagPattern    = regexp.MustCompile(`json:"(\w+),omitempty"`)
)

// retagger returns a function that replaces the JSON tags in generated source. The standard
// "omitempty" would drop zeros, and payloads such as null and {}.
func retagger(plugin *protogen.Plugin) func(source string) string {
	tags := map[string]string{}
	for _, message := range apiMessages(plugin) {
		for _, field := range message.Fields {
			tags[message.GoIdent.GoName+"."+string(field.Desc.Name())] = jsonTag(field)
		}
	}
	return func(source string) string {
		if !strings.Contains(source, "\npackage commands\n") {
			return source
		}
		return structPattern.ReplaceAllStringFunc(source, func(declaration string) string {
			message := structPattern.FindStringSubmatch(declaration)[1]
			return tagPattern.ReplaceAllStringFunc(declaration, func(tag string) string {
				return `json:"` + tags[message+"."+tagPattern.FindStringSubmatch(tag)[1]] + `"`
			})
		})
	}
}

func jsonTag(field *protogen.Field) string {
	name, kind, rule := string(field.Desc.Name()), field.Desc.Kind(), ruleOf(field)
	switch {
	case rule.Embed:
		return ",embed"
	case rule.Since > 1 && field.Desc.IsList():
		return name + ",omitempty"
	case rule.Since > 1:
		return name + ",omitzero"
	case field.Desc.IsList():
		return name
	case field.Desc.HasPresence(), kind == protoreflect.BytesKind, kind == protoreflect.StringKind && !rule.Required:
		return name + ",omitzero"
	}
	return name
}

func apiMessages(plugin *protogen.Plugin) []*protogen.Message {
	var messages []*protogen.Message
	for _, file := range plugin.Files {
		if file.GoImportPath == module+"/commands" {
			messages = append(messages, file.Messages...)
		}
	}
	return messages
}
