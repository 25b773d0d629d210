package layout

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/varint"
)

const logDir = "log/"

// Span is an object of consecutive entries. Spans overlap where a new leader has sent some again.
type Span struct {
	First, Last uint64
	Bytes       int64
}

// name starts with the last entry, so that a listing can start at the first object that has a given one.
func (s Span) name() string { return fmt.Sprintf("%s%020d-%020d", logDir, s.Last, s.First) }

func parseSpan(name string) (s Span, ok bool) {
	last, first, _ := strings.Cut(name, "-")
	s.Last, _ = strconv.ParseUint(last, 10, 64)
	s.First, _ = strconv.ParseUint(first, 10, 64)
	return s, 0 < s.First && s.First <= s.Last && s.name() == logDir+name
}

// Spans lists those that have entries after one, by their first.
func (d Dir) Spans(ctx context.Context, after uint64) (spans []Span, err error) {
	err = d.list(ctx, logDir, fmt.Sprintf("%020d.", after), func(name string, size int64) bool {
		if s, ok := parseSpan(name); ok {
			s.Bytes = size
			spans = append(spans, s)
		}
		return true
	})
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) })
	return spans, err
}

// Batch is a span that is being made.
type Batch struct {
	Span
	content []byte
}

// Add appends the next entry.
func (b *Batch) Add(e logentry.Applied) {
	b.First, b.Last = cmp.Or(b.First, e.Index), e.Index
	b.content = varint.Append(b.content, e.Term, uint64(e.Type), uint64(len(e.Skipped)))
	for _, command := range e.Skipped {
		b.content = varint.Append(b.content, uint64(command))
	}
	b.content = varint.AppendBytes(binary.LittleEndian.AppendUint64(b.content, e.Checksum), e.Data)
	b.Bytes = int64(len(b.content))
}

// PutBatch stores a batch that has entries.
func (d Dir) PutBatch(ctx context.Context, b *Batch) error {
	return d.put(ctx, b.name(), b.content, d.Recipients)
}

// decode returns entries that share the content's bytes.
func (s Span) decode(content []byte) (entries []logentry.Applied, ok bool) {
	r := varint.NewReader(content)
	for r.More() {
		e := logentry.Applied{Index: s.First + uint64(len(entries)), Term: r.Number(), Type: uint8(r.Number())}
		for skips := r.Number(); skips > 0 && r.More(); skips-- {
			e.Skipped = append(e.Skipped, int(r.Number()))
		}
		if sum := r.Take(8); len(sum) == 8 {
			e.Checksum = binary.LittleEndian.Uint64(sum)
		}
		e.Data = r.Bytes()
		entries = append(entries, e)
	}
	return entries, r.End() == nil && uint64(len(entries)) == s.Last-s.First+1
}
