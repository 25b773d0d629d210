package leasequeue

import "cmp"

// spareBytes is room for one more row in a draft.
const spareBytes = 64

// draft is the table's own copy of a value that several rows share. The rows of one command tend to
// be neighbours, so that many changes become one write. An empty value is a key that does not exist.
type draft struct {
	key   string
	value []byte
	// Until the first edit, the value is the store's.
	copied, changed bool
}

// drafts keeps track of the drafts of one space.
type drafts struct {
	last    *draft
	changed []*draft
}

func (t *Table) draftsOf(s space) *drafts { return &t.spaces[min(s, duePrioritized)] }

// draft returns the draft of a key in a space.
func (t *Table) draft(s space, key []byte) (*draft, error) {
	in := t.draftsOf(s)
	if in.last != nil && in.last.key == string(key) {
		return in.last, nil
	}
	d := t.drafts[string(key)]
	if d == nil {
		value, err := t.reader.Get(key)
		if err != nil {
			return nil, err
		}
		d = &draft{key: string(key), value: value}
		t.drafts[d.key] = d
	}
	in.last = d
	return d, nil
}

// edit returns a draft for the caller to change.
func (t *Table) edit(s space, key []byte) (*draft, error) {
	in := t.draftsOf(s)
	before := in.last
	d, err := t.draft(s, key)
	if err != nil || d.changed {
		return d, err
	}
	if !d.copied {
		// A value tends to grow as large as its neighbour.
		d.value = append(make([]byte, 0, max(len(d.value), len(cmp.Or(before, d).value))+spareBytes), d.value...)
	}
	d.copied, d.changed, in.changed = true, true, append(in.changed, d)
	return d, nil
}

func (t *Table) writeDrafts(s space) {
	in := t.draftsOf(s)
	for _, d := range in.changed {
		t.key = append(t.key[:0], d.key...)
		if d.changed = false; len(d.value) == 0 {
			t.writer.Delete(t.key)
		} else {
			t.writer.Put(t.key, d.value)
		}
	}
	in.changed = in.changed[:0]
}

// scanSpace visits the keys of a space from t.from up to t.to.
func (t *Table) scanSpace(s space, visit func(key, value []byte) bool) error {
	// INVARIANT(scans-see-drafts): A table reads its own changes, flushed or not.
	t.writeDrafts(s)
	return t.reader.Scan(t.from, t.to, visit)
}

// Flush writes the changes that the table still holds in memory. It can be used further.
func (t *Table) Flush() error {
	if !t.changed {
		return nil
	}
	for g := range gauges {
		if err := t.writePending(g); err != nil {
			return err
		}
	}
	for s := range spaces {
		t.writeDrafts(s)
	}
	t.changed, t.totals.Time = false, t.now
	t.writer.Put(t.in(spaceTotals), t.encode(&t.totals))
	return nil
}
