package varint_test

import (
	"bytes"
	"testing"

	"github.com/keyload/keyload/internal/varint"
)

func TestAMessageIsReadWholeOrNotAtAll(t *testing.T) {
	message := varint.AppendBytes(varint.Append(nil, 300, varint.Bool(true)), []byte("abc"))
	if string(message) != "\xac\x02\x01\x03abc" {
		t.Fatalf("the message is %q", message)
	}
	padded := append(message, 0)
	for size := range len(padded) + 1 {
		r := varint.NewReader(padded[:size])
		number, flag, text := r.Number(), r.Number(), r.Bytes()
		if whole := size == len(message); (r.End() == nil) != whole || r.Failed() != (size < len(message)) {
			t.Errorf("%d bytes end in %v", size, r.End())
		} else if whole && (number != 300 || flag != 1 || string(text) != "abc") {
			t.Errorf("read %d, %d and %q", number, flag, text)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("\xac\x02\x03abc"))
	f.Add(bytes.Repeat([]byte{0xff}, 11))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := varint.NewReader(data)
		number, text := r.Number(), r.Bytes()
		again := varint.NewReader(varint.AppendBytes(varint.Append(nil, number), text))
		if again.Number() != number || !bytes.Equal(again.Bytes(), text) || again.End() != nil || r.Failed() && r.More() {
			t.Fatalf("%d and %q do not read back", number, text)
		}
	})
}
