package source

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"

	"golang.org/x/text/transform"
)

var (
	// These follow a backslash in the JSON that PostgreSQL writes, and so two after COPY.
	usualEscape  = regexp.MustCompile(`^([nrt"]|u[0-9a-f]{4})`)
	endsString   = regexp.MustCompile(`^"\s*([,:}\]]|$)`)
	windowsDrive = regexp.MustCompile(`[" ][A-Za-z]:$`)
)

// hasDoubledBackslashes tells whether JSON has come through PostgreSQL's COPY, which doubles each
// backslash. If the text can be read either way, it reports the first place where that matters.
//
// INVARIANT(import-undoes-copy): No dump is imported with the backslashes that COPY has added.
func hasDoubledBackslashes(text io.Reader) (doubled bool, ambiguity *RecordError) {
	r, line := bufio.NewReaderSize(text, 64<<10), 1
	for {
		before, err := r.ReadSlice('\\')
		if line += bytes.Count(before, newline); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return false, ambiguity
		}
		afterDrive := windowsDrive.Match(before[max(len(before)-4, 0) : len(before)-1])
		run, after := 1, []byte(nil)
		for ; ; run++ {
			if after, _ = r.Peek(8); !bytes.HasPrefix(after, []byte(`\`)) {
				break
			}
			_, _ = r.Discard(1)
		}
		switch halfIsOdd := run%4 == 2; {
		case run%2 == 1, halfIsOdd && (afterDrive || !usualEscape.Match(after)):
			return false, nil
		case halfIsOdd && after[0] == '"' && !endsString.Match(after):
			return true, nil
		case ambiguity == nil:
			ambiguity = &RecordError{line, errors.New("every backslash in the dump comes in a pair, as when COPY has doubled them; add --backslashes doubled if it was made with COPY or \\copy, and else --backslashes plain")}
		}
	}
}

// halveBackslashes undoes that doubling.
type halveBackslashes struct{ transform.NopResetter }

func (halveBackslashes) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for ; read < len(src); read, written = read+1, written+1 {
		switch rest := src[read:]; {
		case written == len(dst):
			return written, read, transform.ErrShortDst
		case string(rest) == `\` && !atEOF:
			return written, read, transform.ErrShortSrc
		case bytes.HasPrefix(rest, []byte(`\\`)):
			read++
		}
		dst[written] = src[read]
	}
	return written, read, nil
}
