package documents

import (
	"bytes"
	"errors"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/documents/internal/sortkey"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// keysPerRow is how many keys that a count passes over weigh as much as a row that is read.
const keysPerRow = 16

// A selection is a range of an index. Its span has both bounds.
type selection struct {
	*index
	span kernel.Span
	// repeats says that a document can have several entries in it.
	repeats bool
}

func selectRange(v *kernel.View, collection *kernel.Resource, m *commands.IndexRange, direction string) (*selection, error) {
	i := slices.IndexFunc(collection.Settings.GetIndexes(), func(ix *commands.Index) bool { return ix.Name == m.Index })
	if i < 0 {
		return nil, commands.NotFound.Errorf("collection %q has no index %q; see its indexes with resources/get, or add one with resources/put", collection.Name, m.Index)
	}
	ix := indexAt(v, collection, i)
	// INVARIANT(protected-index-needs-raw): Neither order, counts nor errors tell of a protected field.
	if ix.hidden(v) {
		return nil, v.Require(collection, kernel.MayRaw)
	}
	// INVARIANT(no-partial-index): An index answers only once it covers all documents.
	if build := buildNumbered(collection.Definition, ix.number); build != nil {
		return nil, notReady(v, collection, build)
	}
	if named := len(m.Equal) + min(len(m.From)+len(m.Before), 1); named > len(ix.Fields) {
		return nil, commands.Validation.Errorf("equal, with from or before, names %d fields, and index %q has %d; leave some out", named, ix.Name, len(ix.Fields))
	}
	within := true
	extend := func(key kernel.Key, value []byte) kernel.Key {
		if within && len(value) > 0 {
			key, within = sortkey.Append(slices.Clip(key), kernel.ParseJSON(value), commands.MaxIndexEntryBytes)
		}
		return key
	}
	var equal kernel.Key
	for _, value := range m.Equal {
		equal = extend(equal, value)
	}
	s := &selection{index: ix, repeats: slices.ContainsFunc(ix.paths[len(m.Equal):], path.repeats)}
	s.span = kernel.Span{Prefix: ix.entryPrefix(), From: extend(equal, m.From), To: slices.Concat(equal, lastBound), Backward: direction == "backward"}
	if len(m.Before) > 0 {
		s.span.To = extend(equal, m.Before)
	}
	if !within {
		return nil, commands.BudgetExceeded.Errorf("no entry of an index has more than %d bytes of values; ask for shorter ones", commands.MaxIndexEntryBytes)
	}
	return s, nil
}

// isFirst takes the value of an entry, and reports whether its document has none lower in the range.
func (s *selection) isFirst(previous []byte) bool {
	// INVARIANT(ranges-have-documents-once): However many of its entries a range has, it has a document once.
	return len(previous) == 0 || bytes.Compare(previous, s.span.From) < 0
}

func (s *selection) document(v *kernel.View, entry string) *document {
	d := load(v, s.collection, idIn(entry))
	if !d.exists() {
		v.Damaged("index %d names a document that does not exist", s.number)
	}
	v.SpendBytes(len(d.Data))
	return d
}

// count is not whole if step has stopped it.
func (s *selection) count(v *kernel.View, step func() bool) (count uint64) {
	if !s.repeats {
		return s.countEntries(v, s.span.From, s.span.To, step)
	}
	v.ScanSpan(s.span, func(_, previous []byte) bool {
		if s.isFirst(previous) {
			count++
		}
		return step()
	})
	return count
}

func queryDocuments(v *kernel.View, m *commands.QueryDocumentsRequest) (*commands.DocumentList, error) {
	collection, err := v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	s, err := selectRange(v, collection, m.Range, m.Direction)
	if err != nil {
		return nil, err
	}
	// INVARIANT(cursor-keeps-its-range): A query's cursor is refused for another index, range or direction.
	subject := slices.Concat(s.span.Prefix.Number(uint64(len(s.span.From))), s.span.From, s.span.To)
	return kernel.ListSpan(v, s.span, directed(subject, s.span), m.Limit, m.Cursor, func(e string, previous []byte) *commands.Document {
		if !s.isFirst(previous) {
			return nil
		}
		return showDocument(v, s.document(v, e))
	}, documentList(v))
}

func countDocuments(v *kernel.View, m *commands.CountDocumentsRequest) (*commands.DocumentCount, error) {
	collection, err := v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	s, err := selectRange(v, collection, m.Range, "")
	if err != nil {
		return nil, err
	}
	// A read holds up no write, so it goes on past the budget, until its context ends.
	return &commands.DocumentCount{Cut: v.Cut(), Count: s.count(v, func() bool { return v.Spend(0) || v.Err == nil })}, nil
}

func checkRange(v *kernel.View, collection *kernel.Resource, m *commands.ExpectedRange) error {
	s, err := selectRange(v, collection, m.Range, m.Direction)
	// INVARIANT(lost-index-spends-no-id): A decision whose index was dropped or changed since its read has lost a race.
	if errors.Is(err, commands.NotFound) || errors.Is(err, commands.IndexNotReady) {
		return v.MissedExpectation(commands.AsProblem(err))
	} else if err != nil {
		return err
	}
	keys, within := 0, v.Spend(0)
	step := func() bool {
		if keys++; keys%keysPerRow == 0 {
			within = v.Spend(0)
		}
		return within
	}
	holds, first := m.Count == nil || s.count(v, step) == *m.Count, m.First
	if holds && len(first) > 0 {
		v.ScanSpan(s.span, func(e, previous []byte) bool {
			if s.isFirst(previous) {
				d := s.document(v, string(e))
				if d.id != first[0].Id || d.Revision != first[0].Revision {
					return false
				}
				first = first[1:]
			}
			within = v.Spend(0)
			return within && len(first) > 0
		})
	}
	switch {
	case !within:
		return kernel.OverBudget("check fewer or smaller ranges")
	// INVARIANT(range-check-sees-phantoms): A document that has entered, left or changed in a checked range fails the check.
	case !holds || len(first) > 0:
		return commands.RevisionConflict.Errorf("the range of index %q has changed; read it again", s.Name)
	}
	return nil
}
