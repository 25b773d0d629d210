package documents

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/documents/internal/sortkey"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// entryWeight is what a byte that is added to an index counts for in a request's budget, since a small
// document can add many.
const entryWeight = 8

// An index is one of a collection's, in one partition.
type index struct {
	*commands.Index
	collection *kernel.Resource
	number     uint64
	paths      []path // One for each field.
}

// A path is the steps of a pointer.
type path []string

func pathOf(pointer string) path { return slices.Collect(jsontext.Pointer(pointer).Tokens()) }
func (p path) repeats() bool     { return slices.Contains(p, "*") }

var indexPaths = kernel.PerView[kernel.Memo[uint64, []path]]()

func indexAt(v *kernel.View, collection *kernel.Resource, i int) *index {
	ix := &index{Index: collection.Settings.Indexes[i], collection: collection, number: collection.IndexNumbers[i]}
	ix.paths = *indexPaths.Shared(v).Get(ix.number, func(paths *[]path) {
		for _, field := range ix.Fields {
			*paths = append(*paths, pathOf(field))
		}
	})
	return ix
}

// hidden reports whether the index tells of a field that the caller may not see.
func (ix *index) hidden(v *kernel.View) bool {
	hidden := v.HiddenIn(ix.collection)
	return hidden != nil && slices.ContainsFunc(ix.paths, func(p path) bool { return hidden.TouchesAny(append(path{"data"}, p...)) })
}

// An entry is one place of a document in an index: the keys of its values, a zero byte, and its ID.
type entry []byte

func idIn(entry string) string { return entry[strings.LastIndexByte(entry, sortkey.End)+1:] }

// entriesOf returns the entries of a document in order, or none if that passes a limit.
func (ix *index) entriesOf(id string, data []byte) (entries []entry, within bool) {
	if len(data) == 0 {
		return nil, true
	}
	fields, size := make([]field, len(ix.paths)), 0
	for i, p := range ix.paths {
		fields[i] = field{kernel.ParseJSON(data), p}
	}
	within = expand(fields, func() (ok bool) {
		e := make(entry, 0, 64+len(id))
		for _, f := range fields {
			if e, ok = sortkey.Append(e, f.value, commands.MaxIndexEntryBytes); !ok {
				return false
			}
		}
		e = append(append(e, sortkey.End), id...)
		entries, size = append(entries, e), size+len(e)
		// INVARIANT(documents-add-bounded-entries): No document puts more into an index than the limits allow.
		return len(entries) <= commands.MaxIndexEntries && size <= commands.MaxIndexedBytes
	})
	if !within {
		return nil, false
	}
	slices.SortFunc(entries, compareEntries)
	return slices.CompactFunc(entries, slices.Equal), true
}

func compareEntries(a, b entry) int { return bytes.Compare(a, b) }

// A field is on its way into a document.
type field struct {
	value gjson.Result
	rest  path
}

// expand leads the fields to their values, and calls emit for each combination until it returns false.
// Fields that come to a * step are all at the same array, and go through it together. An empty one
// counts as absent.
func expand(fields []field, emit func() bool) (whole bool) {
	repeated := -1
	for i := range fields {
		f := &fields[i]
		for len(f.rest) > 0 && f.rest[0] != "*" {
			*f = field{member(f.value, f.rest[0]), f.rest[1:]}
		}
		if len(f.rest) > 0 {
			repeated = i
		}
	}
	if repeated < 0 {
		return emit()
	}
	outer, empty := slices.Clone(fields), true
	enter := func(_ string, _, element gjson.Result) bool {
		for i, f := range outer {
			if len(f.rest) > 0 {
				fields[i] = field{element, f.rest[1:]}
			}
		}
		whole, empty = expand(fields, emit), false
		return whole
	}
	if kernel.Members(outer[repeated].value, enter); empty {
		enter("", gjson.Result{}, gjson.Result{})
	}
	return whole
}

func (ix *index) tooMuch(id string) *commands.Problem {
	return commands.BudgetExceeded.Errorf("document %q is past a limit of index %q: %d bytes of values in an entry, or %d entries and %d KiB in all; shorten it, or index another field",
		id, ix.Name, commands.MaxIndexEntryBytes, commands.MaxIndexEntries, commands.MaxIndexedBytes>>10)
}

// reindex follows the change of a document's data in all indexes.
func reindex(tx *kernel.Txn, d *document, oldData []byte) error {
	// The budget is asked first, so that any one document can be written.
	if len(d.collection.IndexNumbers) > 0 && (tx.Work > commands.MaxWork || !tx.SpendBytes(0)) {
		return kernel.OverBudget("each further entry of a document in an index counts as a row, so write fewer such documents at once")
	}
	for i := range d.collection.IndexNumbers {
		ix := indexAt(&tx.View, d.collection, i)
		entries, within := ix.entriesOf(d.id, d.Data)
		if !within {
			return ix.tooMuch(d.id)
		}
		old, _ := ix.entriesOf(d.id, oldData)
		if len(oldData) > 0 && slices.ContainsFunc(ix.paths, path.repeats) && ix.hidden(&tx.View) {
			tx.Work += commands.MaxIndexEntries // Their true number is a secret.
		} else {
			tx.Work += max(len(old)-1, 0)
		}
		tx.Work += max(len(entries)-1, 0)
		// INVARIANT(writes-meet-builds): A document is in an index once, whether a write or the build comes to it first.
		if len(old) > 0 && buildNumbered(d.collection.Definition, ix.number) != nil && !ix.has(&tx.View, old[0]) {
			old = nil
		}
		ix.replace(tx, old, entries)
	}
	return nil
}

func (ix *index) entryPrefix() kernel.Key {
	return kernel.NewKey(entryTable).Number(ix.number).Number(ix.collection.Partition.Id)
}

func (ix *index) has(v *kernel.View, e entry) bool {
	return v.Get(append(ix.entryPrefix(), e...)) != nil
}

// replace exchanges a document's entries. The value of each is the one before it, by which a range
// tells a document's first entry from its others.
func (ix *index) replace(tx *kernel.Txn, old, entries []entry) {
	for _, e := range old {
		// INVARIANT(indexes-follow-documents): An index changes in the commit that changes a document.
		if _, stays := slices.BinarySearchFunc(entries, e, compareEntries); !stays {
			tx.Writes.Delete(append(ix.entryPrefix(), e...))
			ix.countRemoved(tx, e)
		}
	}
	for i, e := range entries {
		was, stays := slices.BinarySearchFunc(old, e, compareEntries)
		if stays && bytes.Equal(before(old, was), before(entries, i)) {
			continue
		}
		tx.SpendBytes(entryWeight * (len(e) + len(before(entries, i))))
		if tx.Writes.Put(append(ix.entryPrefix(), e...), before(entries, i)); !stays {
			ix.countAdded(tx, e)
		}
	}
}

func before(entries []entry, i int) entry {
	if i == 0 {
		return entry{}
	}
	return entries[i-1]
}
