// Package textfile reads the text that users' tools save: UTF-8, or UTF-16 with a byte order mark.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

var errHalfCharacter = errors.New("its UTF-16 holds half a character")

// Decode gives r's text as UTF-8, without the mark. It fails at broken UTF-16, for which the
// decoders of x/text would put U+FFFD. Broken UTF-8 passes as it is, for the parser to refuse.
func Decode(r io.Reader) io.Reader { return transform.NewReader(r, new(decoder)) }

type decoder struct {
	transform.NopResetter
	started bool
	order   binary.ByteOrder // nil for UTF-8
}

func (d *decoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	if !d.started {
		if len(src) < len("\ufeff") && !atEOF {
			return 0, 0, transform.ErrShortSrc
		}
		d.started = true
		d.order, read = mark(src)
	}
	var more int
	if d.order == nil {
		written, more, err = transform.Nop.Transform(dst, src[read:], atEOF)
	} else if written, more, err = d.fromUTF16(dst, src[read:]); atEOF && errors.Is(err, transform.ErrShortSrc) {
		err = errHalfCharacter
	}
	return written, read + more, err
}

func mark(start []byte) (order binary.ByteOrder, length int) {
	switch {
	case bytes.HasPrefix(start, []byte("\xff\xfe")):
		return binary.LittleEndian, 2
	case bytes.HasPrefix(start, []byte("\xfe\xff")):
		return binary.BigEndian, 2
	case bytes.HasPrefix(start, []byte("\ufeff")):
		return nil, 3
	}
	return nil, 0
}

func (d *decoder) fromUTF16(dst, src []byte) (written, read int, err error) {
	for rest := src; len(rest) > 0; rest = src[read:] {
		if len(rest) < 2 {
			return written, read, transform.ErrShortSrc
		}
		r, size := rune(d.order.Uint16(rest)), 2
		if utf16.IsSurrogate(r) {
			if size = 4; len(rest) < size {
				return written, read, transform.ErrShortSrc
			}
			if r = utf16.DecodeRune(r, rune(d.order.Uint16(rest[2:]))); r == utf8.RuneError {
				return written, read, errHalfCharacter
			}
		}
		if len(dst)-written < utf8.RuneLen(r) {
			return written, read, transform.ErrShortDst
		}
		written, read = written+utf8.EncodeRune(dst[written:], r), read+size
	}
	return written, read, nil
}
