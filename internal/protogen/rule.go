package main

import (
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// rule is a field's Rule option. It is read by reflection, because the generator cannot import
// the code that it generates.
type rule struct {
	required, text, embed bool
	oneOf                 []string
	max                   uint64
}

func ruleOf(field *protogen.Field) rule {
	var r rule
	for extension, value := range field.Desc.Options().ProtoReflect().Range {
		if extension.FullName() != "keyload.v1.rule" {
			continue
		}
		get := func(name protoreflect.Name) protoreflect.Value {
			return value.Message().Get(extension.Message().Fields().ByName(name))
		}
		r = rule{required: get("required").Bool(), text: get("text").Bool(), embed: get("embed").Bool(), max: get("max").Uint()}
		for i, values := 0, get("one_of").List(); i < values.Len(); i++ {
			r.oneOf = append(r.oneOf, values.Get(i).String())
		}
	}
	return r
}
