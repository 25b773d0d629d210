package textfile_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/keyload/keyload/cmd/keyload/internal/textfile"
)

func TestDecode(t *testing.T) {
	for _, c := range []struct {
		saved, want string
		broken      bool
	}{
		{saved: "1", want: "1"},
		{saved: "\ufeffé\xff", want: "é\xff"},
		{saved: "\xff\xfea\x00\x3d\xd8\x00\xde\xfd\xff", want: "a😀\ufffd"},
		{saved: "\xfe\xff" + strings.Repeat("\x20\xac\xd8\x3d\xde\x00", 3000), want: strings.Repeat("€😀", 3000)},
		{saved: "\xff\xfea\x00\x3d\xd8b\x00", want: "a", broken: true},
		{saved: "\xff\xfea\x00\x00\xde\x3d\xd8", want: "a", broken: true},
		{saved: "\xff\xfea\x00\x3d\xd8", want: "a", broken: true},
		{saved: "\xff\xfea\x00b", want: "a", broken: true},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.saved), iotest.OneByteReader(strings.NewReader(c.saved))} {
			if got, err := io.ReadAll(textfile.Decode(r)); string(got) != c.want || (err != nil) != c.broken {
				t.Errorf("%.40q gave %.40q, %v", c.saved, got, err)
			}
		}
	}
}

// UTF-16 is either refused, or decoded to text that encodes to the same bytes.
func FuzzDecode(f *testing.F) {
	f.Add([]byte("a\x00\x3d\xd8\x00\xde"))
	f.Add([]byte("\x3d\xd8a\x00"))
	f.Fuzz(func(t *testing.T, saved []byte) {
		text, err := io.ReadAll(textfile.Decode(strings.NewReader("\xff\xfe" + string(saved))))
		again, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().Bytes(text)
		if err == nil && !bytes.Equal(again, saved) {
			t.Fatalf("%q came back as %q", saved, again)
		}
	})
}
