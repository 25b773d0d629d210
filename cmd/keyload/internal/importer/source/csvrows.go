package source

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

// A header is the row that names a table's columns.
type header struct {
	line       int
	titleLines int
	delimiter  rune
	// padded says that the table has spaces around its cells.
	padded  bool
	names   []string
	unnamed []bool
	// columns has the index of each role's column, or -1.
	columns [roles]int
	numbers []int
	// others have no role. They are sorted by name, so that moving a column changes no event.
	others []int
}

// The header must lie within this much of the start.
const (
	headerLines = 100
	headerBytes = 1 << 20
)

// findHeader looks for the first row that, with some delimiter, has all the columns that the
// options name. It returns the text from that row on.
func findHeader(text io.Reader, options CSVOptions) (header, io.Reader, error) {
	buffered := bufio.NewReaderSize(text, headerBytes)
	start, err := buffered.Peek(headerBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return header{}, nil, unreadable(1+bytes.Count(start, newline), err)
	}
	if first, _, _ := bytes.Cut(start, newline); bytes.ContainsRune(bytes.TrimRight(first, "\r"), '\r') { // Excel on older Macs saves so.
		return findHeader(transform.NewReader(buffered, crToLF{}), options)
	}
	delimiters := []rune(cmp.Or(strings.Replace(options.Delimiter, "tab", "\t", 1), ",;\t|"))
	wanted, titleLines := options.namedColumns(), 0
	var best header // has the most of the wanted columns, and then the most columns
	missing := wanted
	for line, rest := 1, start; line <= headerLines && len(rest) > 0; line++ {
		for _, delimiter := range delimiters {
			h := readHeader(rest, delimiter)
			lacks := slices.DeleteFunc(slices.Clone(wanted), func(c namedColumn) bool { return h.index(c.name) >= 0 })
			if len(lacks) < len(missing) || len(lacks) == len(missing) && len(h.names) > len(best.names) {
				best, missing = h, lacks
				best.line, best.titleLines = line, titleLines
			}
		}
		if len(missing) == 0 {
			_, _ = buffered.Discard(len(start) - len(rest))
			return best, buffered, best.assignRoles(wanted)
		}
		first, after, _ := bytes.Cut(rest, newline)
		if rest = after; bytes.ContainsFunc(first, unicode.IsLetter) && !bytes.HasPrefix(first, []byte("sep=")) {
			titleLines++
		}
	}
	switch names := strings.Join(best.names, ", "); {
	case best.names == nil:
		err = errors.New("the file has no header; its first row must name the columns")
	case !isText(names):
		err = errors.New("the text is not UTF-8; " + encodingAdvice)
	default:
		err = fmt.Errorf("there is no column %q among %.300q; name one of them with %s, or add a header row", missing[0].name, names, missing[0].flag)
	}
	return header{}, nil, &RecordError{max(best.line, 1), err}
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

type crToLF struct{ transform.NopResetter }

func (crToLF) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	return transform.Nop.Transform(dst, bytes.ReplaceAll(src, []byte("\r"), newline), atEOF)
}

func newCSVReader(text io.Reader, delimiter rune, padded bool) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = delimiter, -1, padded && !unicode.IsSpace(delimiter)
	return r
}

var quotedText = regexp.MustCompile(`"[^"]*"`)

// readHeader reads the row that text starts with, if there is one.
func readHeader(text []byte, delimiter rune) header {
	first, _, _ := bytes.Cut(text, newline)
	h := header{delimiter: delimiter, padded: bytes.Contains(quotedText.ReplaceAll(first, []byte(`""`)), []byte(string(delimiter)+" "))}
	if len(bytes.TrimSpace(first)) == 0 {
		return h
	}
	cells, err := newCSVReader(bytes.NewReader(text), delimiter, h.padded).Read()
	for i := 0; i < len(cells) && err == nil; i++ {
		name := strings.TrimSpace(cells[i])
		h.names, h.unnamed = append(h.names, cmp.Or(name, fmt.Sprint("column ", i+1))), append(h.unnamed, name == "")
	}
	return h
}

// index finds a column by its exact name, or else whatever its case and the marks between its words.
func (h *header) index(name string) int {
	if i := slices.Index(h.names, name); i >= 0 {
		return i
	}
	return slices.IndexFunc(h.names, func(candidate string) bool { return foldName(candidate) == foldName(name) })
}

func foldName(name string) string {
	words := strings.FieldsFunc(norm.NFKC.String(name), func(r rune) bool { return unicode.IsSpace(r) || r == '_' || r == '-' })
	return strings.ToLower(strings.Join(words, ""))
}

func (h *header) assignRoles(wanted []namedColumn) error {
	for r := range h.columns {
		h.columns[r] = -1
	}
	for _, c := range wanted {
		if c.role == numberRole {
			h.numbers = append(h.numbers, h.index(c.name))
		} else {
			h.columns[c.role] = h.index(c.name)
		}
	}
	for i, name := range h.names {
		switch first := slices.Index(h.names, name); {
		case !isText(name):
			return &RecordError{h.line, errors.New("the text is not UTF-8; " + encodingAdvice)}
		case first < i:
			return &RecordError{h.line, fmt.Errorf("columns %d and %d are both named %.60q; rename one", first+1, i+1, name)}
		case !slices.Contains(h.columns[:], i) || slices.Contains(h.numbers, i):
			h.others = append(h.others, i)
		}
	}
	slices.SortFunc(h.others, func(a, b int) int { return strings.Compare(h.names[a], h.names[b]) })
	return nil
}

// A rowReader reads the rows of a table that hold events.
type rowReader struct {
	*header
	csv *csv.Reader
	// budget keeps a quote that is never closed from taking the whole file into memory.
	budget *io.LimitedReader
	cells  []string
	// lastLine is where the latest row began, counted from the header.
	lastLine int
}

func newRowReader(text io.Reader, h *header) *rowReader {
	r := &rowReader{header: h, budget: &io.LimitedReader{R: text}}
	r.csv = newCSVReader(bufio.NewReaderSize(r.budget, 64<<10), h.delimiter, h.padded)
	r.csv.ReuseRecord = true
	return r
}

// next returns one cell for each of the header's columns.
func (r *rowReader) next() (cells []string, line int, err error) {
	for {
		r.budget.N = maxRecordBytes
		if cells, err = r.csv.Read(); err != nil || r.budget.N == 0 {
			return nil, 0, r.explain(err)
		}
		r.lastLine, _ = r.csv.FieldPos(0)
		if line = r.line + r.lastLine - 1; r.lastLine == 1 || isRule(cells) || r.repeatsHeader(cells) {
			continue
		}
		if err := r.checkCells(cells); err != nil {
			return nil, 0, &RecordError{line, err}
		}
		r.cells = append(r.cells[:0], cells...)
		for len(r.cells) < len(r.names) {
			r.cells = append(r.cells, "")
		}
		for i := 0; r.padded && i < len(r.cells); i++ {
			r.cells[i] = strings.TrimSpace(r.cells[i])
		}
		return r.cells[:len(r.names)], line, nil
	}
}

// isRule reports whether a row is empty, or only a line drawn across the table.
func isRule(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool {
		cell = strings.TrimSpace(cell)
		return cell != "" && (len(cell) < 3 || strings.Trim(cell, "-=") != "")
	})
}

// repeatsHeader recognizes where files were joined.
func (r *rowReader) repeatsHeader(cells []string) bool {
	for i, name := range r.names {
		if !r.unnamed[i] && (i >= len(cells) || strings.TrimSpace(strings.TrimPrefix(cells[i], string(byteOrderMark))) != name) {
			return false
		}
	}
	return true
}

// INVARIANT(import-csv-rows-fit-header): No cell is dropped or read under another column's name.
func (r *rowReader) checkCells(cells []string) error {
	common := min(len(cells), len(r.names))
	if slices.Contains(r.unnamed[common:], false) || strings.TrimSpace(strings.Join(cells[common:], "")) != "" {
		return fmt.Errorf("the row has %d cells, and the header on line %d has %d; put quotes around a value that holds %q, or remove the row if it is no event", len(cells), r.line, len(r.names), r.delimiter)
	}
	for i, cell := range cells {
		if !utf8.ValidString(cell) {
			return fmt.Errorf("%.60q in the column %q is not UTF-8; %s", cell, r.names[i], encodingAdvice)
		}
	}
	return nil
}

func (r *rowReader) explain(err error) error {
	syntax, isSyntax := errors.AsType[*csv.ParseError](err)
	line := r.line + r.lastLine
	if isSyntax {
		line = r.line + syntax.StartLine - 1
	}
	switch {
	case r.budget.N == 0:
		return &RecordError{line, fmt.Errorf("the row is longer than %d MiB, or lacks a closing quote", maxRecordBytes>>20)}
	case errors.Is(err, io.EOF):
		return err
	case isSyntax:
		return &RecordError{line, errors.New(`the row has a stray quote, or lacks a closing one; put the value in quotes, and write each " inside it as ""`)}
	}
	return unreadable(line, err)
}
