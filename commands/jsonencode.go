package commands

import (
	"bytes"
	fmt "fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// jsonObject is the generated JSON form of every message of this package. A bytes field is a JSON
// value, kept exactly. Times and durations are strings.
type jsonObject interface {
	// appendMembers appends the fields without braces, each with a comma after it.
	appendMembers(b []byte) []byte
	// sizeMembers is how many bytes appendMembers appends.
	sizeMembers() int
	// readMember reads the value that follows a name.
	readMember(d *jsontext.Decoder, name []byte) error
}

// objectPointer is a pointer to a message, which may be nil.
type objectPointer[M any] interface {
	*M
	jsonObject
}

// AppendJSON appends a reply, or a checked request, as HTTP, MCP and the CLI show it. Payloads are
// copied as they are. Broken UTF-8 in any other string becomes U+FFFD.
func AppendJSON(dst []byte, m Message) []byte {
	return closed(m.(jsonObject).appendMembers(append(slices.Grow(dst, SizeJSON(m)), '{')), '}')
}

// SizeJSON is how many bytes AppendJSON appends. It does not read the payloads.
func SizeJSON(m Message) int { return enclosed(m.(jsonObject).sizeMembers()) }

// EncodeJSON is AppendJSON for a message whose payloads may be indented, or not JSON at all. It does
// not look for duplicate keys in them: a request's check does.
func EncodeJSON(m Message) ([]byte, error) {
	encoded := jsontext.Value(AppendJSON(nil, m))
	if err := encoded.Format(jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, err
	}
	return encoded, nil
}

// closed ends an object or a list, in place of the comma after its last item.
func closed(b []byte, bracket byte) []byte {
	if b[len(b)-1] == ',' {
		b = b[:len(b)-1]
	}
	return append(b, bracket)
}

// enclosed is the size of a closed object or list, given that of its items with their commas.
func enclosed(items int) int { return max(items+1, len("{}")) }

const null = "null"

func appendObject[M any, P objectPointer[M]](b []byte, m P) []byte {
	if m == nil {
		return append(b, null...)
	}
	return closed(m.appendMembers(append(b, '{')), '}')
}

func sizeObject[M any, P objectPointer[M]](m P) int {
	if m == nil {
		return len(null)
	}
	return enclosed(m.sizeMembers())
}

func appendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = append(b, '[')
	for _, item := range items {
		b = append(appendItem(b, item), ',')
	}
	return closed(b, ']')
}

func sizeList[T any](items []T, sizeItem func(T) int) int {
	n := len(items)
	for _, item := range items {
		n += sizeItem(item)
	}
	return enclosed(n)
}

func appendPayload(b, payload []byte) []byte { return append(b, payload...) }
func sizePayload(payload []byte) int         { return len(payload) }

func appendString(b []byte, s string) []byte {
	b, _ = jsontext.AppendQuote(b, s) // Its only error says that it has mended broken UTF-8.
	return b
}

func sizeString(s string) int {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c >= utf8.RuneSelf || c == '"' || c == '\\' {
			return len(appendString(make([]byte, 0, MaxNameBytes), s))
		}
	}
	return len(s) + len(`""`)
}

func appendBool(b []byte, v bool) []byte { return strconv.AppendBool(b, v) }
func sizeBool(v bool) int                { return len(strconv.FormatBool(v)) }

func appendUint[U uint32 | uint64](b []byte, v U) []byte { return strconv.AppendUint(b, uint64(v), 10) }

func sizeUint[U uint32 | uint64](v U) int {
	digits := 1
	for ; v >= 10; v /= 10 {
		digits++
	}
	return digits
}

func appendInt(b []byte, v int32) []byte { return strconv.AppendInt(b, int64(v), 10) }
func sizeInt(v int32) int                { return len(appendInt(make([]byte, 0, 11), v)) }

func appendTime(b []byte, t *timestamppb.Timestamp) []byte {
	return append(t.AsTime().AppendFormat(append(b, '"'), time.RFC3339Nano), '"')
}

// sizeTime takes a valid time, whose year has four digits.
func sizeTime(t *timestamppb.Timestamp) int {
	if t.GetNanos() == 0 {
		return len(`"2006-01-02T15:04:05Z"`)
	}
	size := len(`"2006-01-02T15:04:05.999999999Z"`)
	for nanos := t.Nanos; nanos%10 == 0; nanos /= 10 {
		size--
	}
	return size
}

// appendDuration gives exact seconds, with no trailing zero.
func appendDuration(b []byte, d *durationpb.Duration) []byte {
	if b = append(b, '"'); d.GetSeconds() == 0 && d.GetNanos() < 0 {
		b = append(b, '-')
	}
	if b = strconv.AppendInt(b, d.GetSeconds(), 10); d.GetNanos() != 0 {
		b = bytes.TrimRight(fmt.Appendf(b, ".%09d", max(d.Nanos, -d.Nanos)), "0")
	}
	return append(b, `s"`...)
}

func sizeDuration(d *durationpb.Duration) int { return len(appendDuration(make([]byte, 0, 32), d)) }
