package documents

import (
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// takeUniqueValues frees the values that a document held, and takes those of its new data.
func takeUniqueValues(tx *kernel.Txn, d *document) error {
	for _, taken := range d.Unique {
		tx.Writes.Delete(uniqueKey(d.collection, taken))
	}
	d.Unique = nil
	for _, pointer := range d.collection.Settings.GetUnique() {
		holder, err := takeUniqueValue(tx, d, pointer)
		if err != nil {
			return err
		}
		if holder != "" {
			clash := commands.Conflict.Errorf("another document of collection %q has this value at %s; choose another value", d.collection.Name, pointer)
			if tx.Follows(rule.ClashNamesPointer) {
				clash.Pointer = pointer
			}
			return clash
		}
	}
	return nil
}

// takeUniqueValue takes a document's value at a pointer, unless it has a holder already.
func takeUniqueValue(tx *kernel.Txn, d *document, pointer string) (holder string, err error) {
	value := valueAt(kernel.ParseJSON(d.Data), pointer)
	if value.Type == gjson.Null { // or absent
		return "", nil
	}
	wanted, err := uniqueDigest(&tx.View, pointer, value)
	if err != nil {
		return "", err
	}
	// INVARIANT(unique-values): No two documents of a partition share a unique value.
	if holder := tx.Get(uniqueKey(d.collection, wanted)); holder != nil {
		return string(holder), nil
	}
	tx.Writes.Put(uniqueKey(d.collection, wanted), []byte(d.id))
	d.Unique = append(d.Unique, wanted)
	return "", nil
}

func uniqueIsHidden(v *kernel.View, collection *kernel.Resource, pointer string) bool {
	return v.HiddenIn(collection).Touches("/data" + pointer)
}

// holderOf returns the ID of the document that has a unique value, if any does.
func holderOf(v *kernel.View, collection *kernel.Resource, m *commands.UniqueValue) (string, error) {
	// INVARIANT(no-search-by-protected): A protected field cannot be searched by.
	if uniqueIsHidden(v, collection, m.Pointer) {
		return "", v.Require(collection, kernel.MayRaw)
	}
	if !slices.Contains(collection.Settings.GetUnique(), m.Pointer) {
		return "", commands.Validation.Errorf("%q is not a unique pointer of collection %q; see them with resources/get", m.Pointer, collection.Name)
	}
	if i := slices.IndexFunc(collection.Builds, func(b *statepb.Build) bool { return b.Unique == m.Pointer }); i >= 0 {
		return "", notReady(v, collection, collection.Builds[i])
	}
	wanted, err := uniqueDigest(v, m.Pointer, kernel.ParseJSON(m.Value))
	if err != nil {
		return "", err
	}
	return string(v.Get(uniqueKey(collection, wanted))), nil
}

func uniqueKey(collection *kernel.Resource, valueDigest []byte) kernel.Key {
	return append(collection.Key(uniqueTable), valueDigest...)
}

func uniqueDigest(v *kernel.View, pointer string, value gjson.Result) ([]byte, error) {
	text, whole := canonical(v, value)
	if !whole {
		return nil, kernel.OverBudget("each member of a unique value counts as a row, so send fewer or simpler ones")
	}
	d := kernel.Key(nil).Name(pointer).Last(text).Digest()
	return d[:], nil
}

func valueAt(value gjson.Result, pointer string) gjson.Result {
	for step := range jsontext.Pointer(pointer).Tokens() {
		value = member(value, step)
	}
	return value
}

// member returns what one step of a pointer leads to, which is null if absent.
func member(parent gjson.Result, step string) (found gjson.Result) {
	kernel.Members(parent, func(name string, _, member gjson.Result) bool {
		if name == step {
			found = member
		}
		return name != step
	})
	return found
}

// canonical is the same for equal values, however they are spelt: 7 and 7.0, "é" and "\u00e9", or
// an object's keys in any order. Numbers keep all their digits. It is whole unless the budget ended.
func canonical(v *kernel.View, value gjson.Result) (text string, whole bool) {
	switch value.Type {
	case gjson.String:
		return strconv.Itoa(len(value.Str)) + `"` + value.Str, true
	case gjson.Number:
		return canonicalNumber(value.Raw), true
	case gjson.JSON:
		var parts []string
		whole = true
		kernel.Members(value, func(name string, _, member gjson.Result) bool {
			if whole = v.Spend(len(member.Raw)); whole {
				text, whole = canonical(v, member)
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
