package replica

import (
	"fmt"
	"testing"
)

func FuzzEntry(f *testing.F) {
	f.Add(new(Codec).Encode(7, []Item{{Data: []byte("a=1")}, {Note: true}}))
	f.Add([]byte{1, 7, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		stamp, items, err := new(Codec).decode(data)
		if err != nil {
			return
		}
		stampAgain, itemsAgain, err := new(Codec).decode(new(Codec).Encode(stamp, items))
		if err != nil || fmt.Sprint(stampAgain, itemsAgain) != fmt.Sprint(stamp, items) {
			t.Fatalf("%v and %v came back as %v and %v: %v", stamp, items, stampAgain, itemsAgain, err)
		}
	})
}

func TestTheFormatOfAnEntryIsFixed(t *testing.T) {
	if got := new(Codec).Encode(300, []Item{{Data: []byte("abc")}, {Data: []byte("n"), Note: true}}); string(got) != "\x01\xac\x02\x06\x14\x06abc\x03n" {
		t.Fatalf("got %q", got)
	}
}
