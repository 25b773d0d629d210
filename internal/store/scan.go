package store

import (
	"bytes"
	"slices"

	"github.com/tidwall/btree"

	"github.com/keyload/keyload/internal/store/internal/tree"
)

// skipAfter is how many hidden keys a scan steps over before it leaves a skip for the next scan.
const skipAfter = 8

// iterator walks the keys of a range in one direction. After its end, key is nil.
type iterator interface {
	// seek goes to the first key from a bound on or, backward, to the last one before it.
	seek(bound []byte) error
	next() error
	key() []byte
	value() ([]byte, error)
}

// keyRange is the keys with from <= key < to, in a direction. A nil to is no bound.
type keyRange struct {
	from, to   []byte
	backward   bool
	storedOnly bool // The layers hide keys, but show none of their own.
}

func below(key, bound []byte) bool { return bound == nil || bytes.Compare(key, bound) < 0 }

func (r *keyRange) start() []byte {
	if r.backward {
		return r.to
	}
	return r.from
}

// reaches reports whether a key that is not before the start is before the end.
func (r *keyRange) reaches(key []byte) bool {
	if r.backward {
		return bytes.Compare(key, r.from) >= 0
	}
	return below(key, r.to)
}

// treeIterator walks one key space of the tree.
type treeIterator struct {
	*keyRange
	reader  *reader
	cursor  tree.Cursor
	space   byte
	current []byte
}

func (it *treeIterator) seek(bound []byte) error {
	key := it.reader.key(it.space, bound)
	if bound == nil && it.backward {
		key[0]++
	}
	return it.moved(it.cursor.Seek(key, it.backward))
}

func (it *treeIterator) next() error { return it.moved(it.cursor.Next(it.backward)) }

func (it *treeIterator) moved(err error) error {
	it.current = nil
	if key := it.cursor.Key(); len(key) > 0 && key[0] == it.space && it.reaches(key[1:]) {
		it.current = key[1:]
	}
	return err
}

func (it *treeIterator) key() []byte { return it.current }

func (it *treeIterator) value() ([]byte, error) { return it.cursor.Value(nil) }

// skip says that from a cell's key up to another, the overlay has replaced or deleted every key
// of the layers below. Later writes cannot make that untrue. Skips keep the scan of a queue quick
// while its stored front is being deleted.
type skip struct {
	to    []byte
	since int32 // The number of versions from which it holds.
}

// layerIterator merges a layer's live keys with those below that it does not hide.
type layerIterator struct {
	*keyRange
	layer *layer
	keys  *btree.Map[string, int32]
	lower iterator
	upper btree.MapIter[string, int32]
	own   []byte // The key at upper.
}

func (it *layerIterator) seek(bound []byte) error {
	it.upper = it.keys.Iter()
	found := it.upper.Seek(asString(bound))
	if it.backward && found && bound != nil {
		found = it.upper.Prev()
	} else if it.backward {
		it.upper = it.keys.Iter()
		found = it.upper.Last()
	}
	it.moved(found)
	if err := it.lower.seek(bound); err != nil {
		return err
	}
	return it.passHidden()
}

func (it *layerIterator) moved(found bool) {
	if it.own = nil; !found {
		return
	}
	it.layer.lock()
	key := it.layer.keyOf(it.upper.Value())
	it.layer.unlock()
	if it.reaches(key) {
		it.own = key
	}
}

func (it *layerIterator) onUpper() bool {
	if it.own == nil {
		return false
	}
	lower := it.lower.key()
	return lower == nil || bytes.Compare(it.own, lower) < 0 != it.backward
}

func (it *layerIterator) next() error {
	switch {
	case !it.onUpper():
		if err := it.lower.next(); err != nil {
			return err
		}
		return it.passHidden()
	case it.backward:
		it.moved(it.upper.Prev())
	default:
		it.moved(it.upper.Next())
	}
	return nil
}

func (it *layerIterator) key() []byte {
	if it.onUpper() {
		return it.own
	}
	return it.lower.key()
}

func (it *layerIterator) value() ([]byte, error) {
	if !it.onUpper() {
		return it.lower.value()
	}
	it.layer.lock()
	defer it.layer.unlock()
	value, _ := it.layer.written(it.upper.Value())
	return value, nil
}

// passHidden moves lower past the keys that the layer has written, or deleted by range.
func (it *layerIterator) passHidden() error {
	for {
		if err := it.passWritten(); err != nil || it.lower.key() == nil {
			return err
		}
		first, end, hidden := it.layer.removals().hide(it.lower.key())
		if !hidden {
			return nil
		}
		if it.backward {
			end = first
		}
		if err := it.lower.seek([]byte(end)); err != nil {
			return err
		}
	}
}

func (it *layerIterator) passWritten() error {
	var (
		first int32
		last  []byte
		steps int
	)
	for key := it.lower.key(); key != nil; key = it.lower.key() {
		c, jump, hidden := it.layer.hides(key)
		if !hidden {
			break
		}
		if steps++; steps == 1 {
			first = c
		}
		var err error
		if last = key; jump != nil && !it.backward {
			err = it.lower.seek(jump)
		} else {
			err = it.lower.next()
		}
		if err != nil {
			return err
		}
	}
	if steps > skipAfter && !it.backward && !it.storedOnly {
		it.layer.addSkip(first, slices.Concat(last, []byte{0}))
	}
	return nil
}

// hides reports whether the layer has written a key, and to where a scan may then jump.
func (l *layer) hides(key []byte) (c int32, jump []byte, hidden bool) {
	l.mu.Lock() // Even if not shared: any reader may add a skip.
	defer l.mu.Unlock()
	c, hidden = l.keys[string(key)]
	if hidden {
		_, hidden = l.written(c)
	}
	if !hidden {
		return 0, nil, false
	}
	for _, s := range slices.Backward(l.skips[c]) {
		// INVARIANT(skips-hide-nothing-live): A scan jumps only over keys that were gone at its own moment.
		if s.since <= l.at.versions {
			return c, s.to, true
		}
	}
	return c, nil, true
}

func (l *layer) addSkip(c int32, to []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.skips[c] = append(l.skips[c], skip{to, min(l.at.versions, int32(len(l.versions)))})
	if !l.shared {
		l.skipped = append(l.skipped, c)
	}
}

// Scan implements Reader.
func (r *reader) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return r.scan(keyRange{from: from, to: to}, visit)
}

// ScanBackward implements Reader.
func (r *reader) ScanBackward(from, to []byte, visit func(key, value []byte) bool) error {
	return r.scan(keyRange{from: from, to: to, backward: true}, visit)
}

func (r *reader) scan(keys keyRange, visit func(key, value []byte) bool) error {
	reached, single := tablesBetween(keys.from, keys.to)
	it := r.iterator(keys, func(l *layer) *order { return l.orderFor(reached, single) })
	for err := it.seek(keys.start()); ; err = it.next() {
		if err != nil {
			return err
		}
		key := it.key()
		if key == nil {
			return nil
		}
		if value, err := it.value(); err != nil || !visit(key, value) {
			return err
		}
	}
}

func (r *reader) iterator(keys keyRange, orderOf func(*layer) *order) iterator {
	stack := &struct {
		keys   keyRange
		tree   treeIterator
		layers [2]layerIterator
	}{keys: keys}
	stack.tree = treeIterator{keyRange: &stack.keys, reader: r, cursor: r.disk.tree.Cursor(), space: spaceTable}
	var it iterator = &stack.tree
	for i := range slices.Backward(r.layers()) {
		stack.layers[i] = layerIterator{keyRange: &stack.keys, layer: &r.stack[i], keys: orderOf(&r.stack[i]).keys, lower: it}
		it = &stack.layers[i]
	}
	return it
}

// First implements Reader.
func (r *reader) First(from, to []byte) ([]byte, error) {
	stored := r.iterator(keyRange{from: from, to: to, storedOnly: true}, func(*layer) *order { return newOrder(tables{}) })
	if err := stored.seek(from); err != nil {
		return nil, err
	}
	first := stored.key()
	for i := range r.layers() {
		l := &r.stack[i]
		l.unordered(from, to, func(c int32) {
			if key := l.keyOf(c); below(key, first) && (i == 0 || !r.stack[0].deletes(key)) {
				first = key
			}
		})
	}
	return first, nil
}

func (l *layer) deletes(key []byte) bool {
	value, known := l.get(key)
	return known && value == nil
}
