// Package importer moves events between files and a cluster.
//
// An import has two steps. Check reads a whole file and sets its events aside on disk, ready to
// send. Plan.Send compares them with what earlier imports left, and commits the rest in order.
package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
)

// Options say how to read a file, and what its records without IDs mean.
type Options struct {
	source.Options
	// Name sets the file's records without IDs apart from those of any file with another name.
	Name string
	// Merge takes a record without an ID for an imported event that is identical, and adds the others.
	Merge bool
}

// maxFileName leaves space in an event's ID for the digest.
const maxFileName = 200

// Check says what is wrong with the options, in terms of the flags of keyload import.
func (o Options) Check() error {
	if len(o.Name) > maxFileName || !utf8.ValidString(o.Name) || strings.ContainsFunc(o.Name, unicode.IsControl) {
		return fmt.Errorf("--name must be text of at most %d bytes, without control characters", maxFileName)
	}
	return o.Options.Check()
}

// A RecordError is something wrong with one record.
type RecordError = source.RecordError

// A Summary counts what a file holds.
type Summary struct {
	Events int
	// Resources counts the sets and topics that were named after something in another store's records.
	// It stops at MaxResources.
	Resources int
	// Encoded counts the events whose data or metadata is not JSON, and is kept as text or base64.
	Encoded int
	// These were left out: the source's own records and links, the events that it has deleted, and
	// the lines above a table's header.
	System, Deleted, TitleLines int
}

// MaxResources is where Summary.Resources stops counting.
const MaxResources = 10_000

// A Plan is a file that has passed its checks. It must be closed.
type Plan struct {
	Summary

	options Options
	spool   *spool
	// These hold the indexes of the events that the source has deleted, and of those that repeat an earlier one.
	deleted, repeated bitset
	// withoutIDs counts the events that were given an ID, and touched says where they go.
	withoutIDs int
	touched    touchedLogs
	hasFormer  bool
	ambiguity  *RecordError
}

// Close frees the disk space that the plan takes.
func (p *Plan) Close() error { return p.spool.Close() }

// Check reads a file to its end. If a record is at fault, the error is a RecordError.
func Check(r io.Reader, options Options) (*Plan, error) {
	options.Format = cmp.Or(options.Format, source.Keyload)
	if err := options.Check(); err != nil {
		return nil, err
	}
	file, err := source.Open(r, options.Options)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	spool, err := newSpool(options.Name)
	if err != nil {
		return nil, err
	}
	c := checker{Plan: &Plan{Summary: Summary{TitleLines: file.TitleLines}, options: options, spool: spool, ambiguity: file.Ambiguity}}
	defer c.ids.Close()
	defer c.positions.Close()
	defer c.truncations.Close()
	if err = c.read(file); err == nil {
		err = c.compare()
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c.Plan, nil
}

// A checker does what must be done in the file's order.
type checker struct {
	*Plan
	records, links int
	chain          chain
	encoded        bitset
	resources      logSet
	// postponed holds the faults of events that the source may turn out to have deleted.
	postponed []postponedFault

	ids         scratch.HashFile[identified]
	positions   scratch.HashFile[positioned]
	truncations scratch.HashFile[source.Truncation]
}

// A place is where a record is: its index among all, from 1, and its line.
type place struct{ index, line int }

type (
	identified struct {
		place
		content uint64
	}
	positioned struct {
		place
		source.Position
		isEvent bool
	}
	postponedFault struct {
		index int
		fault *RecordError
	}
)

const maxPostponed = 100_000

func (c *checker) read(file *source.File) error {
	var parsing []*chunk
	var spare *chunk
	var end error
	for end == nil {
		next := spare
		if next == nil {
			next = &chunk{file: file}
		}
		end = next.refill()
		go next.parse()
		parsing, spare = append(parsing, next), nil
		// Nothing is read ahead of a huge record, which bounds the memory.
		for len(parsing) > 0 && (end != nil || len(parsing) > 2*runtime.GOMAXPROCS(0) || len(next.text) > 8*chunkBytes) {
			<-parsing[0].parsed
			for i := range parsing[0].records {
				if err := c.take(&parsing[0].records[i]); err != nil {
					return err
				}
			}
			if len(parsing[0].text) < 2*chunkBytes {
				spare = parsing[0]
			}
			parsing = slices.Delete(parsing, 0, 1)
		}
	}
	if errors.Is(end, io.EOF) {
		return nil
	}
	return end
}

func (c *checker) take(r *parsedRecord) error {
	c.records++
	at, isEvent := place{c.records, r.line}, r.mutation != nil || r.fault != nil
	mayBeDeleted := c.options.Format == source.KurrentDB && r.stream != scratch.Key{}
	if r.truncation != nil {
		c.truncations.Add(r.stream, *r.truncation)
	} else if mayBeDeleted || r.position.HasNumber || c.guessesOrder() && r.position.HasTime {
		c.positions.Add(r.stream, positioned{at, r.position, isEvent})
	}
	switch {
	case r.fault != nil && mayBeDeleted && len(c.postponed) < maxPostponed:
		c.Events++
		c.postponed = append(c.postponed, postponedFault{at.index, r.fault})
	case r.fault != nil:
		return r.fault
	case isEvent:
		return c.keep(at, r)
	case !r.isEnvelope:
		if c.System++; r.isLink {
			c.links++
		}
	}
	return nil
}

func (c *checker) keep(at place, r *parsedRecord) error {
	if c.Events++; r.encoded {
		c.encoded.add(at.index)
	}
	if c.options.Format != source.Keyload {
		c.resources.add(r.log.resource(), MaxResources)
		c.Resources = len(c.resources)
	}
	c.hasFormer = c.hasFormer || r.former != nil
	if r.hasID {
		c.ids.Add(r.id, identified{at, r.content})
		return c.spool.write(at, nil, r)
	}
	c.withoutIDs++
	if c.touched.add(r.log); r.former == nil {
		c.chain = c.chain.next(r.mutation)
	} else {
		c.chain = c.chain.next(r.former)
		c.touched.add(logName{set: r.formerSet, stream: r.log.stream})
	}
	return c.spool.write(at, c.chain[:], r)
}
