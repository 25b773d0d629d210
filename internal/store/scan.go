package store

import (
	"bytes"
	"slices"

	"github.com/tidwall/btree"
)

// skipAfter is how many hidden keys a scan steps over before it leaves a skip for the next scan.
const skipAfter = 8

// iterator walks keys in order, up to a bound. After its end, key is nil.
type iterator interface {
	seek(from []byte) error
	next() error
	key() []byte
	value() ([]byte, error)
}

func below(key, bound []byte) bool { return bound == nil || bytes.Compare(key, bound) < 0 }

// skip says that from a cell's key up to another, the overlay has replaced or deleted every key
// of the layers below. Later writes cannot make that untrue. Skips keep the scan of a queue quick
// while its stored front is being deleted.
type skip struct {
	to    []byte
	since int32 // The number of versions from which it holds.
}

// layerIterator merges a layer's live keys with those below that it does not hide.
type layerIterator struct {
	layer *layer
	keys  *btree.Map[string, int32]
	lower iterator
	to    []byte
	upper btree.MapIter[string, int32]
	own   []byte // The key at upper.
}

func (it *layerIterator) seek(from []byte) error {
	it.upper = it.keys.Iter()
	it.moved(it.upper.Seek(asString(from)))
	if err := it.lower.seek(from); err != nil {
		return err
	}
	return it.passHidden()
}

func (it *layerIterator) moved(found bool) {
	it.own = nil
	if found && (it.to == nil || it.upper.Key() < string(it.to)) {
		it.layer.lock()
		it.own = it.layer.keyOf(it.upper.Value())
		it.layer.unlock()
	}
}

func (it *layerIterator) onUpper() bool { return it.own != nil && below(it.own, it.lower.key()) }

func (it *layerIterator) next() error {
	if it.onUpper() {
		it.moved(it.upper.Next())
		return nil
	}
	if err := it.lower.next(); err != nil {
		return err
	}
	return it.passHidden()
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

// passHidden moves lower past the keys that the layer has written.
func (it *layerIterator) passHidden() error {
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
		if last = key; jump != nil {
			err = it.lower.seek(jump)
		} else {
			err = it.lower.next()
		}
		if err != nil {
			return err
		}
	}
	if steps > skipAfter {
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
	stack := &struct {
		tree   treeIterator
		layers [2]layerIterator
	}{tree: treeIterator{cursor: &r.cursor, space: spaceTable, to: to}}
	var it iterator = &stack.tree
	reached, single := tablesBetween(from, to)
	for i := range slices.Backward(r.layers()) {
		stack.layers[i] = layerIterator{layer: &r.stack[i], keys: r.stack[i].orderFor(reached, single).keys, lower: it, to: to}
		it = &stack.layers[i]
	}
	for err := it.seek(from); ; err = it.next() {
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
