package replica

import (
	"fmt"
	"testing"
)

func FuzzEntry(f *testing.F) {
	f.Add(new(Codec).Encode(Header{1, 7}, []Item{{Data: []byte("a=1")}, {Note: true}}))
	f.Add([]byte{1, 7, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		header, items, err := new(Codec).decode(data, 2)
		if err != nil {
			return
		}
		headerAgain, itemsAgain, err := new(Codec).decode(new(Codec).Encode(header, items), 2)
		if err != nil || fmt.Sprint(headerAgain, itemsAgain) != fmt.Sprint(header, items) {
			t.Fatalf("%v and %v came back as %v and %v: %v", header, items, headerAgain, itemsAgain, err)
		}
	})
}

func TestTheFormatOfAnEntryIsFixed(t *testing.T) {
	if got := new(Codec).Encode(Header{1, 300}, []Item{{Data: []byte("abc")}, {Data: []byte("n"), Note: true}}); string(got) != "\x01\xac\x02\x06\x14\x06abc\x03n" {
		t.Fatalf("got %q", got)
	}
}
