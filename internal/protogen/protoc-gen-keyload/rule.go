package main

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/internal/optionspb"
)

const (
	timeMessage     = "google.protobuf.Timestamp"
	durationMessage = "google.protobuf.Duration"
)

// ruleOf never returns nil.
func ruleOf(field *protogen.Field) *optionspb.Rule {
	rule := new(optionspb.Rule)
	proto.Merge(rule, proto.GetExtension(field.Desc.Options(), optionspb.E_Rule).(*optionspb.Rule))
	return rule
}

// validate refuses a field that the generated code would get wrong.
func validate(field *protogen.Field) error {
	rule, d := ruleOf(field), field.Desc
	fault := ""
	switch kind := d.Kind(); {
	case d.IsMap(), d.ContainingOneof() != nil && !d.HasOptionalKeyword(),
		!slices.Contains([]protoreflect.Kind{protoreflect.StringKind, protoreflect.BytesKind, protoreflect.BoolKind,
			protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.MessageKind}, kind):
		fault = "has no JSON form; use string, bytes, bool, int32, uint32, uint64, a message, or a list of any"
	case d.HasOptionalKeyword() && (kind == protoreflect.StringKind || kind == protoreflect.BytesKind):
		fault = "cannot be optional: an empty string or payload already counts as none"
	case rule.Since > 1 && rule.Required:
		fault = "cannot be required: older programs leave it out. In a new message, leave since to the field or rpc that uses it"
	case slices.ContainsFunc(rule.NewValues, func(v *optionspb.NewValue) bool { return v.Since < 2 || !slices.Contains(rule.OneOf, v.Value) }):
		fault = "has a new value that lacks since, or is not in one_of"
	default:
		return nil
	}
	return fmt.Errorf("%s %s", d.FullName(), fault)
}

// isOwn reports whether a field holds one of keyload's messages, rather than a time or a duration.
func isOwn(field *protogen.Field) bool {
	return field.Message != nil && field.Message.Desc.ParentFile().Package() == "keyload.v1"
}

// isSet is the condition under which a field of m is on the wire.
func isSet(field *protogen.Field) string {
	switch d, value := field.Desc, "m."+field.GoName; {
	case d.HasPresence():
		return value + " != nil"
	case d.IsList(), d.Kind() == protoreflect.StringKind, d.Kind() == protoreflect.BytesKind:
		return "len(" + value + ") != 0"
	case d.Kind() == protoreflect.BoolKind:
		return value
	default:
		return value + " != 0"
	}
}

// requestMessages lists the service's requests, and every message that they can hold.
func requestMessages(service *protogen.Service) (messages []*protogen.Message) {
	var add func(*protogen.Message)
	add = func(message *protogen.Message) {
		if slices.Contains(messages, message) {
			return
		}
		messages = append(messages, message)
		for _, field := range message.Fields {
			if isOwn(field) {
				add(field.Message)
			}
		}
	}
	for _, method := range service.Methods {
		add(method.Input)
	}
	return messages
}
