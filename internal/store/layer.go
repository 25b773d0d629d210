package store

import (
	"slices"
	"sort"
)

// layer reads an overlay as it was at one moment.
type layer struct {
	*overlay
	at     moment
	order  *order
	own    *order // Of tables that order lacks, once they are scanned.
	shared bool   // Another goroutine may be writing.
}

// whole is the layer of the writer, and of everyone once the overlay is frozen.
func (o *overlay) whole() layer { return layer{overlay: o, at: always, order: o.live} }

func (l *layer) lock() {
	if l.shared {
		l.mu.Lock()
	}
}

func (l *layer) unlock() {
	if l.shared {
		l.mu.Unlock()
	}
}

// removals are the overlay's cuts at the layer's moment.
func (l *layer) removals() *cuts {
	if l.shared {
		return l.at.cuts
	}
	return l.cuts
}

// spanOf returns a cell's value at the layer's moment, and whether it was written by then. The caller locks.
func (l *layer) spanOf(c int32) (value span, written bool) {
	v, value := l.cells[c].newest, l.cells[c].value
	// INVARIANT(views-are-frozen): A view never sees a write that was published after it was taken.
	for v > l.at.versions {
		v, value = l.versions[v-1].previous, l.versions[v-1].replaced
	}
	return value, v != 0
}

// written returns a cell's value, if it had one at the layer's moment. The caller locks.
func (l *layer) written(c int32) ([]byte, bool) {
	if value, written := l.spanOf(c); written {
		return l.value(value), true
	}
	return nil, false
}

// get reports whether the layer knows the answer, which may be that the key is absent.
func (l *layer) get(key []byte) ([]byte, bool) {
	l.lock()
	defer l.unlock()
	var (
		value   span
		written bool
	)
	c, ok := l.keys[string(key)]
	if ok {
		if value, written = l.spanOf(c); written {
			return l.value(value), true
		}
	}
	// INVARIANT(cuts-hide-what-was-read): A key in a deleted range is gone, though the writer remembers its value.
	if _, _, hidden := l.removals().hide(key); hidden {
		return nil, true
	}
	if ok && l.cells[c].cached {
		return l.value(value), true
	}
	return nil, false
}

// record reports whether the layer knows the answer, which may be that the record is removed.
func (l *layer) record(n uint64) (record []byte, shortLived, known bool) {
	l.lock()
	defer l.unlock()
	if c, ok := l.cellOfRecord(n); ok {
		if record, ok := l.written(c); ok {
			return record, false, true
		}
	}
	if n <= l.base {
		return nil, false, false
	}
	a := l.records[n-l.base-1]
	return l.bodies.at(a.record), a.shortLived, true
}

// listPart is what a layer has done to a list.
type listPart struct {
	links   []link // Since it was last dropped.
	dropped bool
	life    life
	cuts    *cuts
}

func (l *layer) list(name []byte) listPart {
	l.lock()
	defer l.unlock()
	c, ok := l.keys[string(name)]
	if !ok || l.cells[c].list == 0 {
		return listPart{}
	}
	return l.listAt(l.cells[c].list - 1)
}

// listAt leaves locking to the caller.
func (l *layer) listAt(i int32) listPart {
	seen := l.lists[i]
	if seen.last().extended > l.at.extended {
		seen.links = seen.links[:sort.Search(len(seen.links), func(i int) bool { return seen.links[i].extended > l.at.extended })]
	}
	start := seen.last().start
	return listPart{seen.links[start:], start > 0, life{i, start}, l.removals()}
}

// listNames appends the names of lists, some of which may be empty, to dst.
func (l *layer) listNames(dst [][]byte) [][]byte {
	l.lock()
	defer l.unlock()
	dst = slices.Grow(dst, len(l.lists))
	for _, part := range l.lists {
		dst = append(dst, part.name)
	}
	return dst
}

// find appends the records filed under a hash to dst.
func (l *layer) find(dst []uint64, hash uint64) []uint64 {
	l.lock()
	defer l.unlock()
	for i := *l.bucket(hash); i != 0; i = l.ids[i-1].previous {
		if f := l.ids[i-1]; f.hash == hash && i <= l.at.ids {
			dst = append(dst, f.record)
		}
	}
	return dst
}

func (l *layer) filings() []filing {
	l.lock()
	defer l.unlock()
	return l.ids[:min(len(l.ids), int(l.at.ids))]
}
