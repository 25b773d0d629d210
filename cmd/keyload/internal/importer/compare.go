package importer

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
)

// compare makes the checks that span records, once the whole file has been read.
func (c *checker) compare() error {
	err := c.applyTruncations()
	if err == nil {
		err = cmp.Or(c.checkIDs(), c.checkOrder())
	}
	if err = cmp.Or(c.truncations.Err(), c.positions.Err(), c.ids.Err(), err); err != nil {
		return err
	}
	c.Events -= c.Deleted
	c.Encoded = c.encoded.countWithout(c.deleted)
	if c.Events+c.Deleted == 0 && c.links > 0 {
		return &RecordError{Line: 1, Err: errors.New("the dump holds only links to events, as a projection does; dump $all, or the streams themselves")}
	}
	return nil
}

// earliest keeps the fault that comes first in the file.
type earliest struct {
	index int
	fault *RecordError
}

func (e *earliest) precedes(at place) bool { return e.fault != nil && e.index <= at.index }

func (e *earliest) note(at place, format string, args ...any) {
	if !e.precedes(at) {
		e.index, e.fault = at.index, &RecordError{Line: at.line, Err: fmt.Errorf(format, args...)}
	}
}

func (e *earliest) err() error {
	if e.fault == nil {
		return nil
	}
	return e.fault
}

// applyTruncations marks the events that the source has deleted. The records that say so can come
// before or after them.
func (c *checker) applyTruncations() error {
	type stream struct {
		source.Truncation
		last uint64
	}
	var first earliest
	streams, now := map[scratch.Key]stream{}, time.Now()
	for b := range scratch.Buckets {
		clear(streams)
		for key, t := range c.truncations.Bucket(b) {
			streams[key] = stream{Truncation: streams[key].Merge(t)}
		}
		if len(streams) == 0 {
			continue
		}
		for key, p := range c.positions.Bucket(b) {
			if s, truncated := streams[key]; truncated {
				streams[key] = stream{s.Truncation, max(s.last, p.Number)}
			}
		}
		for key, p := range c.positions.Bucket(b) {
			if hidden, err := streams[key].Hides(p.Position, streams[key].last, now); p.isEvent && err != nil {
				first.note(p.place, "%w", err)
			} else if p.isEvent && hidden {
				c.deleted.add(p.index)
				c.Deleted++
			}
		}
	}
	for _, p := range c.postponed {
		if !c.deleted.has(p.index) {
			return p.fault
		}
	}
	return first.err()
}

func (c *checker) checkIDs() error {
	var first earliest
	for previous, next := range c.ids.Pairs() {
		switch {
		case c.deleted.has(previous.index) || c.deleted.has(next.index):
		case previous.content == next.content:
			c.repeated.add(next.index)
		default:
			first.note(next.place, "line %d has the same ID in the same stream or topic, with other content; give one of them another ID", previous.line)
		}
	}
	return first.err()
}

// guessesOrder reports whether only the times of a file's events can show that it is backwards.
func (c *checker) guessesOrder() bool {
	return c.options.Format == source.CSV && c.options.CSV.Order == ""
}

// INVARIANT(import-keeps-stream-order): A file whose streams run backwards is not imported so.
func (c *checker) checkOrder() error {
	var misnumbered, earlier earliest
	timesRise := false
	latest := map[scratch.Key]positioned{}
	for b := range scratch.Buckets {
		clear(latest)
		for key, next := range c.positions.Bucket(b) {
			if !next.isEvent || c.repeated.has(next.index) || c.deleted.has(next.index) {
				continue
			}
			switch previous, seen := latest[key]; {
			case !seen:
			case previous.HasNumber && next.HasNumber && next.Number <= previous.Number:
				misnumbered.note(next.place, "event %d of a stream follows its event %d, on line %d; dump each event once, oldest first", next.Number, previous.Number, previous.line)
			case next.Time < previous.Time && !earlier.precedes(next.place):
				earlier.note(next.place, "the row is earlier than line %d, and no stream's times ever rise; add --order newest-first to import the rows from the last to the first, or --order oldest-first to keep their order", previous.line)
			case next.Time > previous.Time:
				timesRise = true
			}
			latest[key] = next
		}
	}
	if c.guessesOrder() && !timesRise {
		return earlier.err()
	}
	return misnumbered.err()
}

// A bitset is a set of small numbers. At a bit for each event, it is all that grows with a file.
type bitset []uint64

func (s *bitset) add(n int) {
	if missing := n/64 + 1 - len(*s); missing > 0 {
		*s = append(*s, make(bitset, missing)...)
	}
	(*s)[n/64] |= 1 << (n % 64)
}

func (s bitset) has(n int) bool { return n/64 < len(s) && s[n/64]&(1<<(n%64)) != 0 }

func (s bitset) countWithout(other bitset) (count int) {
	for i, word := range s {
		if i < len(other) {
			word &^= other[i]
		}
		count += bits.OnesCount64(word)
	}
	return count
}
