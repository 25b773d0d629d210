package conn

import (
	"reflect"
	"strings"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// decode fills a message that shares no memory with data.
func decode(data []byte, message commands.Message) error {
	if err := message.UnmarshalVTUnsafe(data); err != nil {
		return err
	}
	detach(message)
	return nil
}

// detach copies a decoded message's strings and bytes out of the buffer that they point into. The
// generated decoder and this together are faster than proto.Unmarshal: see BenchmarkDecode.
//
// INVARIANT(reply-shares-no-memory): Changing or appending to one value of a reply changes no
// other, and keeping it keeps no payload and no other item in memory.
func detach(message commands.Message) {
	v := reflect.ValueOf(message)
	layoutOf(v.Type().Elem()).detach(v.UnsafePointer())
}

// A layout lists the fields of a message type that can point into a buffer, by their offsets.
// Reaching them through reflect.Value would cost all that the generated decoder gains.
type layout struct {
	strings, bytes, stringLists, bytesLists []uintptr
	messages, messageLists                  []nestedField
}

type nestedField struct {
	offset uintptr
	layout *layout
}

var layouts sync.Map // by reflect.Type

// layoutOf knows the kinds of field that keyload's messages have. None contains itself.
func layoutOf(message reflect.Type) *layout {
	if known, ok := layouts.Load(message); ok {
		return known.(*layout)
	}
	l := &layout{}
	for f := range message.Fields() {
		switch t := f.Type; {
		case !f.IsExported():
		case t.Kind() == reflect.String:
			l.strings = append(l.strings, f.Offset)
		case t == reflect.TypeFor[[]byte]():
			l.bytes = append(l.bytes, f.Offset)
		case t == reflect.TypeFor[[]string]():
			l.stringLists = append(l.stringLists, f.Offset)
		case t == reflect.TypeFor[[][]byte]():
			l.bytesLists = append(l.bytesLists, f.Offset)
		case isMessage(t):
			l.messages = append(l.messages, nestedField{f.Offset, layoutOf(t.Elem())})
		case t.Kind() == reflect.Slice && isMessage(t.Elem()):
			l.messageLists = append(l.messageLists, nestedField{f.Offset, layoutOf(t.Elem().Elem())})
		}
	}
	layouts.Store(message, l)
	return l
}

func isMessage(t reflect.Type) bool { return t.Implements(reflect.TypeFor[proto.Message]()) }

func fieldAt[T any](message unsafe.Pointer, offset uintptr) *T {
	return (*T)(unsafe.Add(message, offset))
}

func (l *layout) detach(message unsafe.Pointer) {
	if len(l.strings) > 0 {
		l.detachStrings(message)
	}
	for _, offset := range l.bytes {
		if field := fieldAt[[]byte](message, offset); *field != nil {
			*field = exactCopy(*field)
		}
	}
	for _, offset := range l.bytesLists {
		list := *fieldAt[[][]byte](message, offset)
		for i := range list {
			list[i] = exactCopy(list[i])
		}
	}
	for _, offset := range l.stringLists {
		list := *fieldAt[[]string](message, offset)
		for i := range list {
			list[i] = strings.Clone(list[i])
		}
	}
	for _, field := range l.messages {
		if nested := *fieldAt[unsafe.Pointer](message, field.offset); nested != nil {
			field.layout.detach(nested)
		}
	}
	for _, field := range l.messageLists {
		for _, nested := range *fieldAt[[]unsafe.Pointer](message, field.offset) {
			field.layout.detach(nested)
		}
	}
}

func exactCopy(shared []byte) []byte {
	own := make([]byte, len(shared))
	copy(own, shared)
	return own
}

// detachStrings makes one allocation for a message's strings, which are short and cannot be changed.
func (l *layout) detachStrings(message unsafe.Pointer) {
	buf := make([]byte, 0, 256)
	for _, offset := range l.strings {
		if field := *fieldAt[string](message, offset); field != "" {
			buf = append(buf, field...)
		}
	}
	joined := string(buf)
	for _, offset := range l.strings {
		if field := fieldAt[string](message, offset); *field != "" {
			*field, joined = joined[:len(*field)], joined[len(*field):]
		}
	}
}
