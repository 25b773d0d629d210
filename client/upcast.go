package client

import (
	"fmt"
	"maps"
	"reflect"

	"github.com/keyload/keyload/commands"
)

// An Upcaster lifts events of an old type or version as they are read. What is stored stays as it is.
type Upcaster struct {
	schema schema
	from   reflect.Type
	lift   func(Typed) Typed
}

// Upcast reads the events that Old names as an Old, and hands on what lift makes of it. That can be
// the Old of another upcaster.
func Upcast[Old, New Typed](lift func(Old) New) Upcaster {
	return Upcaster{schemaOf(exampleOf[Old]()), reflect.TypeFor[Old](), func(old Typed) Typed { return lift(old.(Old)) }}
}

// Upcasting derives a set whose reads, groups and aggregates lift old events. It panics if two Go
// types claim the same event type and version.
func (s *Set[E]) Upcasting(upcasters ...Upcaster) *Set[E] {
	derived := *s
	derived.types = s.types.upcasting(upcasters)
	return &derived
}

// Upcasting is that of a Set.
func (t *Topic[E]) Upcasting(upcasters ...Upcaster) *Topic[E] {
	derived := *t
	derived.types = t.types.upcasting(upcasters)
	return &derived
}

func (t eventTypes[E]) upcasting(upcasters []Upcaster) eventTypes[E] {
	all := map[schema]Upcaster{}
	maps.Copy(all, t.upcasters)
	for _, u := range upcasters {
		if declared := t.types[u.schema]; declared != nil && declared != u.from || all[u.schema].lift != nil {
			panic(fmt.Sprintf("keyload client: %v is not alone in being version %d of the event type %q", u.from, u.schema.version, u.schema.name))
		}
		all[u.schema] = u
	}
	t.upcasters = all
	return t
}

// upcast lifts an event for as long as an upcaster takes it.
func (t eventTypes[E]) upcast(event Typed) (lifted E, err error) {
	for steps := 0; len(t.upcasters) > 0 && event != nil; steps++ {
		u := t.upcasters[schemaOf(event)]
		if u.from != reflect.TypeOf(event) {
			break
		} else if steps == len(t.upcasters) {
			return lifted, commands.FormatUnsupported.Errorf("the upcasters lead from %T back to it; end them in a current type", event)
		}
		event = u.lift(event)
	}
	lifted, ok := event.(E)
	if !ok {
		return lifted, commands.FormatUnsupported.Errorf("the upcasters end in %T, which is no %v; add one for it", event, reflect.TypeFor[E]())
	}
	return lifted, nil
}
