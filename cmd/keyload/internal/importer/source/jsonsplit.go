package source

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
)

var (
	newline       = []byte("\n")
	byteOrderMark = []byte("\ufeff")
)

// A jsonSplitter cuts a file into its outermost JSON objects, whether or not arrays hold them, and
// knows the line of each. Their syntax is left to the parser, which runs in parallel.
//
// It can also take pages apart, so that one may have any size. It then returns the entries of a
// page one by one, and after them the page without its entries.
type jsonSplitter struct {
	scanner    *bufio.Scanner
	splitPages bool
	line       int // where the latest record starts
	nextLine   int // where the unread input starts
	inArray    bool
	pageStart  []byte // of the open page, up to its first entry
	pageLine   int
}

func newJSONSplitter(text io.Reader, splitPages bool) *jsonSplitter {
	s := &jsonSplitter{scanner: bufio.NewScanner(fullReader{text}), splitPages: splitPages, nextLine: 1}
	s.scanner.Buffer(make([]byte, 256<<10), maxRecordBytes)
	s.scanner.Split(s.split)
	return s
}

// fullReader reads until the buffer is full, because a record is searched anew after each read.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = f.Reader.Read(p[n:])
	}
	return n, err
}

// inPage reports whether the latest record is an entry of a page.
func (s *jsonSplitter) inPage() bool { return s.pageStart != nil }

func (s *jsonSplitter) next() ([]byte, int, error) {
	if s.scanner.Scan() {
		return s.scanner.Bytes(), s.line, nil
	}
	err := s.scanner.Err()
	switch _, isRecordError := errors.AsType[*RecordError](err); {
	case isRecordError:
	case errors.Is(err, bufio.ErrTooLong):
		err = &RecordError{s.nextLine, fmt.Errorf("the record is longer than %d MiB, or lacks its closing brace", maxRecordBytes>>20)}
	case err != nil:
		err = unreadable(s.nextLine, err)
	case s.inArray || s.inPage():
		err = &RecordError{s.nextLine, errors.New("the array is never closed, so the file may be cut short; copy or dump it again")}
	default:
		err = io.EOF
	}
	return nil, 0, err
}

func (s *jsonSplitter) split(data []byte, atEOF bool) (advance int, record []byte, err error) {
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\n':
			s.nextLine++
		case c == ' ', c == '\t', c == '\r', c == ',', c == recordSeparator:
		case c == '{', c == ']' && s.inPage():
			endsPage := c == ']'
			length, end := scanObject(data[i:], endsPage, s.splitPages && !s.inPage())
			if end == cutShort && (!atEOF || s.scanner.Err() != nil) { // After a failed read, that is the fault.
				return i, nil, nil
			}
			record = data[i : i+length]
			s.line, s.nextLine = s.nextLine, s.nextLine+bytes.Count(record, newline)
			if end == atEntries {
				s.pageStart, s.pageLine, i = bytes.Clone(record), s.line, i+length-1
				continue
			} else if endsPage {
				record, s.line, s.pageStart = append(s.pageStart, record...), s.pageLine, nil
			}
			return i + length, record, nil
		case !s.inPage() && (c == '[' && !s.inArray || c == ']' && s.inArray):
			s.inArray = !s.inArray
		case bytes.HasPrefix(data[i:], byteOrderMark): // Files were joined.
			i += len(byteOrderMark) - 1
		case !atEOF && bytes.HasPrefix(byteOrderMark, data[i:]):
			return i, nil, nil
		case c == 0:
			return 0, nil, &RecordError{s.nextLine, errors.New("the text is not UTF-8; " + encodingAdvice)}
		default:
			return 0, nil, &RecordError{s.nextLine, errors.New("a record must be a JSON object; the file must hold JSON Lines or one JSON array, or else name its format with --format")}
		}
	}
	return len(data), nil, nil
}

// recordSeparator starts each value of a JSON text sequence (RFC 7464), as jq --seq writes.
const recordSeparator = 0x1e

type scanEnd int

const (
	cutShort scanEnd = iota
	atClosingBrace
	atEntries
)

var entriesStart = regexp.MustCompile(`^"entries"\s*:\s*\[`)

// scanObject finds the end of the object that data starts, or is inside of.
func scanObject(data []byte, inside, stopAtEntries bool) (length int, end scanEnd) {
	depth, previous := 0, byte(':')
	if inside {
		depth = 1
	}
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '{':
			// No object can start here. The record lacks its end, and must not swallow the file.
			if previous != ':' && previous != ',' && previous != '[' {
				return i + 1, atClosingBrace
			}
			depth++
		case '}':
			if depth--; depth == 0 {
				return i + 1, atClosingBrace
			}
		case '"':
			if stopAtEntries && depth == 1 && bytes.HasPrefix(data[i:], []byte(`"entries"`)) {
				if start := entriesStart.Find(data[i:]); start != nil {
					return i + len(start), atEntries
				}
			}
			for i++; i < len(data) && data[i] != '"'; i++ {
				switch data[i] {
				case '\n':
					return i + 1, atClosingBrace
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
	return len(data), cutShort
}
