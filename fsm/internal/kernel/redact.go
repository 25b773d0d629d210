package kernel

import (
	"bytes"
	"slices"
	"strconv"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// Fields is a set of JSON pointers, each as the steps that are left of it. A * step matches every
// key and element. Nil is the empty set.
type Fields [][]string

// FieldsAt splits pointers into their steps.
func FieldsAt(pointers []string) (f Fields) {
	for _, pointer := range pointers {
		f = append(f, slices.Collect(jsontext.Pointer(pointer).Tokens()))
	}
	return f
}

// hiddenFields remembers an answer of hiddenIn, which is asked for every item of a page.
type hiddenFields struct {
	caller   *Caller
	settings *commands.Settings
	fields   Fields
}

// HiddenIn returns the fields of a resource that the caller may not see.
func (v *View) HiddenIn(r *Resource) Fields {
	// INVARIANT(protected-needs-raw): Without raw, protected fields are hidden, under today's settings.
	if len(r.Settings.GetProtected()) == 0 {
		return nil
	}
	if r.hidden.caller != v.Caller || r.hidden.settings != r.Settings {
		r.hidden = hiddenFields{caller: v.Caller, settings: r.Settings}
		if !v.Allows(r, MayRaw) {
			r.hidden.fields = FieldsAt(r.Settings.Protected)
		}
	}
	return r.hidden.fields
}

// Redact returns the data and headers of a resource's item without what the caller may not see, and
// whether it had any such field.
func (v *View) Redact(r *Resource, data, headers []byte) (_, _ []byte, redacted bool) {
	f := v.HiddenIn(r)
	if f == nil {
		return data, headers, false
	}
	// INVARIANT(encoded-payloads-hide-whole): A payload that is stored as a string may hold any protected field.
	if v.Follows(rule.EncodedPayloadsHideWhole) {
		f = append(slices.Clip(f), FieldsAt(f.EncodedAround(data, headers))...)
	}
	shownData, shownHeaders := f.prune("data", data, ""), f.prune("headers", headers, "")
	return shownData, shownHeaders, len(shownData)+len(shownHeaders) != len(data)+len(headers)
}

// EncodedAround returns the pointers of the strings that stand for another format's data or headers, and
// within which one of these fields may lie.
func (f Fields) EncodedAround(data, headers []byte) (pointers []string) {
	has := func(header string) bool { return ParseJSON(headers).Get(header).Exists() }
	if inside, _ := f.below("data", nil); len(inside) > 0 && bytes.HasPrefix(data, []byte(`"`)) && has(commands.EncodingHeader) {
		pointers = append(pointers, "/data")
	}
	if inside, _ := f.below("headers", nil); len(inside) > 0 && has(commands.MetadataEncodingHeader) && has(commands.MetadataHeader) {
		if _, whole := inside.below(commands.MetadataHeader, nil); !whole {
			pointers = append(pointers, "/headers/"+commands.MetadataHeader)
		}
	}
	return pointers
}

// Erase returns an item's data and headers without these fields, for good. Data itself becomes null.
func (f Fields) Erase(data, headers []byte) (_, _ []byte) {
	// INVARIANT(erase-shifts-nothing): An erased element leaves null, so that erasing it again hits no other.
	const gap = "null"
	if data = f.prune("data", data, gap); data == nil {
		data = []byte("null")
	}
	return data, f.prune("headers", headers, gap)
}

// HasTag reports whether a tag is among these fields.
func (f Fields) HasTag(tag string) bool {
	inside, all := f.below("tags", nil)
	_, named := inside.below(tag, nil)
	return all || named
}

func (f Fields) prune(name string, payload []byte, gap string) []byte {
	inside, whole := f.below(name, make(Fields, 0, 8))
	switch {
	case whole:
		return nil
	case len(inside) == 0 || len(payload) == 0:
		return payload
	}
	return inside.appendWithout(make([]byte, 0, len(payload)), ParseJSON(payload), gap)
}

// below adds the fields within a member to inside, or reports that the whole member is one.
func (f Fields) below(name string, inside Fields) (_ Fields, whole bool) {
	for _, steps := range f {
		if steps[0] == name || steps[0] == "*" {
			if len(steps) == 1 {
				return nil, true
			}
			inside = append(inside, steps[1:])
		}
	}
	return inside, false
}

// appendWithout copies a compact value, less these fields. What stays keeps its exact bytes. A gap, unless
// empty, takes the place of an element of an array.
func (f Fields) appendWithout(out []byte, value gjson.Result, gap string) []byte {
	if len(f) == 0 || value.Type != gjson.JSON {
		return append(out, value.Raw...)
	}
	out = append(out, value.Raw[0])
	empty := len(out)
	Members(value, func(name string, quoted, member gjson.Result) bool {
		inside, whole := f.below(name, nil)
		if whole && (gap == "" || quoted.Type == gjson.String) {
			return true
		} else if whole {
			member = gjson.Result{Raw: gap}
		}
		if len(out) > empty {
			out = append(out, ',')
		}
		if quoted.Type == gjson.String {
			out = append(append(out, quoted.Raw...), ':')
		}
		out = inside.appendWithout(out, member, gap)
		return true
	})
	return append(out, value.Raw[len(value.Raw)-1])
}

// Touches reports whether the value at a pointer is, holds or lies within one of these fields.
func (f Fields) Touches(pointer string) bool {
	for step := range jsontext.Pointer(pointer).Tokens() {
		var whole bool
		if f, whole = f.below(step, nil); whole {
			return true
		}
	}
	return len(f) > 0
}

// TouchesAny is Touches for the steps of a pointer in which * stands for every key and element.
func (f Fields) TouchesAny(steps []string) bool {
	return slices.ContainsFunc(f, func(hidden []string) bool {
		for i := range min(len(hidden), len(steps)) {
			if hidden[i] != steps[i] && hidden[i] != "*" && steps[i] != "*" {
				return false
			}
		}
		return true
	})
}

// ParseJSON reads a payload in place. Payloads are valid and compact, and never change.
func ParseJSON(payload []byte) gjson.Result {
	return gjson.Parse(unsafe.String(unsafe.SliceData(payload), len(payload)))
}

// Members visits the members of an object or the elements of an array, named as a pointer would.
func Members(value gjson.Result, visit func(name string, quoted, member gjson.Result) bool) {
	if value.Type != gjson.JSON {
		return
	}
	value.ForEach(func(key, member gjson.Result) bool {
		if key.Type == gjson.String {
			return visit(key.Str, key, member)
		}
		return visit(strconv.Itoa(int(key.Num)), key, member)
	})
}
