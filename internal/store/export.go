package store

import (
	"bytes"
	"cmp"
	"slices"
)

// exportedLinks is the number of a list's entries in one operation.
const exportedLinks = 4096

// Export passes the view's content to emit, in batches that are valid only during the call. The
// batches depend on the content alone, not on how or when it was stored.
func (v *View) Export(emit func(batch []byte) error) error {
	b := &batcher{emit: emit}
	for _, part := range []func(*batcher) error{v.exportTable, v.exportJournal, v.exportLists, v.exportIDs} {
		if err := cmp.Or(part(b), b.err); err != nil {
			return err
		}
	}
	return b.flush()
}

func (v *View) exportTable(b *batcher) error { return v.Scan(nil, nil, b.set) }

// exportJournal reads a block at a time. Record would take the writer's lock for each record.
func (v *View) exportJournal(b *batcher) (err error) {
	var records [][]byte
	rewritten := v.rewrittenRecords()
	for n := uint64(1); n <= v.records && b.err == nil; n += uint64(len(records)) {
		if records, err = v.recordsFrom(records[:0], n, rewritten); err != nil {
			return err
		}
		for _, record := range records {
			b.record(record)
		}
	}
	return nil
}

// rewrittenRecords returns the numbers of the stored records that an overlay may have replaced.
func (v *View) rewrittenRecords() map[uint64]bool {
	rewritten := map[uint64]bool{}
	for _, l := range v.layers() {
		l.lock()
		for n := range l.rewritten {
			rewritten[n] = true
		}
		l.unlock()
	}
	return rewritten
}

// recordsFrom appends record n to dst, and with it those that follow unchanged in its stored block.
func (v *View) recordsFrom(dst [][]byte, n uint64, rewritten map[uint64]bool) ([][]byte, error) {
	if n > v.cursor.records || rewritten[n] {
		record, err := v.Record(n)
		return append(dst, record), err
	}
	err := guarded(func() error {
		block, err := v.cursor.journalBlockOf(n)
		// INVARIANT(export-takes-rewrites): An export never has what a record held before its rewrite.
		for ; err == nil && n <= block.last && !rewritten[n]; n++ {
			var record []byte
			record, err = block.record(n)
			dst = append(dst, record)
		}
		return err
	})
	return dst, err
}

func (v *View) exportLists(b *batcher) error {
	var recent [][]byte
	for i := range v.layers() {
		recent = v.stack[i].listNames(recent)
	}
	slices.SortFunc(recent, bytes.Compare)
	recent = slices.CompactFunc(recent, bytes.Equal)
	records := make([]uint64, 0, exportedLinks)
	stored := treeIterator{cursor: &v.cursor, space: spaceTail}
	err := stored.seek(nil)
	for err == nil && b.err == nil && (stored.key() != nil || len(recent) > 0) {
		name := stored.key()
		if len(recent) > 0 && (name == nil || bytes.Compare(recent[0], name) <= 0) {
			name, recent = recent[0], recent[1:]
		}
		if err = v.exportList(b, name, records); err == nil && stored.key() != nil && bytes.Equal(name, stored.key()) {
			err = stored.next()
		}
	}
	return err
}

func (v *View) exportList(b *batcher, name []byte, records []uint64) error {
	first := uint64(1)
	err := v.List(name, first, false, func(position, record uint64) bool {
		if records = append(records, record); len(records) == exportedLinks {
			b.extend(name, first, records)
			first, records = position+1, records[:0]
		}
		return b.err == nil
	})
	if err == nil && len(records) > 0 {
		b.extend(name, first, records)
	}
	return err
}

func (v *View) exportIDs(b *batcher) error {
	var (
		recent [][]filing
		m      merger
	)
	for i := range v.layers() {
		recent = append(recent, v.stack[i].filings())
	}
	for shard, fresh := range byShard(recent...) {
		ids, err := m.merge(&v.cursor, uint64(shard), fresh, v.cursor.runs[shard])
		if err != nil {
			return err
		}
		for _, x := range ids {
			if !b.index(x) {
				return nil
			}
		}
	}
	return nil
}

// export passes on the writes of a frozen overlay.
func (o *overlay) export(emit func(batch []byte) error) error {
	b, l := &batcher{emit: emit}, o.whole()
	for i := range o.records {
		b.record(l.record(o.base + uint64(i) + 1))
	}
	for n, c := range o.rewritten {
		if record, ok := l.written(c); ok {
			b.rewrite(n, record)
		}
	}
	for _, c := range o.tableChanges() {
		b.set(c.key[1:], c.value)
	}
	var records []uint64
	for _, part := range o.lists {
		records = part.appendRecords(records[:0])
		b.extend(part.name, part.first, records)
	}
	for _, f := range o.ids {
		b.index(f.id)
	}
	return b.flush()
}
