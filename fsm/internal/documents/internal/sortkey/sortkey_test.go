package sortkey_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/fsm/internal/documents/internal/sortkey"
)

func keyOf(value string) []byte {
	key, _ := sortkey.Append(nil, gjson.Parse(value), 4096)
	return key
}

// Each line is above the one before, and its values are equal.
const ascending = `null
false
true
-1e999999999999999999999
-1e300
-10.5
-10 -1e1 -10.00 -0.1E+2
-0.11
-0.1
-1e-300
0 -0 0.0e99
1e-999999999999999999999
1e-300
0.09
0.1 1e-1
1 1.0 100e-2
9007199254740992
9007199254740993
1e255
1e256
"0000-01-01T00:00:00+23:59"
"1969-12-31T23:59:59Z"
"2016-12-31T23:59:59.9999999999Z"
"2016-12-31T23:59:60Z" "2016-12-31T18:59:60-05:00"
"2017-01-01T00:00:00Z" "2017-01-01t00:00:00.000z" "2017-01-01T05:30:00+05:30" "\u0032017-01-01T00:00:00-00:00"
"2017-01-01T00:00:00.0000000001Z"
"2017-01-01T00:00:00.5Z"
"9999-12-31T23:59:59-23:59"
""
"\u0000"
"\u0000\u0000"
"\u0001"
"\u0002"
"2017-01-01"
"2017-01-01T00:00:00"
"2017-01-01T00:00:00+24:00"
"2017-01-01T00:00:00,5Z"
"2017-01-01T00:00:00.Z"
"2017-01-01T24:00:00Z"
"2017-02-29T00:00:00Z"
"Z"
"a" "\u0061"
"a\u0000"
"ab"
"é" "\u00e9"
"\uffff"
"😀" "\ud83d\ude00"
[]
[null]
[1] [1.0]
[1,0]
[2]
[[]]
{}
{"":2}
{"a":1}
{"a":1,"b":[]} {"b":[],"\u0061":1e0}
{"a":2}
{"b":0}`

func TestKeysSortAsTheirValues(t *testing.T) {
	var below []byte
	for line := range strings.Lines(ascending) {
		values := strings.Fields(line)
		key := keyOf(values[0])
		if bytes.Compare(below, key) >= 0 || below != nil && bytes.HasPrefix(key, below) {
			t.Errorf("%s is not above the line before", values[0])
		}
		for _, value := range values {
			if !bytes.Equal(keyOf(value), key) {
				t.Errorf("%s is not %s", value, values[0])
			}
		}
		below = key
	}
}

func TestStoredKeysStayAsTheyAre(t *testing.T) {
	got := hex.EncodeToString(keyOf(`[null,false,true,-120,0,0.05,"1970-01-01T00:01:02.5Z",{"a":"\u0000"}]`))
	if want := "09" + "010203" + "047efccecdff" + "05" + "067efe3500" + "0780000000000000423500" + "0a086100" + "08010100" + "00" + "00"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzKeysAgreeWithOtherParsers(f *testing.F) {
	values := strings.Fields(ascending)
	for i := range values[1:] {
		f.Add(values[i], values[i+1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if !json.Valid([]byte(a)) || !json.Valid([]byte(b)) || len(a)+len(b) > 1000 {
			return
		}
		x, y, got := gjson.Parse(a), gjson.Parse(b), bytes.Compare(keyOf(a), keyOf(b))
		if m, n := rational(x), rational(y); m != nil && n != nil && m.Cmp(n) != got {
			t.Errorf("%s and %s compare as %d", a, b, got)
		}
		if s, u := instant(x), instant(y); !s.IsZero() && !u.IsZero() && s.Compare(u) != got {
			t.Errorf("%s and %s compare as %d", a, b, got)
		}
	})
}

func rational(value gjson.Result) *big.Rat {
	if _, exponent, _ := strings.Cut(strings.ToLower(value.Raw), "e"); value.Type != gjson.Number || len(exponent) > 4 {
		return nil
	}
	n, _ := new(big.Rat).SetString(value.Raw)
	return n
}

// instant takes only times as Go writes them.
func instant(value gjson.Result) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, value.Str)
	if text, _ := t.MarshalText(); string(text) != value.Str {
		return time.Time{}
	}
	return t
}
