package leasequeue

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// A page holds the rows whose IDs differ only in their last bits, in order. Each row follows a
// header: its slot, which is those bits, and its length.
const (
	pageSlots   = 32
	headerBytes = 3
)

func (t *Table) pageKey(id uint64) []byte {
	return binary.BigEndian.AppendUint64(t.in(spaceRows), id/pageSlots)
}

// locate returns the part of a page that holds a row. If it has none, that is where it belongs.
func locate(page []byte, id uint64) (start, end int, err error) {
	for slot := byte(id % pageSlots); start < len(page) && page[start] <= slot; start = end {
		if end = start + headerBytes; end <= len(page) {
			end += int(binary.LittleEndian.Uint16(page[start+1:]))
		}
		if end > len(page) {
			return 0, 0, damaged("the page of row", id)
		}
		if page[start] == slot {
			return start, end, nil
		}
	}
	return start, start, nil
}

// Get returns a row, or nil.
func (t *Table) Get(id uint64) (*Row, error) { return t.read(id, new(Row)) }

// read is Get into an empty row.
func (t *Table) read(id uint64, row *Row) (*Row, error) {
	page, err := t.draft(spaceRows, t.pageKey(id))
	if err != nil {
		return nil, err
	}
	start, end, err := locate(page.value, id)
	if start == end {
		return nil, err
	}
	if err := row.UnmarshalVTUnsafe(page.value[start+headerBytes : end]); err != nil || row.Id != id {
		return nil, damaged("row", id)
	}
	row.Key = strings.Clone(row.Key) // The page is edited in place.
	return row, nil
}

// indexed returns a row that an index names.
func (t *Table) indexed(id uint64) (*Row, error) {
	row, err := t.Get(id)
	if row == nil && err == nil {
		return nil, damaged("row", id)
	}
	return row, err
}

// place puts an encoded row into its page. An empty one leaves the page.
func (t *Table) place(id uint64, row []byte) error {
	page, err := t.edit(spaceRows, t.pageKey(id))
	if err != nil {
		return err
	}
	start, end, err := locate(page.value, id)
	if len(row) == 0 {
		page.value = slices.Delete(page.value, start, end)
		return err
	}
	header := [headerBytes]byte{byte(id % pageSlots), byte(len(row)), byte(len(row) >> 8)}
	if start == end {
		page.value, end = slices.Insert(page.value, start, header[:]...), end+headerBytes
	}
	page.value = slices.Replace(page.value, start+copy(page.value[start:], header[:]), end, row...)
	return err
}

// Lowest returns the lowest ID of an unfinished item, or zero.
func (t *Table) Lowest() (id uint64, err error) {
	if t.totals.Rows > 0 {
		t.from, t.to = t.start(t.from, spaceRows), t.start(t.to, spaceRows+1)
		err = t.scanSpace(spaceRows, func(key, page []byte) bool {
			if len(page) > 0 {
				id = binary.BigEndian.Uint64(key[len(key)-8:])*pageSlots + uint64(page[0])
			}
			return false
		})
	}
	// INVARIANT(batches-hold-the-checkpoint): An item is unfinished while it is in a batch, though it has no row.
	for _, b := range t.totals.Batches {
		p, err := t.packOf(b)
		if err != nil {
			return 0, err
		}
		for i := range b.eachOpen {
			id = min(cmp.Or(id, p.id(i)), p.id(i))
			break
		}
	}
	return id, err
}

// idsBetween returns the IDs of the rows from first through last.
func (t *Table) idsBetween(first, last uint64) (ids []uint64, err error) {
	t.from, t.to = append(t.from[:0], t.pageKey(first)...), append(t.to[:0], t.pageKey(last+pageSlots)...)
	err = t.scanSpace(spaceRows, func(key, page []byte) bool {
		t.Work++
		for id := range IDsIn(key, page) {
			if first <= id && id <= last {
				ids = append(ids, id)
			}
		}
		return true
	})
	return ids, err
}

// PagesUnder starts the keys of the pages of the table under a prefix.
func PagesUnder(prefix []byte) []byte { return append(slices.Clip(prefix), byte(spaceRows)) }

// IDsIn yields the IDs of the rows in a page.
func IDsIn(key, page []byte) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for at := 0; at+headerBytes <= len(page); at += headerBytes + int(binary.LittleEndian.Uint16(page[at+1:])) {
			if !yield(binary.BigEndian.Uint64(key[len(key)-8:])*pageSlots + uint64(page[at])) {
				return
			}
		}
	}
}
