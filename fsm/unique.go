package fsm

import (
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
)

// takeUniqueValues frees the values that a document held, and takes those of its new data.
func (tx *txn) takeUniqueValues(d *document) error {
	for _, taken := range d.Unique {
		tx.writes.Delete(uniqueKey(d.collection, taken))
	}
	d.Unique = nil
	for _, pointer := range d.collection.Settings.GetUnique() {
		value := valueAt(parseJSON(d.Data), pointer)
		if value.Type == gjson.Null { // or absent
			continue
		}
		wanted, err := tx.uniqueDigest(pointer, value)
		if err != nil {
			return err
		}
		// INVARIANT(unique-values): No two documents of a partition share a unique value.
		if tx.get(uniqueKey(d.collection, wanted)) != nil {
			return commands.Conflict.Errorf("another document of collection %q has this value at %s; choose another value", d.collection.name, pointer)
		}
		tx.writes.Put(uniqueKey(d.collection, wanted), []byte(d.id))
		d.Unique = append(d.Unique, wanted)
	}
	return nil
}

// holderOf returns the ID of the document that has a unique value.
func (v *view) holderOf(collection *resource, m *commands.UniqueValue) (string, error) {
	// INVARIANT(no-search-by-protected): A protected field cannot be searched by.
	if v.hiddenIn(collection).touches("/data" + m.Pointer) {
		return "", v.require(collection, mayRaw)
	}
	if !slices.Contains(collection.Settings.GetUnique(), m.Pointer) {
		return "", commands.Validation.Errorf("%q is not a unique pointer of collection %q; see them with resources/get", m.Pointer, collection.name)
	}
	wanted, err := v.uniqueDigest(m.Pointer, parseJSON(m.Value))
	if err != nil {
		return "", err
	}
	id := v.get(uniqueKey(collection, wanted))
	if id == nil {
		return "", commands.NotFound.Errorf("no document of collection %q has this value at %s; check the value and the partition", collection.name, m.Pointer)
	}
	return string(id), nil
}

func uniqueKey(collection *resource, valueDigest []byte) key {
	return append(collection.key(uniqueTable), valueDigest...)
}

func (v *view) uniqueDigest(pointer string, value gjson.Result) ([]byte, error) {
	text, whole := v.canonical(value)
	if !whole {
		return nil, overBudget("each member of a unique value counts as a row, so send fewer or simpler ones")
	}
	d := key(nil).name(pointer).last(text).digest()
	return d[:], nil
}

func valueAt(value gjson.Result, pointer string) gjson.Result {
	for step := range jsontext.Pointer(pointer).Tokens() {
		parent := value
		value = gjson.Result{}
		members(parent, func(name string, _, member gjson.Result) bool {
			if name == step {
				value = member
			}
			return name != step
		})
	}
	return value
}

// canonical is the same for equal values, however they are spelt: 7 and 7.0, "é" and "\u00e9", or
// an object's keys in any order. Numbers keep all their digits. It is whole unless the budget ended.
func (v *view) canonical(value gjson.Result) (text string, whole bool) {
	switch value.Type {
	case gjson.String:
		return strconv.Itoa(len(value.Str)) + `"` + value.Str, true
	case gjson.Number:
		return canonicalNumber(value.Raw), true
	case gjson.JSON:
		var parts []string
		whole = true
		members(value, func(name string, _, member gjson.Result) bool {
			if whole = v.spend(len(member.Raw)); whole {
				text, whole = v.canonical(member)
				parts = append(parts, strconv.Itoa(len(name))+":"+name+text)
			}
			return whole
		})
		slices.Sort(parts)
		return value.Raw[:1] + strings.Join(parts, ",") + ";", whole
	}
	return value.Raw, true
}

func canonicalNumber(number string) string {
	number, negative := strings.CutPrefix(strings.ToLower(number), "-")
	mantissa, exponentText, _ := strings.Cut(number, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	exponent := big.NewInt(int64(len(whole) - len(digits)))
	if len(exponentText) > 100 { // No program means it, and parsing it would be slow.
		return strconv.FormatBool(negative) + number
	}
	if written, ok := new(big.Int).SetString(exponentText, 10); ok {
		exponent.Add(exponent, written)
	}
	return strconv.FormatBool(negative) + strings.TrimLeft(digits, "0") + "e" + exponent.String()
}
