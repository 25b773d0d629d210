// Package sortkey turns JSON values into bytes that sort as the values do. Equal values get equal
// keys, however they are spelt, and no key starts with another. Indexes store them, so they never change.
package sortkey

import (
	"bytes"
	"math/big"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// The first byte of a key. End is below all of them.
const (
	End byte = iota
	null
	falseValue
	trueValue
	negative
	zero
	positive
	instant
	text
	array
	object
)

// maxExponentDigits keeps the length of an exponent within seven bits.
const maxExponentDigits = 300

// Append adds the key of a value, which is null if absent. It fails if dst would grow past limit bytes.
func Append(dst []byte, value gjson.Result, limit int) (_ []byte, ok bool) {
	if len(value.Raw) > len(`\u0000`)*limit { // Not worth a look.
		return nil, false
	}
	switch ok = true; {
	case value.Type == gjson.Null:
		dst = append(dst, null)
	case value.Type == gjson.False:
		dst = append(dst, falseValue)
	case value.Type == gjson.True:
		dst = append(dst, trueValue)
	case value.Type == gjson.Number:
		dst, ok = appendNumber(dst, value.Raw)
	case value.Type == gjson.String:
		var isInstant bool
		if dst, isInstant = appendInstant(dst, value.Str); !isInstant {
			dst = appendText(dst, value.Str)
		}
	case value.IsArray():
		dst = append(dst, array)
		value.ForEach(func(_, element gjson.Result) bool {
			dst, ok = Append(dst, element, limit)
			return ok
		})
		dst = append(dst, End)
	default:
		dst, ok = appendObject(dst, value, limit)
	}
	return dst, ok && len(dst) <= limit
}

func appendText(dst []byte, s string) []byte {
	dst = append(slices.Grow(dst, len(s)+2), text)
	for _, b := range []byte(s) {
		if b <= 1 {
			dst = append(dst, 1, b+1)
		} else {
			dst = append(dst, b)
		}
	}
	return append(dst, End)
}

// appendObject puts the members in the order of their names.
func appendObject(dst []byte, value gjson.Result, limit int) (_ []byte, ok bool) {
	var members [][]byte
	ok = true
	value.ForEach(func(name, member gjson.Result) bool {
		var key []byte
		key, ok = Append(appendText(nil, name.Str), member, limit)
		members = append(members, key)
		return ok
	})
	slices.SortFunc(members, bytes.Compare)
	return append(append(append(dst, object), slices.Concat(members...)...), End), ok
}

// appendNumber writes 0.DIGITS × 10^EXPONENT as its exponent and then its digits.
func appendNumber(dst []byte, number string) (_ []byte, ok bool) {
	number, isNegative := strings.CutPrefix(number, "-")
	mantissa, written, _ := strings.Cut(strings.ToLower(number), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return append(dst, zero), true
	} else if len(written) > maxExponentDigits {
		return nil, false
	}
	exponent := big.NewInt(int64(len(digits) - len(fraction)))
	if written != "" {
		shift, _ := new(big.Int).SetString(written, 10)
		exponent = shift.Add(shift, exponent)
	}
	start := len(dst)
	dst = append(append(appendInteger(append(dst, positive), exponent), strings.TrimRight(digits, "0")...), End)
	if isNegative {
		dst[start] = negative
		invert(dst[start+1:])
	}
	return dst, true
}

func appendInteger(dst []byte, n *big.Int) []byte {
	start, size := len(dst), (n.BitLen()+7)/8
	dst = append(append(dst, 0x80+byte(size)), make([]byte, size)...)
	if n.FillBytes(dst[start+1:]); n.Sign() < 0 {
		invert(dst[start:])
	}
	return dst
}

// invert reverses the order of keys.
func invert(key []byte) {
	for i := range key {
		key[i] = ^key[i]
	}
}
