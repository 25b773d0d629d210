package source

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/transform"
)

// messageRow is a row of Message DB's messages table, or one that its functions return.
type messageRow struct {
	ID             string         `json:"id"`
	StreamName     string         `json:"stream_name,case:ignore"`
	Type           *string        `json:"type"`
	Position       *counter       `json:"position"`
	GlobalPosition *counter       `json:"global_position,case:ignore"`
	Data           jsontext.Value `json:"data"`
	Metadata       jsontext.Value `json:"metadata"`
	Time           string         `json:"time"`
}

// A messageDump is how one dump writes its rows.
type messageDump struct {
	// quoted says that the jsonb columns were cast to text, as Message DB's functions do.
	quoted bool
	// doubled says that the dump came through COPY.
	doubled bool
}

func openMessageDB(f *File) error {
	dump := messageDump{doubled: f.options.Backslashes == "doubled"}
	if f.options.Backslashes == "" {
		if err := f.lookAhead(func(text io.Reader) { dump.doubled, f.Ambiguity = hasDoubledBackslashes(text) }); err != nil {
			return err
		}
	}
	if dump.doubled {
		f.text = transform.NewReader(f.text, halveBackslashes{})
	}
	if err := f.lookAhead(func(text io.Reader) { dump.quoted = hasQuotedColumns(text) }); err != nil {
		return err
	}
	return f.readJSON(dump.parse)
}

// INVARIANT(import-keeps-json-strings): A column is unquoted only if every row's is quoted. In any
// other dump, a string is the payload itself.
func hasQuotedColumns(text io.Reader) bool {
	rows, hasStructure, inTableOrder := newJSONSplitter(text, false), false, false
	for {
		record, _, err := rows.next()
		var row messageRow
		if err != nil || json.Unmarshal(record, &row) != nil {
			// Strings such as "42" may as well be payloads. Only the table begins with that column.
			return hasStructure || !inTableOrder
		}
		inTableOrder = bytes.HasPrefix(bytes.TrimSpace(record[1:]), []byte(`"global_position"`))
		for _, column := range []jsontext.Value{row.Data, row.Metadata} {
			inner := unquoted(column)
			if unlessNull(column) != nil && (column.Kind() != '"' || !inner.IsValid()) {
				return false
			}
			hasStructure = hasStructure || isStructured(inner)
		}
	}
}

func isStructured(value jsontext.Value) bool { return value.Kind() == '{' || value.Kind() == '[' }

func (d messageDump) parse(text []byte, r *Record) error {
	var row messageRow
	if err := json.Unmarshal(text, &row, onlyKnownFields); err != nil {
		return err
	}
	switch {
	case row.StreamName == "":
		return errors.New("the row's stream_name is missing or empty; select every column, and name every stream")
	case row.Data == nil:
		return errors.New("the row lacks data; select every column")
	case row.Type == nil:
		return errors.New("the row lacks a type; select every column")
	case *row.Type == "Recorded" && isBookkeeping(beforeHyphen(row.StreamName)):
		return nil
	}
	r.inStream(row.StreamName)
	r.Number, r.event.Id, r.event.Type = (*uint64)(row.Position), row.ID, cmp.Or(*row.Type, "untyped")
	if *row.Type == "" {
		r.addHeader(originalPrefix+"type", "")
	}
	former := body{d.formerColumn(row.Data), unlessNull(d.formerColumn(row.Metadata))}
	if d.quoted {
		row.Data, row.Metadata = unquoted(row.Data), unquoted(row.Metadata)
	}
	r.event.Data, r.event.Headers = row.Data, unlessNull(row.Metadata)
	if !bytes.Equal(former.data, r.event.Data) || !bytes.Equal(former.headers, r.event.Headers) {
		r.formerBody = &body{bytes.Clone(former.data), bytes.Clone(former.headers)}
	}
	return r.setTime("time", row.Time, utcByDefault)
}

// isBookkeeping recognizes the categories of consumers' positions and of entities' snapshots, such
// as account:command+position. Their numbers mean nothing outside Message DB.
func isBookkeeping(category string) bool {
	_, list, _ := strings.Cut(category, ":")
	types := strings.Split(list, "+")
	return slices.Contains(types, "position") || slices.Contains(types, "snapshot")
}

// formerColumn is what the first release made of a column: it kept doubled backslashes, and unquoted
// each string that held an object or an array.
func (d messageDump) formerColumn(value jsontext.Value) jsontext.Value {
	if d.doubled {
		value = bytes.ReplaceAll(value, []byte(`\`), []byte(`\\`))
	}
	if inner := unquoted(value); value.Kind() == '"' && isStructured(inner) && inner.IsValid() {
		return inner
	}
	return value
}
