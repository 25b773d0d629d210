package source

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// CSVOptions say what a table's columns mean, and settle spellings that can be read in two ways.
type CSVOptions struct {
	// These name columns. Stream defaults to "stream" unless there is a Topic, and TypeColumn to
	// "type" unless there is a Type.
	StreamColumn, TypeColumn, IDColumn, TimeColumn, KeyColumn string
	// DataColumn and HeadersColumn hold JSON. The other columns are the data, or else more headers.
	DataColumn, HeadersColumn string
	// NumberColumns hold numbers. Any other is text.
	NumberColumns []string

	// Topic and Type hold for every row.
	Topic, Type string

	Delimiter string // one character, or "tab"
	Decimal   string // "point" or "comma"
	DateOrder string // "dmy", "mdy" or "ymd"
	TimeZone  string // of times that name none
	Order     string // "oldest-first" or "newest-first"
}

// Given reports whether any of the options is set.
func (o CSVOptions) Given() bool { return !reflect.ValueOf(o).IsZero() }

func (o CSVOptions) check(set string) error {
	switch _, err := time.LoadLocation(o.TimeZone); {
	case err != nil:
		return fmt.Errorf("--time-zone %q is not known; give UTC, Local, or a name such as Europe/Paris", o.TimeZone)
	case o.Topic != "" && (o.StreamColumn != "" || set != ""):
		return errors.New("--topic excludes --stream-column and --set; to keep a column's events in order, name it with --key-column")
	case o.Type != "" && o.TypeColumn != "":
		return errors.New("give --type or --type-column, and not both")
	case len(o.namedColumns()) == 0:
		return errors.New("name at least one column, as with --time-column or --id-column, so that the header can be found")
	case o.Delimiter != "tab" && (utf8.RuneCountInString(o.Delimiter) > 1 || strings.ContainsAny(o.Delimiter, "\"\r\n\ufffd")):
		return errors.New(`--delimiter must be one character, or "tab"`)
	}
	return cmp.Or(oneOf("--decimal", o.Decimal, "point", "comma"), oneOf("--date-order", o.DateOrder, "dmy", "mdy", "ymd"), oneOf("--order", o.Order, "oldest-first", "newest-first"))
}

// The parts of an event that a column can be.
type role int

const (
	streamRole role = iota
	typeRole
	idRole
	timeRole
	keyRole
	dataRole
	headersRole
	roles
	numberRole = roles
)

type namedColumn struct {
	role       role
	flag, name string
}

func (o CSVOptions) namedColumns() []namedColumn {
	if o.Topic == "" {
		o.StreamColumn = cmp.Or(o.StreamColumn, "stream")
	}
	if o.Type == "" {
		o.TypeColumn = cmp.Or(o.TypeColumn, "type")
	}
	columns := []namedColumn{
		{streamRole, "--stream-column", o.StreamColumn}, {typeRole, "--type-column", o.TypeColumn},
		{idRole, "--id-column", o.IDColumn}, {timeRole, "--time-column", o.TimeColumn}, {keyRole, "--key-column", o.KeyColumn},
		{dataRole, "--data-column", o.DataColumn}, {headersRole, "--headers-column", o.HeadersColumn},
	}
	for _, name := range o.NumberColumns {
		columns = append(columns, namedColumn{numberRole, "--number-columns", name})
	}
	return slices.DeleteFunc(columns, func(c namedColumn) bool { return c.name == "" })
}

// A table turns the rows of one file into events.
type table struct {
	CSVOptions
	header
	zone *time.Location
}

func openCSV(f *File) error {
	t := &table{CSVOptions: f.options.CSV}
	if t.TimeZone != "" {
		t.zone, _ = time.LoadLocation(t.TimeZone) // The options have been checked.
	}
	var err error
	if t.header, f.text, err = findHeader(f.text, t.CSVOptions); err != nil {
		return err
	}
	if err := f.lookAhead(t.inferSpellings); err != nil {
		return err
	}
	rows, record := newRowReader(f.text, &t.header), []byte(nil)
	f.TitleLines, f.parse = t.titleLines, t.parse
	f.records = func() ([]byte, int, error) {
		cells, line, err := rows.next()
		record = record[:0]
		for _, cell := range cells {
			record = append(append(record, cell...), cellEnd...)
		}
		return record, line, err
	}
	if t.Order == "newest-first" {
		f.records = f.reversed(f.records, func() bool { return true })
	}
	return nil
}

// cellEnd follows each cell of a record. No UTF-8 holds it.
const cellEnd = "\xff"

// inferSpellings reads until some values have shown the order of dates and the decimal mark.
func (t *table) inferSpellings(text io.Reader) {
	needsOrder := t.columns[timeRole] >= 0 && t.DateOrder == ""
	for rows := newRowReader(text, &t.header); needsOrder || len(t.numbers) > 0 && t.Decimal == ""; {
		cells, _, err := rows.next()
		if err != nil {
			return
		}
		if cell := t.cell(cells, timeRole); needsOrder && cell != "" {
			t.DateOrder, needsOrder = dateOrderOf(cell)
		}
		for _, i := range t.numbers {
			t.Decimal = cmp.Or(t.Decimal, decimalMarkOf(cells[i]))
		}
	}
}

// cell returns the cell that has a role, without the spaces around it.
func (t *table) cell(cells []string, r role) string {
	if t.columns[r] < 0 {
		return ""
	}
	return strings.TrimSpace(cells[t.columns[r]])
}

// badCell says what is wrong with a value.
func (t *table) badCell(cells []string, column int, err error) error {
	return fmt.Errorf("%.60q in the column %q %w", cells[column], t.names[column], err)
}

var (
	// roundedNumber is what a spreadsheet makes of a long number.
	roundedNumber = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)
	// A total has no type, but where the user gives one for all rows, only its label shows it.
	totalLabel = regexp.MustCompile(`(?i)^(grand |sub)?(totals?|sum):?$`)
)

func (t *table) parse(text []byte, r *Record) (err error) {
	cells := strings.Split(string(text), cellEnd)
	for _, role := range []role{streamRole, typeRole, idRole, keyRole} {
		switch cell := t.cell(cells, role); {
		case cell == "" && t.columns[role] >= 0 && role <= typeRole:
			return fmt.Errorf("the column %q is empty; fill it in, or remove the row if it is no event, as a total is not", t.names[t.columns[role]])
		case strings.Contains(cell, "E+") && roundedNumber.MatchString(cell):
			return t.badCell(cells, t.columns[role], errors.New("has lost its last digits in a spreadsheet; open the original with that column as text, and save it again"))
		}
	}
	if t.Type != "" && totalLabel.MatchString(cells[0]) && slices.Contains(cells[:len(t.names)], "") {
		return t.badCell(cells, 0, errors.New("looks like the label of a total, which is no event; remove the row"))
	}
	if r.isEvent, r.topic = true, t.Topic; t.Topic == "" {
		r.inStream(t.cell(cells, streamRole))
		if r.formerSet = ""; r.set == r.Stream { // In a table, a plain name is one of many.
			r.set = Uncategorized
		}
	}
	r.event.Id, r.event.Type, r.event.Key = t.cell(cells, idRole), cmp.Or(t.Type, t.cell(cells, typeRole)), t.cell(cells, keyRole)
	if cell := t.cell(cells, timeRole); cell != "" {
		occurred, err := parseCellTime(cell, t.DateOrder, t.zone)
		if err != nil {
			return t.badCell(cells, t.columns[timeRole], err)
		}
		r.event.Occurred = timestamppb.New(occurred)
	}
	if r.event.Data, err = t.json(cells, dataRole); err != nil {
		return err
	}
	if r.event.Headers, err = t.json(cells, headersRole); err != nil {
		return err
	}
	if t.columns[dataRole] < 0 {
		r.event.Data, err = t.appendOthers(append(make([]byte, 0, 2*len(text)), "{}"...), cells)
		return err
	}
	if r.event.Data = orNull(r.event.Data); len(t.others) == 0 {
		return nil
	}
	if r.event.Headers == nil {
		r.event.Headers = []byte("{}")
	}
	r.event.Headers, err = t.appendOthers(r.event.Headers, cells)
	return err
}

// json returns nil for a cell that is empty or null.
func (t *table) json(cells []string, r role) ([]byte, error) {
	cell := jsontext.Value(t.cell(cells, r))
	switch {
	case len(cell) == 0:
		return nil, nil
	case cell.Compact() != nil:
		return nil, t.badCell(cells, t.columns[r], errors.New("is not JSON; correct it, or do not name the column, which keeps it as text"))
	case r == headersRole && cell.Kind() != '{' && cell.Kind() != 'n':
		return nil, t.badCell(cells, t.columns[r], errors.New("is not a JSON object; correct it, or leave out --headers-column"))
	}
	return unlessNull(cell), nil
}

// appendOthers adds the columns that have no role to an object. An empty cell is null.
func (t *table) appendOthers(object []byte, cells []string) ([]byte, error) {
	for _, i := range t.others {
		value := []byte(null)
		switch cell := cells[i]; {
		case slices.Contains(t.numbers, i):
			number, err := parseCellNumber(cell, t.Decimal)
			if err != nil {
				return nil, t.badCell(cells, i, err)
			}
			value = []byte(number)
		case cell != "":
			value = quote(cell)
		case t.unnamed[i]:
			continue
		}
		object = appendMember(object, t.names[i], value)
	}
	return object, nil
}
