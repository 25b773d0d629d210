package source

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
)

const null = "null"

var (
	onlyKnownFields = json.RejectUnknownMembers(true)
	anyLegalJSON    = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
)

func (f *File) readJSON(parse func([]byte, *Record) error) error {
	f.records, f.parse = newJSONSplitter(f.text, false).next, parse
	return nil
}

// unmarshalPayloads is json.Unmarshal for a record whose payloads may repeat a key, or escape half of a
// surrogate pair, as JSON allows. They keep their bytes.
func unmarshalPayloads[T any](text []byte, into *T, payloads func(*T) []jsontext.Value) error {
	err := json.Unmarshal(text, into)
	if _, isSyntax := errors.AsType[*jsontext.SyntacticError](err); !isSyntax || !utf8.Valid(text) {
		return err
	}
	*into = *new(T)
	if err := json.Unmarshal(text, into, anyLegalJSON); err != nil {
		return err
	}
	rest := bytes.Clone(text)
	for _, payload := range payloads(into) {
		if len(payload) > 0 && !payload.IsValid() { // Blanks of its length keep the offset of another fault.
			rest = bytes.Replace(rest, payload, append([]byte("0"), bytes.Repeat([]byte(" "), len(payload)-1)...), 1)
		}
	}
	return json.Unmarshal(rest, new(jsontext.Value))
}

// explain puts an error of the json package into words that quote none of the record.
func explain(err error, record []byte, line int) error {
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	if _, isSemantic := errors.AsType[*json.SemanticError](err); !isSyntax && !isSemantic {
		return err
	}
	detail := strings.Replace(commands.AsProblem(commands.JSONProblem(err)).Detail, "the input", "the record", 1)
	if isSyntax {
		at := min(int(syntax.ByteOffset), len(record))
		if more := bytes.Count(record[:at], newline); more > 0 {
			detail += fmt.Sprintf(" (on line %d)", line+more)
		}
		switch {
		case !utf8.Valid(record):
			detail += "; " + encodingAdvice
		case notANumber.Match(record[at:]):
			detail += "; JSON has no NaN or Infinity, so write null or a string"
		case trailingComma.Match(record[max(bytes.LastIndexByte(record[:min(at+1, len(record))], ','), 0):]):
			detail += "; remove the comma before the closing bracket"
		}
	} else if errors.Is(err, json.ErrUnknownName) {
		detail += ", or name the file's format with --format"
	}
	return errors.New(detail)
}

var (
	notANumber    = regexp.MustCompile(`^-?(NaN|Infinity)`)
	trailingComma = regexp.MustCompile(`^,\s*[}\]]`)
)

const encodingAdvice = "save the file as UTF-8, or name its encoding, as in --encoding windows-1252 or --encoding utf-16le"

func unlessNull(value []byte) []byte {
	if string(value) == null {
		return nil
	}
	return value
}

func orNull(value []byte) []byte {
	if len(value) == 0 {
		return []byte(null)
	}
	return value
}

// unquoted gives the text that a string holds. Any other value is its own text.
func unquoted(value jsontext.Value) jsontext.Value {
	if value.Kind() != '"' {
		return value
	}
	text, _ := jsontext.AppendUnquote(nil, value) // The record has been parsed, so this is a string.
	return text
}

// quote makes a JSON string of valid UTF-8.
func quote(text string) []byte {
	quoted, _ := jsontext.AppendQuote(nil, text)
	return quoted
}

// appendMember adds a member to the end of a compact JSON object.
func appendMember(object []byte, name string, value []byte) []byte {
	if object = object[:len(object)-1]; len(object) > 1 {
		object = append(object, ',')
	}
	object, _ = jsontext.AppendQuote(object, name)
	return append(append(append(object, ':'), value...), '}')
}

// counter is a whole number, which JavaScript clients write as a string, and some tools with a point.
type counter uint64

func (n *counter) UnmarshalJSON(value []byte) (err error) {
	*(*uint64)(n), err = strconv.ParseUint(strings.TrimSuffix(string(unquoted(value)), ".0"), 10, 64)
	return err
}
