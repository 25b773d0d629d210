package store

import (
	"bytes"

	"github.com/tidwall/btree"
)

// A table is the keys that share a first byte. Keeping keys in order is most of the cost of writing
// them, and many tables are never scanned. So an overlay orders a table only from its first scan on.

// maxPasses is how many ranges the writer deletes from an overlay before it orders their tables.
const maxPasses = 64

// tables is a set of tables.
type tables [4]uint64

func tableOf(key []byte) byte {
	if len(key) == 0 {
		return 0
	}
	return key[0]
}

// tablesBetween returns the tables that a scan can reach, and whether that is just one.
func tablesBetween(from, to []byte) (reached tables, single bool) {
	first, last := int(tableOf(from)), int(tableOf(to))
	if to == nil {
		last = 0xff
	} else if len(to) == 1 && last > first {
		last--
	}
	for table := first; table <= last; table++ {
		reached[table/64] |= 1 << (table % 64)
	}
	return reached, first == last
}

func (t tables) has(table byte) bool { return t[table/64]>>(table%64)&1 != 0 }

func (t tables) with(other tables) tables {
	for i := range t {
		t[i] |= other[i]
	}
	return t
}

// order sorts the cells of the keys that exist, in some of the tables. A deleted key leaves it.
type order struct {
	keys   *btree.Map[string, int32]
	tables tables
}

func newOrder(of tables) *order { return &order{btree.NewMap[string, int32](8), of} }

func (o *order) covers(wanted tables) bool { return o.tables.with(wanted) == o.tables }

// fork returns an order that does not change when this one does. Only the owner may call it.
func (o *order) fork() *order { return &order{o.keys.Copy(), o.tables} }

// widened returns an order that has more tables. It leaves the old one to scans that are under way.
func (l *layer) widened(old *order, wanted tables) *order {
	wider := old.fork()
	wider.tables = old.tables.with(wanted)
	for c, more := int32(0), true; more; c++ {
		l.lock()
		if more = int(c) < len(l.cells); more && l.cells[c].within(wanted) && !l.cells[c].within(old.tables) {
			// INVARIANT(late-order-is-complete): A table that is ordered late has the keys of the layer's own moment.
			if value, _ := l.written(c); value != nil {
				wider.keys.Set(asString(l.keyOf(c)), c)
			}
		}
		l.unlock()
	}
	return wider
}

// keepOrdered makes the writer order these tables.
func (o *overlay) keepOrdered(wanted tables) {
	if !o.live.covers(wanted) {
		l := o.whole()
		*o.live, o.reordered = *l.widened(o.live, wanted), true
	}
}

// orderFor returns an order for a scan. If the writer keeps none, the reader makes one, and asks for it.
func (l *layer) orderFor(wanted tables, single bool) *order {
	if l.order.covers(wanted) {
		return l.order
	}
	if l.own != nil && l.own.covers(wanted) {
		return l.own
	}
	if !single { // An export is no reason to order everything.
		return l.widened(newOrder(tables{}), wanted)
	}
	l.mu.Lock()
	l.asked = l.asked.with(wanted)
	asked, made := l.asked, l.readers
	l.mu.Unlock()
	// INVARIANT(shared-order-is-of-one-moment): Readers share an order only if they see the same writes.
	if made.order == nil || made.versions != l.at.versions || !made.covers(wanted) {
		made = sharedOrder{l.widened(newOrder(tables{}), asked), l.at.versions}
		l.mu.Lock()
		l.readers = made
		l.mu.Unlock()
	}
	l.own = made.order
	return l.own
}

// sharedOrder is the order that a reader made last. It serves the next ones while no write comes.
type sharedOrder struct {
	*order
	versions int32
}

// ask has the writer order tables from now on.
func (o *overlay) ask(wanted tables) {
	o.mu.Lock()
	o.asked = o.asked.with(wanted)
	o.mu.Unlock()
	o.keepOrdered(wanted)
}

func (o *overlay) askedFor() tables {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.asked
}

// unordered visits the cells of the keys with from <= key < to that exist, in no order. The layer is locked meanwhile.
func (l *layer) unordered(from, to []byte, visit func(c int32)) {
	reached, _ := tablesBetween(from, to)
	for c, more := int32(0), true; more; {
		l.lock()
		for end := min(c+1024, int32(len(l.cells))); c < end; c++ {
			if !l.cells[c].within(reached) {
				continue
			}
			if value, written := l.spanOf(c); written && !value.missing() && bytes.Compare(from, l.keyOf(c)) <= 0 && below(l.keyOf(c), to) {
				visit(c)
			}
		}
		more = int(c) < len(l.cells)
		l.unlock()
	}
}

// cellsBetween returns the cells of the writer's keys with from <= key < to that exist.
func (o *overlay) cellsBetween(from, to []byte) (cells []int32) {
	reached, _ := tablesBetween(from, to)
	if !o.live.covers(reached) && o.passes < maxPasses {
		o.passes++
		l := o.whole()
		l.unordered(from, to, func(c int32) { cells = append(cells, c) })
		return cells
	}
	o.keepOrdered(reached)
	o.live.keys.Ascend(asString(from), func(key string, c int32) bool {
		if key < string(to) {
			cells = append(cells, c)
		}
		return key < string(to)
	})
	return cells
}

// unorder takes a range of so many keys out of the writer's order, before they are deleted. If they are a
// good part of it, loading the rest anew is many times quicker than deleting each.
func (o *overlay) unorder(from, to []byte, count int) {
	if reached, _ := tablesBetween(from, to); !o.live.covers(reached) || count <= o.live.keys.Len()/8 {
		return
	}
	rest := newOrder(o.live.tables)
	load := func(key string, c int32) bool {
		rest.keys.Load(key, c)
		return true
	}
	o.live.keys.Scan(func(key string, c int32) bool { return key < string(from) && load(key, c) })
	o.live.keys.Ascend(asString(to), load)
	*o.live, o.reordered = *rest, true
}
