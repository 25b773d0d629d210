package commands

import (
	"bytes"
	"reflect"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// DecodeJSON fills a message from JSON, and shares no memory with data. An unknown field is an
// error, and a null is a field left out, except as a payload. The error is a Problem that names the
// field at fault.
func DecodeJSON(data []byte, m Message) error {
	return JSONProblem(json.Unmarshal(data, &document{m.(jsonObject)}))
}

// document lets the json package supply the decoder, and check that nothing follows the object.
type document struct{ object jsonObject }

func (doc *document) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if null, err := readNull(d); null {
		return err
	}
	return readMembers(d, doc.object)
}

// mismatch says that the value that was just read is no T.
func mismatch[T any](d *jsontext.Decoder) error {
	return &json.SemanticError{JSONPointer: d.StackPointer(), GoType: reflect.TypeFor[T]()}
}

func unknownMember(d *jsontext.Decoder) error {
	return &json.SemanticError{JSONPointer: d.StackPointer(), Err: json.ErrUnknownName}
}

func allocated[T any](pointer **T) *T {
	if *pointer == nil {
		*pointer = new(T)
	}
	return *pointer
}

// readNull reads the next value only if it is null.
func readNull(d *jsontext.Decoder) (null bool, err error) {
	if null = d.PeekKind() == 'n'; null {
		_, err = d.ReadToken()
	}
	return null, err
}

// readOpening reads the bracket that starts a T.
func readOpening[T any](d *jsontext.Decoder, bracket jsontext.Kind) error {
	token, err := d.ReadToken()
	if err == nil && token.Kind() != bracket {
		return mismatch[T](d)
	}
	return err
}

func readMembers(d *jsontext.Decoder, object jsonObject) error {
	if err := readOpening[struct{}](d, '{'); err != nil {
		return err
	}
	for d.PeekKind() != '}' {
		name, err := d.ReadValue()
		if err != nil {
			return err
		}
		if err := object.readMember(d, unquoted(name)); err != nil {
			return err
		}
	}
	_, err := d.ReadToken()
	return err
}

// unquoted takes a string that the decoder has read. The result may point into it.
func unquoted(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // The decoder has checked it.
	return text
}

func readObject[M any, P objectPointer[M]](d *jsontext.Decoder, into *P) error {
	if null, err := readNull(d); null {
		return err
	}
	*into = new(M)
	return readMembers(d, *into)
}

func readList[T any](d *jsontext.Decoder, into *[]T, readItem func(*jsontext.Decoder, *T) error) error {
	if null, err := readNull(d); null {
		return err
	}
	if err := readOpening[[]T](d, '['); err != nil {
		return err
	}
	*into = []T{} // An empty list of settings resets them, and so differs from none.
	for d.PeekKind() != ']' {
		var item T
		*into = append(*into, item)
		if err := readItem(d, &(*into)[len(*into)-1]); err != nil {
			return err
		}
	}
	_, err := d.ReadToken()
	return err
}

func readOptional[T any](d *jsontext.Decoder, into **T, read func(*jsontext.Decoder, *T) error) error {
	if null, err := readNull(d); null {
		return err
	}
	return read(d, allocated(into))
}

func readPayload(d *jsontext.Decoder, into *[]byte) error {
	value, err := d.ReadValue()
	*into = value.Clone()
	return err
}

func readString(d *jsontext.Decoder, into *string) error {
	value, err := d.ReadValue()
	switch {
	case err != nil || value.Kind() == 'n':
		return err
	case value.Kind() != '"':
		return mismatch[string](d)
	}
	*into = string(unquoted(value))
	return nil
}

func readBool(d *jsontext.Decoder, into *bool) error {
	token, err := d.ReadToken()
	switch kind := token.Kind(); {
	case err != nil || kind == 'n':
		return err
	case kind != 't' && kind != 'f':
		return mismatch[bool](d)
	}
	*into = token.Bool()
	return nil
}

func readUint[U uint32 | uint64](d *jsontext.Decoder, into *U) error {
	value, err := d.ReadValue()
	if err != nil || value.Kind() == 'n' {
		return err
	}
	n, err := strconv.ParseUint(string(value), 10, 64)
	if *into = U(n); err != nil || uint64(*into) != n {
		return mismatch[U](d)
	}
	return nil
}

func readInt(d *jsontext.Decoder, into *int32) error {
	value, err := d.ReadValue()
	if err != nil || value.Kind() == 'n' {
		return err
	}
	n, err := strconv.ParseInt(string(value), 10, 32)
	if *into = int32(n); err != nil {
		return mismatch[int32](d)
	}
	return nil
}

func readTime(d *jsontext.Decoder, into **timestamppb.Timestamp) error {
	return readParsed(d, into, func(text string) (*timestamppb.Timestamp, error) {
		t, err := time.Parse(time.RFC3339Nano, text)
		return timestamppb.New(t), err
	})
}

func readDuration(d *jsontext.Decoder, into **durationpb.Duration) error {
	return readParsed(d, into, func(text string) (*durationpb.Duration, error) {
		duration, err := time.ParseDuration(text)
		return durationpb.New(duration), err
	})
}

func readParsed[T any](d *jsontext.Decoder, into **T, parse func(string) (*T, error)) error {
	token, err := d.ReadToken()
	if err != nil || token.Kind() == 'n' {
		return err
	}
	if *into, err = parse(token.String()); err != nil {
		return mismatch[T](d)
	}
	return nil
}
