package importer

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const chunkBytes = 256 << 10

// A chunk is some consecutive records, which one goroutine parses.
type chunk struct {
	options Options
	text    []byte
	records []span
	parsed  chan struct{}

	line    int    // of the record being parsed
	encoded []byte // the events, each as a mutation of its own
	events  []parsedEvent
	system  int
	err     error

	// These are used again for each record, which saves allocating them.
	exported exportedEvent
	event    commands.NewEvent
	append   commands.Append
	mutation commands.Mutation
}

// A span is the part of a chunk's bytes up to end, from the end of the span before it.
type span struct{ line, end int }

type parsedEvent struct {
	span
	hasID   bool
	log, id key
	number  *counter // its place in the source's stream, if the record says
}

// refill replaces the chunk's records with the next ones, in the same memory.
func (c *chunk) refill(records *splitter) (more bool) {
	c.text, c.records, c.encoded, c.events = c.text[:0], c.records[:0], c.encoded[:0], c.events[:0]
	c.system, c.parsed = 0, make(chan struct{})
	for len(c.text) < chunkBytes {
		if !records.Scan() {
			return false
		}
		c.text = append(c.text, records.Bytes()...)
		c.records = append(c.records, span{records.line, len(c.text)})
	}
	return true
}

func (c *chunk) parse() {
	defer close(c.parsed)
	parse, start := formats[c.options.Format], 0
	for _, r := range c.records {
		record := c.text[start:r.end]
		c.line, start = r.line, r.end
		if err := parse(record, c); err != nil {
			c.err = explain(err, record, r.line)
			return
		}
	}
}

func (c *chunk) skip() error {
	c.system++
	return nil
}

func (c *chunk) add(e *commands.Event, number *counter) error {
	if c.options.Set != "" && e.Stream != "" {
		e.Set = c.options.Set
	}
	c.event = commands.NewEvent{
		Id: e.Id, Type: e.Type, Data: e.Data, Headers: e.Headers,
		SchemaVersion: e.SchemaVersion, Key: e.Key, Occurred: e.Occurred, Erased: e.Erased,
	}
	events := []*commands.NewEvent{&c.event}
	switch {
	case e.Topic == "" && e.Set != "" && e.Stream != "":
		c.append = commands.Append{Set: e.Set, Stream: e.Stream, Events: events, SkipKnown: true}
		c.mutation = commands.Mutation{Append: &c.append}
	case e.Topic != "" && e.Set == "" && e.Stream == "":
		c.mutation = commands.Mutation{Publish: &commands.Publish{Topic: e.Topic, Events: events, SkipKnown: true}}
	default:
		return errors.New("a record needs either set and stream, or topic")
	}
	if err := c.mutation.Check(); err != nil {
		return errors.New(inRecordTerms(commands.AsProblem(err).Detail))
	}
	c.encoded = wire.AppendMessage(c.encoded, &c.mutation)
	log := logKey(e)
	c.events = append(c.events, parsedEvent{span{c.line, len(c.encoded)}, e.Id != "", log, log.and(e.Id), number})
	return nil
}

// inRecordTerms turns the path append.events[0].type into type.
func inRecordTerms(detail string) string {
	_, detail, _ = strings.Cut(detail, ".")
	if rest, ok := strings.CutPrefix(detail, "events[0] "); ok {
		return "the event " + rest
	}
	return strings.TrimPrefix(detail, "events[0].")
}

// explain places an error on its line, in words that quote none of the record.
func explain(err error, record []byte, line int) error {
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	if _, isSemantic := errors.AsType[*json.SemanticError](err); !isSyntax && !isSemantic {
		return &RecordError{line, err}
	}
	detail := strings.Replace(commands.AsProblem(commands.JSONProblem(err)).Detail, "the input", "the record", 1)
	if isSyntax {
		if more := bytes.Count(record[:min(int(syntax.ByteOffset), len(record))], newline); more > 0 {
			detail += fmt.Sprintf(" (on line %d)", line+more)
		}
	} else if errors.Is(err, json.ErrUnknownName) {
		detail += ", or name the file's format with --format"
	}
	return &RecordError{line, errors.New(detail)}
}
