package commands_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// A step leads from a message to the value of one of its fields.
type step struct {
	field protoreflect.FieldDescriptor
	value string // Of a one_of.
}

// paths lists the ways to every field and one_of value in a message, at any depth.
func paths(message protoreflect.MessageDescriptor) (all [][]step) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		for _, value := range schema.RuleOf(field).GetOneOf() {
			all = append(all, []step{{field, value}})
		}
		if schema.RuleOf(field).GetOneOf() == nil {
			all = append(all, []step{{field, "x"}})
		}
		if field.Message() != nil && field.Message().ParentFile().Package() == "keyload.v1" {
			for _, rest := range paths(field.Message()) {
				all = append(all, append([]step{{field: field}}, rest...))
			}
		}
	}
	return all
}

// set gives each field on a path a value. It returns the last one's if that is a message.
func set(m protoreflect.Message, path []step) protoreflect.Message {
	for _, s := range path {
		var value protoreflect.Value
		switch s.field.Kind() {
		case protoreflect.MessageKind:
			if s.field.IsList() {
				m = m.Mutable(s.field).List().AppendMutable().Message()
			} else {
				m = m.Mutable(s.field).Message()
			}
			continue
		case protoreflect.StringKind:
			value = protoreflect.ValueOf(s.value)
		case protoreflect.BytesKind:
			value = protoreflect.ValueOf([]byte("1"))
		case protoreflect.BoolKind:
			value = protoreflect.ValueOf(true)
		case protoreflect.Int32Kind:
			value = protoreflect.ValueOf(int32(1))
		case protoreflect.Uint32Kind:
			value = protoreflect.ValueOf(uint32(1))
		default:
			value = protoreflect.ValueOf(uint64(1))
		}
		if s.field.IsList() {
			m.Mutable(s.field).List().Append(value)
		} else {
			m.Set(s.field, value)
		}
		return nil
	}
	return m
}

func TestVersionOfAgreesWithTheOptions(t *testing.T) {
	for _, op := range commands.Operations() {
		for _, path := range paths(op.Method.Input()) {
			want, names := op.Since, op.Name
			for _, s := range path {
				want, names = max(want, schema.Since(s.field)), names+" "+string(s.field.Name())
				for _, added := range schema.RuleOf(s.field).GetNewValues() {
					if added.Value == s.value {
						want = max(want, added.Since)
					}
				}
			}
			request := op.NewRequest()
			inner := set(request.ProtoReflect(), path)
			if got, err := op.VersionOf(request, math.MaxUint32); got != want || err != nil {
				t.Errorf("%s needs version %d, %v; want %d", names, got, err, want)
			}
			if allocs := testing.AllocsPerRun(1, func() { _, _ = op.VersionOf(request, want) }); allocs > 0 {
				t.Errorf("%s allocates", names)
			}

			_, err := op.VersionOf(request, want-1)
			tooNew, ok := errors.AsType[*commands.VersionError](err)
			if !ok || tooNew.Since != want {
				t.Fatalf("%s before version %d: %v", names, want, err)
			}
			named, _, _ := strings.Cut(strings.ReplaceAll(tooNew.Feature, "[0]", ""), " ")
			if last := named[strings.LastIndex(named, ".")+1:]; last == "" || !strings.Contains(names, last) {
				t.Errorf("%s is blamed on %s", names, tooNew.Feature)
			}

			if inner != nil && inner.Descriptor().ParentFile().Package() == "keyload.v1" {
				inner.SetUnknown([]byte{0xf8, 0x3e, 1})
				if _, err := op.VersionOf(request, math.MaxUint32); !strings.Contains(fmt.Sprint(err), "the unknown field number 1007") {
					t.Errorf("an unknown field in %s: %v", names, err)
				}
			}
		}
	}
}

func TestVersionOfNamesWhatItDoesNotKnow(t *testing.T) {
	event := new(commands.NewEvent)
	event.ProtoReflect().SetUnknown([]byte{0xf8, 0x3e, 1})
	commit := &commands.CommitRequest{Mutations: []*commands.Mutation{{}, {Append: &commands.Append{Events: []*commands.NewEvent{event}}}}}
	if _, err := commands.OpCommit.VersionOf(commit, 1); !strings.HasPrefix(fmt.Sprint(err), "Validation: mutations[1].append.events[0] has the unknown field number 1007") {
		t.Error(err)
	}
	put := &commands.PutPrincipalRequest{Grants: []*commands.Grant{{Permissions: []string{"read", "fly"}}}}
	if _, err := commands.OpPutPrincipal.VersionOf(put, 1); !strings.HasPrefix(fmt.Sprint(err), "Validation: grants[0].permissions[1] has a value that this version does not know") {
		t.Error(err)
	}
}
