// Package source reads the files that can be imported, and turns each record into a mutation.
package source

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/textfile"
)

// The names of the formats.
const (
	Keyload     = "keyload"
	KurrentDB   = "kurrentdb"
	MessageDB   = "message-db"
	CloudEvents = "cloudevents"
	CSV         = "csv"
)

// A format looks at the start of a file, and gives it its records and its parser.
var formats = map[string]func(*File) error{
	Keyload:     func(f *File) error { return f.readJSON(parseKeyload) },
	CloudEvents: func(f *File) error { return f.readJSON(parseCloudEvent) },
	KurrentDB:   openKurrentDB,
	MessageDB:   openMessageDB,
	CSV:         openCSV,
}

// Formats lists the names that Options.Format takes.
func Formats() []string { return slices.Sorted(maps.Keys(formats)) }

// Options say how to read a file.
type Options struct {
	// Format is one of Formats. Default: Keyload.
	Format string
	// Set, if given, is the set of every stream.
	Set string
	// Encoding is the file's, by its name on the web. Default: UTF-8, or UTF-16 with a byte order mark.
	Encoding string
	// Backslashes is "doubled" for a Message DB dump made with COPY, and "plain" for any other.
	// Default: as the dump shows.
	Backslashes string
	CSV         CSVOptions
}

// A RecordError is something wrong with one record.
type RecordError struct {
	Line int
	Err  error
}

func (f *RecordError) Error() string { return fmt.Sprintf("line %d: %v", f.Line, f.Err) }
func (f *RecordError) Unwrap() error { return f.Err }

// A record is larger than its event when it is indented or escaped.
const maxRecordBytes = 32 << 20

// A File is read in two steps, so that the second can run in parallel: Next cuts it into records,
// and Parse reads each. It must be closed.
type File struct {
	// Ambiguity, if set, is the first line that can be read in two ways. It is read in the usual one.
	Ambiguity *RecordError
	// TitleLines counts the lines of text above a table's header.
	TitleLines int

	options   Options
	text      io.Reader
	records   splitter
	parse     func(text []byte, r *Record) error
	temporary []io.Closer
}

// A splitter returns a file's next record, which is valid until the next call, or else io.EOF.
type splitter func() (text []byte, line int, err error)

var gzipMagic = []byte{0x1f, 0x8b}

// Open starts to read a file, gzipped or not.
func Open(r io.Reader, options Options) (*File, error) {
	options.Format = cmp.Or(options.Format, Keyload)
	if err := options.Check(); err != nil {
		return nil, err
	}
	buffered := bufio.NewReaderSize(r, 256<<10)
	r = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(magic, gzipMagic) {
		var err error
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, unreadable(1, err)
		}
	}
	if encoding, err := htmlindex.Get(options.Encoding); err == nil && encoding != unicode.UTF8 {
		r = encoding.NewDecoder().Reader(r)
	}
	f := &File{options: options, text: &stickyReader{Reader: textfile.Decode(r)}}
	if err := formats[options.Format](f); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Check says what is wrong with the options, in terms of the flags of keyload import.
func (o Options) Check() error {
	if _, err := htmlindex.Get(cmp.Or(o.Encoding, "utf-8")); err != nil {
		return fmt.Errorf("--encoding %q is not known; give a name such as windows-1252 or utf-16le", o.Encoding)
	}
	switch {
	case formats[o.Format] == nil:
		return fmt.Errorf("--format must be one of: %s", strings.Join(Formats(), ", "))
	case o.Backslashes != "" && o.Format != MessageDB:
		return errors.New("--backslashes applies only to --format message-db")
	case o.Format == CSV:
		return o.CSV.check(o.Set)
	case o.CSV.Given():
		return errors.New("columns and their spellings apply only to --format csv")
	}
	return oneOf("--backslashes", o.Backslashes, "plain", "doubled")
}

func oneOf(flag, value string, allowed ...string) error {
	if value != "" && !slices.Contains(allowed, value) {
		return fmt.Errorf("%s must be one of: %s", flag, strings.Join(allowed, ", "))
	}
	return nil
}

// Next returns the next record, which is valid until the next call, or else io.EOF.
func (f *File) Next() (text []byte, line int, err error) { return f.records() }

// Parse fills r from a record's text, to which r may then point. It is safe for concurrent use.
func (f *File) Parse(text []byte, line int, r *Record) *RecordError {
	r.reset(f.options.Set)
	err := f.parse(text, r)
	if err == nil && r.isEvent {
		err = r.finish(f.options.Format)
	}
	if err != nil {
		return &RecordError{line, explain(err, text, line)}
	}
	return nil
}

// Close frees the temporary files.
func (f *File) Close() {
	for _, file := range f.temporary {
		_ = file.Close()
	}
}

// lookAhead lets look read as much of the text as it needs, and then puts that back. If the text
// cannot be read, that is reported when it is read again.
func (f *File) lookAhead(look func(io.Reader)) error {
	seen, err := scratch.NewSpool()
	if err != nil {
		return err
	}
	f.temporary = append(f.temporary, seen)
	look(io.TeeReader(f.text, seen))
	again, err := seen.Reader()
	f.text = io.MultiReader(again, f.text)
	return err
}

// A stickyReader repeats its first error.
type stickyReader struct {
	io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(p)
	}
	return n, s.err
}

func unreadable(line int, err error) *RecordError {
	return &RecordError{line, fmt.Errorf("the file is damaged or cannot be read (%w); copy or dump it again", err)}
}

// reversed turns round each run of records that belong together.
func (f *File) reversed(next splitter, sameRun func() bool) splitter {
	stack := &scratch.Stack{}
	f.temporary = append(f.temporary, stack)
	return func() ([]byte, int, error) {
		for stack.Empty() {
			text, line, err := next()
			if err != nil || !sameRun() {
				return text, line, err
			}
			for ; err == nil && sameRun(); text, line, err = next() {
				if err := stack.Push(text, line); err != nil {
					return nil, 0, err
				}
			}
			// What ends a run is the end of the file, or a record that has no place in the order.
			if !errors.Is(err, io.EOF) {
				return text, line, err
			}
		}
		return stack.Pop()
	}
}
