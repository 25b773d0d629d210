package kernel

import (
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/internal/schema"
)

// Override replaces the settings that are given, and clears those to reset.
func Override(settings, given protoreflect.Message, reset []string) {
	fields := settings.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case schema.RuleOf(field).GetEmbed():
			Override(settings.Mutable(field).Message(), given.Get(field).Message(), reset)
		case given.Has(field):
			settings.Set(field, given.Get(field))
		case slices.Contains(reset, field.TextName()):
			settings.Clear(field)
		}
	}
}
