// Package importer moves events between files and a cluster.
//
// An import has two steps. Check reads a whole file and sets its events aside on disk, ready to
// send. Plan.Send then commits them in order.
package importer

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"io"
	"runtime"
	"slices"
	"strings"
)

// Options say how to read a file.
type Options struct {
	// Format is one of Formats. The default is DefaultFormat.
	Format string
	// Set, if given, is the set of every stream.
	Set string
}

// A RecordError is something wrong with one record.
type RecordError struct {
	Line int
	Err  error
}

func (f *RecordError) Error() string { return fmt.Sprintf("line %d: %v", f.Line, f.Err) }
func (f *RecordError) Unwrap() error { return f.Err }

// A Plan is a file that has passed its checks. It must be closed.
type Plan struct {
	// Events is how many events the file holds, and System how many other records.
	Events, System int

	spool *spool
}

// Close frees the disk space that the plan takes.
func (p *Plan) Close() error { return p.spool.close() }

// Check reads JSON Lines or a JSON array to its end. If a record is at fault, the error is a RecordError.
func Check(r io.Reader, options Options) (*Plan, error) {
	options.Format = cmp.Or(options.Format, DefaultFormat)
	if formats[options.Format] == nil {
		return nil, fmt.Errorf("the format must be one of: %s", strings.Join(Formats(), ", "))
	}
	records, err := newSplitter(r)
	if err != nil {
		return nil, err
	}
	spool, err := newSpool()
	if err != nil {
		return nil, err
	}
	c := checker{plan: &Plan{spool: spool}}
	defer c.ids.close()
	defer c.numbers.close()
	if err := c.run(records, options); err != nil {
		_ = c.plan.Close()
		return nil, err
	}
	return c.plan, nil
}

// A checker does what must be done in the file's order.
type checker struct {
	plan         *Plan
	ids, numbers diskIndex
	unnamed      [sha256.Size]byte // a digest of all events so far that have no ID
}

func (c *checker) run(records *splitter, options Options) error {
	var parsing []*chunk
	var spare *chunk
	for more := true; more; {
		next := cmp.Or(spare, &chunk{options: options})
		more = next.refill(records)
		go next.parse()
		parsing, spare = append(parsing, next), nil
		// Nothing is read ahead of a huge record, which bounds the memory.
		for len(parsing) > 0 && (!more || len(parsing) > 2*runtime.GOMAXPROCS(0) || len(next.text) > 8*chunkBytes) {
			if err := c.take(parsing[0]); err != nil {
				return err
			}
			if len(parsing[0].text) < 2*chunkBytes {
				spare = parsing[0]
			}
			parsing = slices.Delete(parsing, 0, 1)
		}
	}
	if err := records.finish(); err != nil {
		return err
	}
	return c.compare()
}

func (c *checker) take(chunk *chunk) error {
	if <-chunk.parsed; chunk.err != nil {
		return chunk.err
	}
	c.plan.Events += len(chunk.events)
	c.plan.System += chunk.system
	start := 0
	for _, event := range chunk.events {
		if err := c.keep(event, chunk.encoded[start:event.end]); err != nil {
			return err
		}
		start = event.end
	}
	return nil
}

func (c *checker) keep(event parsedEvent, mutation []byte) error {
	if event.number != nil {
		if err := c.numbers.add(event.log, occurrence{uint64(*event.number), event.line}); err != nil {
			return err
		}
	}
	if !event.hasID {
		return c.plan.spool.write(event.line, c.makeID(mutation), mutation)
	}
	if err := c.ids.add(event.id, occurrence{maphash.Bytes(seeds[0], mutation), event.line}); err != nil {
		return err
	}
	return c.plan.spool.write(event.line, "", mutation)
}

// INVARIANT(import-ids-are-stable): An event without an ID gets one that follows from it and from
// those before it: the same on every run, and another for each repetition of a record.
func (c *checker) makeID(mutation []byte) string {
	content := sha256.Sum256(mutation)
	c.unnamed = sha256.Sum256(append(c.unnamed[:], content[:]...))
	return hex.EncodeToString(c.unnamed[:16])
}

func (c *checker) compare() error {
	first, second, found, err := c.ids.firstClash(func(a, b uint64) bool { return a == b })
	if found {
		err = &RecordError{second.place, fmt.Errorf("line %d has the same ID in the same stream or topic, with other content; give one of them another ID", first.place)}
	}
	if err != nil {
		return err
	}
	first, second, found, err = c.numbers.firstClash(func(a, b uint64) bool { return a < b })
	if found {
		err = &RecordError{second.place, fmt.Errorf("event %d of a stream follows its event %d, on line %d; dump each event once, oldest first", second.value, first.value, first.place)}
	}
	return err
}
