package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/keyload/keyload/commands"
)

// Typed is the data of an event, which knows the name of its type. It may also have the methods
//
//	SchemaVersion() uint32
//	EventTags() []string
//
// without which its version is 1, and it has only the tags of the option Tags.
type Typed interface {
	EventType() string
}

// An Event is a stored event with its data decoded. An erased one has the zero Data.
type Event[E Typed] struct {
	*commands.Event
	Data E
}

// RawEvent stands for events of any type, whose data stays JSON.
type RawEvent struct {
	Type string
	// Version is the schema version. Zero means 1.
	Version uint32
	JSON    json.RawMessage
}

// EventType returns e.Type.
func (e RawEvent) EventType() string { return e.Type }

// SchemaVersion returns e.Version.
func (e RawEvent) SchemaVersion() uint32 { return e.Version }

type schema struct {
	name    string
	version uint32
}

func schemaOf(event Typed) schema {
	if versioned, ok := event.(interface{ SchemaVersion() uint32 }); ok {
		return schema{event.EventType(), max(versioned.SchemaVersion(), 1)}
	}
	return schema{event.EventType(), 1}
}

func tagsOf(event Typed) []string {
	if tagged, ok := event.(interface{ EventTags() []string }); ok {
		return tagged.EventTags()
	}
	return nil
}

// eventTypes says which Go type stands for each type and version of event.
type eventTypes[E Typed] struct {
	types map[schema]reflect.Type
	// open admits every event, as RawEvent does when no type is declared.
	open      bool
	upcasters map[schema]Upcaster
	codec     Codec
}

var rawEventType = reflect.TypeFor[RawEvent]()

func declareTypes[E Typed](c *Client, examples []E) eventTypes[E] {
	if t := reflect.TypeFor[E](); len(examples) == 0 {
		switch {
		case t == rawEventType:
			return eventTypes[E]{open: true, codec: c.codec()}
		case t.Kind() != reflect.Interface:
			examples = []E{exampleOf[E]()}
		}
	}
	declared := eventTypes[E]{types: map[schema]reflect.Type{}, codec: c.codec()}
	for _, example := range examples {
		s, t := schemaOf(example), reflect.TypeOf(example)
		if other := declared.types[s]; other != nil && other != t {
			panic(fmt.Sprintf("keyload client: %v and %v are both version %d of the event type %q", other, t, s.version, s.name))
		}
		declared.types[s] = t
	}
	return declared
}

// exampleOf returns a value of a concrete type on which its methods can be called.
func exampleOf[E Typed]() (example E) {
	if t := reflect.TypeFor[E](); t.Kind() == reflect.Pointer {
		return reflect.New(t.Elem()).Interface().(E)
	}
	return example
}

func (t eventTypes[E]) knows(s schema) bool { return t.open || t.types[s] != nil }

// knowsType reports whether any version of an event type can be read.
func (t eventTypes[E]) knowsType(name string) bool {
	return t.open || hasType(t.types, name) || hasType(t.upcasters, name)
}

func hasType[V any](bySchema map[schema]V, name string) bool {
	for s := range bySchema {
		if s.name == name {
			return true
		}
	}
	return false
}

func (t eventTypes[E]) encode(events []E, o mutationOptions) ([]*commands.NewEvent, error) {
	if err := o.check(len(events)); err != nil {
		return nil, err
	}
	encoded := make([]*commands.NewEvent, len(events))
	for i, event := range events {
		if Typed(event) == nil {
			return nil, errors.New("an event is nil")
		}
		s := schemaOf(event)
		if !t.knows(s) {
			return nil, fmt.Errorf("%T is not declared, so it could not be read back; add it where the set or topic is named", event)
		}
		var data []byte
		var err error
		if raw, ok := Typed(event).(RawEvent); ok {
			data = raw.JSON
		} else if data, err = encode(t.codec, event); err != nil {
			return nil, err
		}
		encoded[i] = &commands.NewEvent{Id: o.id(i), Type: s.name, SchemaVersion: s.version, Key: o.key, Occurred: o.occurred, Data: data, Headers: o.headers, Tags: slices.Concat(tagsOf(event), o.tags)}
	}
	return encoded, nil
}

func (t eventTypes[E]) check(e *commands.Event) error {
	if s := (schema{e.Type, e.SchemaVersion}); !t.knows(s) && t.upcasters[s].lift == nil {
		return commands.FormatUnsupported.Errorf("the event at sequence %d is version %d of %q, for which no Go type is declared; add one where the set or topic is named", e.Sequence, e.SchemaVersion, e.Type)
	}
	return nil
}

func (t eventTypes[E]) decode(e *commands.Event) (Event[E], error) {
	event := Event[E]{Event: e}
	if e.Erased {
		return event, nil
	}
	if err := t.check(e); err != nil {
		return event, err
	}
	if raw, ok := any(&event.Data).(*RawEvent); ok {
		*raw = RawEvent{e.Type, e.SchemaVersion, e.Data}
		return event, nil
	}
	s := schema{e.Type, e.SchemaVersion}
	stored := t.types[s]
	if upcaster, isOld := t.upcasters[s]; isOld {
		stored = upcaster.from
	}
	pointer := reflect.New(stored)
	var err error
	if raw, ok := pointer.Interface().(*RawEvent); ok {
		*raw = RawEvent{e.Type, e.SchemaVersion, e.Data}
	} else {
		err = decodeInto(t.codec, e.Data, pointer.Interface())
	}
	if err == nil {
		event.Data, err = t.upcast(pointer.Elem().Interface().(Typed))
	}
	if err != nil {
		return event, fmt.Errorf("the event at sequence %d: %w", e.Sequence, err)
	}
	return event, nil
}
