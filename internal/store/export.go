package store

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"

	"github.com/keyload/keyload/internal/store/batch"
)

// Export passes the view's content to emit, in batches that are valid only during the call. The
// batches depend on the content alone, not on how or when it was stored.
func (v *View) Export(emit func(batch []byte) error) error {
	yield := v.store.yielder()
	w := batch.NewWriter(func(batch []byte) error {
		yield()
		return emit(batch)
	})
	for _, part := range []func(*batch.Writer) error{v.exportTable, v.exportJournal, v.exportLists, v.exportIDs} {
		if err := cmp.Or(part(w), w.Err()); err != nil {
			return err
		}
	}
	return w.Close()
}

// Bytes is about the size of a store that is built from the view's export.
func (v *View) Bytes() (bytes int64) {
	for _, u := range v.disk.segments.Segments() {
		bytes += u.Live
	}
	return bytes
}

func (v *View) exportTable(w *batch.Writer) error {
	return v.Scan(nil, nil, func(key, value []byte) bool {
		w.Put(key, value)
		return w.Err() == nil
	})
}

func (v *View) exportJournal(w *batch.Writer) error {
	var (
		numbers []uint64
		spare   []byte
		failure error
	)
	flush := func() {
		failure = v.fetch(numbers, &spare, func(i int, record []byte, shortLived bool) bool {
			if record != nil {
				w.Record(numbers[i], record, shortLived)
			}
			return w.Err() == nil
		})
		numbers, failure = numbers[:0], cmp.Or(failure, w.Err())
	}
	add := func(n uint64) {
		if numbers = append(numbers, n); len(numbers) == fetchRecords {
			flush()
		}
	}
	err := v.disk.pages(0, func(page, held uint64) bool {
		for ; held != 0 && failure == nil; held &= held - 1 {
			add(page*pageLength + uint64(bits.TrailingZeros64(held)))
		}
		return failure == nil
	})
	for n := v.disk.records + 1; n <= v.records && failure == nil && err == nil; n++ {
		add(n)
	}
	if failure == nil && err == nil {
		flush()
		w.Records(v.records)
	}
	return cmp.Or(err, failure)
}

func (v *View) exportLists(w *batch.Writer) error {
	var recent [][]byte
	for i := range v.layers() {
		recent = v.stack[i].listNames(recent)
	}
	slices.SortFunc(recent, bytes.Compare)
	recent = slices.CompactFunc(recent, bytes.Equal)
	stored := treeIterator{keyRange: new(keyRange), reader: &v.reader, cursor: v.disk.tree.Cursor(), space: spaceTail}
	err := stored.seek(nil)
	for err == nil && w.Err() == nil && (stored.key() != nil || len(recent) > 0) {
		name := stored.key()
		if len(recent) > 0 && (name == nil || bytes.Compare(recent[0], name) <= 0) {
			name, recent = recent[0], recent[1:]
		}
		if err = v.exportList(w, name); err == nil && stored.key() != nil && bytes.Equal(name, stored.key()) {
			err = stored.next()
		}
	}
	return err
}

func (v *View) exportList(w *batch.Writer, name []byte) error {
	var last uint64
	err := v.List(name, 1, false, func(position, record uint64) bool {
		w.Link(name, position, record)
		last = position
		return w.Err() == nil
	})
	length, lengthErr := v.length(name)
	// INVARIANT(export-keeps-lengths): A list whose end is removed goes on at the same position after a restore.
	if length > last {
		w.Link(name, length, 0)
	}
	return cmp.Or(err, lengthErr)
}

func (v *View) exportIDs(w *batch.Writer) error {
	var (
		recent [][]filing
		m      merger
	)
	for i := range v.layers() {
		recent = append(recent, v.stack[i].filings())
	}
	// INVARIANT(export-has-no-orphans): An export is the same before and after orphans are swept.
	visit := presence{}.withoutOrphans(&v.reader, func(ids []id) error {
		for _, x := range ids {
			w.Index(x.hash, x.record)
		}
		return w.Err()
	})
	for shard, fresh := range byShard(recent...) {
		if err := m.merge(v.disk, uint64(shard), fresh, v.disk.runs[shard], visit); err != nil {
			return err
		}
	}
	return nil
}
