package importer

import (
	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const chunkBytes = 256 << 10

// A chunk is some consecutive records, which one goroutine parses.
type chunk struct {
	file   *source.File
	text   []byte
	spans  []span
	parsed chan struct{}

	encoded []byte // the mutations of the records
	records []parsedRecord
	record  source.Record
}

// A span is the part of a chunk's text up to end, from the end of the span before it.
type span struct{ line, end int }

// A parsedRecord is what the checker needs of a source.Record.
type parsedRecord struct {
	line                        int
	fault                       *RecordError
	isEnvelope, isLink, encoded bool

	// stream is the source's own, and is zero if there is none.
	stream     scratch.Key
	position   source.Position
	truncation *source.Truncation

	// mutation is nil unless the record is an event.
	mutation, former  []byte
	log               logName
	origin, formerSet string
	hasID             bool
	id                scratch.Key
	content           uint64
}

// refill replaces the chunk's records with the next ones, in the same memory. It returns io.EOF
// with the last of them.
func (c *chunk) refill() error {
	c.text, c.spans, c.encoded, c.records, c.parsed = c.text[:0], c.spans[:0], c.encoded[:0], c.records[:0], make(chan struct{})
	for len(c.text) < chunkBytes && len(c.spans) < chunkBytes/64 {
		text, line, err := c.file.Next()
		if err != nil {
			return err
		}
		c.text = append(c.text, text...)
		c.spans = append(c.spans, span{line, len(c.text)})
	}
	return nil
}

func (c *chunk) parse() {
	defer close(c.parsed)
	start, r := 0, &c.record
	for _, s := range c.spans {
		fault := c.file.Parse(c.text[start:s.end], s.line, r)
		start = s.end
		p := parsedRecord{line: s.line, fault: fault, isEnvelope: r.IsEnvelope, isLink: r.IsLink, encoded: r.Encoded, truncation: r.Truncation, origin: r.Origin}
		if r.Stream != "" {
			p.stream = scratch.Key{}.And(r.Stream)
		}
		if r.Number != nil {
			p.position.Number, p.position.HasNumber = *r.Number, true
		}
		if occurred := r.Event().Occurred; occurred != nil {
			p.position.Time, p.position.HasTime = occurred.AsTime().UnixMicro(), true
		}
		if r.Mutation != nil {
			c.encode(&p, r)
		}
		c.records = append(c.records, p)
	}
}

func (c *chunk) encode(p *parsedRecord, r *source.Record) {
	add := func(m *commands.Mutation) []byte {
		start := len(c.encoded)
		c.encoded = wire.AppendMessage(c.encoded, m)
		return c.encoded[start:]
	}
	if p.mutation, p.log = add(r.Mutation), logOf(r.Mutation); r.Former != nil {
		p.former, p.formerSet = add(r.Former), r.Former.Append.Set
	}
	event := r.Event()
	p.hasID, p.id = event.Id != "", p.log.key().And(r.Origin).And(event.Id)
	if r.Origin == "" {
		p.content = scratch.Key{}.AndBytes(p.mutation)[0]
	} else { // A broker may add attributes of its own when it delivers an event again.
		p.content = envelopeKey(p.log, event).AndBytes(event.Data)[0]
	}
}
