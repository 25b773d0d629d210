package importer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/keyload/keyload/cmd/keyload/internal/textfile"
)

// A record is larger than its event when it is indented or escaped, or is a page of events.
const maxRecordBytes = 32 << 20

var (
	newline       = []byte("\n")
	byteOrderMark = []byte("\ufeff")
	gzipMagic     = []byte{0x1f, 0x8b}
)

// A splitter cuts a file into its outermost JSON objects, whether or not arrays hold them, and
// knows the line of each. Their syntax is left to the parser, which runs in parallel.
type splitter struct {
	*bufio.Scanner
	line    int // where the latest record starts
	next    int // where the unread input starts
	inArray bool
}

func newSplitter(r io.Reader) (*splitter, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	r = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(magic, gzipMagic) {
		var err error
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, &RecordError{1, unreadable(err)}
		}
	}
	s := &splitter{Scanner: bufio.NewScanner(fullReader{textfile.Decode(r)}), next: 1}
	s.Buffer(make([]byte, 256<<10), maxRecordBytes)
	s.Split(s.split)
	return s, nil
}

// fullReader reads until the buffer is full, because a record is searched anew after each read.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = f.Reader.Read(p[n:])
	}
	return n, err
}

func unreadable(err error) error {
	return fmt.Errorf("the file is damaged or cannot be read (%w); copy or dump it again", err)
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, record []byte, err error) {
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\n':
			s.next++
		case c == ' ', c == '\t', c == '\r', c == ',':
		case c == '[' && !s.inArray, c == ']' && s.inArray:
			s.inArray = !s.inArray
		case bytes.HasPrefix(data[i:], byteOrderMark): // Files were joined.
			i += len(byteOrderMark) - 1
		case c == '{':
			length, whole := objectLength(data[i:])
			if !whole && (!atEOF || s.Err() != nil) { // After a failed read, that is the fault.
				return i, nil, nil
			}
			record = data[i : i+length]
			s.line, s.next = s.next, s.next+bytes.Count(record, newline)
			return i + length, record, nil
		case !atEOF && bytes.HasPrefix(byteOrderMark, data[i:]):
			return i, nil, nil
		default:
			return 0, nil, &RecordError{s.next, errors.New("a record must be a JSON object; the file must hold JSON Lines or one JSON array")}
		}
	}
	return len(data), nil, nil
}

// objectLength finds the brace that closes the one at the start of data.
func objectLength(data []byte) (length int, whole bool) {
	depth, previous := 0, byte(':')
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '{':
			// No object can start here. The record lacks its end, and must not swallow the file.
			if previous != ':' && previous != ',' && previous != '[' {
				return i + 1, true
			}
			depth++
		case '}':
			if depth--; depth == 0 {
				return i + 1, true
			}
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				switch data[i] {
				case '\n':
					return i + 1, true
				case '\\':
					i++
				}
			}
			previous = '"'
			continue
		case ' ', '\t', '\r', '\n':
			continue
		}
		previous = data[i]
	}
	return len(data), false
}

// finish says why the records ended, unless that is because the file is whole.
func (s *splitter) finish() error {
	err := s.Err()
	switch _, isFault := errors.AsType[*RecordError](err); {
	case isFault:
		return err
	case errors.Is(err, bufio.ErrTooLong):
		return &RecordError{s.next, fmt.Errorf("the record is longer than %d MiB, or lacks its closing brace", maxRecordBytes>>20)}
	case err != nil:
		return &RecordError{s.next, unreadable(err)}
	case s.inArray:
		return &RecordError{s.next, errors.New("the array is never closed, so the file may be cut short; copy or dump it again")}
	}
	return nil
}
