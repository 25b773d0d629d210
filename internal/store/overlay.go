package store

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sync"
)

// overlay holds the writes since the last checkpoint began, as four logs that only grow. So the
// logs' lengths name a moment: readers ignore what lies past theirs, and undoing cuts back to one.
type overlay struct {
	// mu is held for one lookup or write at a time. The writer reads without it.
	mu sync.Mutex
	// Names and values are read again and again. Apart from the records, they lie on few pages.
	names, values, bodies arena

	versions  []version
	cells     []cell
	keys      map[string]int32 // From table keys and list names to cells.
	rewritten map[uint64]int32 // From the numbers of records below the overlay to cells.
	live      *order           // The writer's own: readers get a copy.
	reordered bool             // live has changed since it was copied.
	asked     tables           // What scans want live to cover, here and in every later overlay.
	readers   sharedOrder
	skips     map[int32][]skip // By cell.
	skipped   []int32          // The cells that the open Txn has added skips to.

	base    uint64 // The number of the last record below the overlay.
	records []appended

	extended []int32 // The list of each Extend.
	lists    []list
	slab     []link

	ids     []filing
	buckets []int32 // The newest filing of each.

	cuts       *cuts
	cutsShared bool
	passes     int // Over the cells, for want of an order.
	erasures   int32
}

// moment is the length of each log, and what else a Txn can add.
type moment struct {
	versions, records, extended, ids, erasures int32
	cuts                                       *cuts
}

var always = moment{versions: math.MaxInt32, records: math.MaxInt32, extended: math.MaxInt32, ids: math.MaxInt32}

// References into logs count from 1, so that zero is none.
type (
	// cell is a rewritten or removed record, or else a table key and the list of the same name.
	cell struct {
		key    span // For a record, its number.
		value  span // That of the newest version. Before the first, what lies below, if cached.
		newest int32
		list   int32
		cached bool
		unused bool // The layers below are known not to hold the key.
		record bool
		table  byte
	}
	// version is a write to a cell, and what it replaced.
	version struct {
		replaced       span
		cell, previous int32
	}
	appended struct {
		record     span
		cell       int32 // Counts from 1, and is made by the first Rewrite or Remove.
		shortLived bool
	}
	// list is what was added to the end of a list.
	list struct {
		name  []byte
		links []link
	}
	// link is an entry or, with record 0, the list's new length. Length 0 drops all that came before.
	link struct {
		position, record uint64
		extended         int32
		start            int32 // The index of the last link that dropped the list, plus one.
	}
	filing struct {
		id
		previous int32
	}
)

// These stand for the value of what was deleted: by itself, or as part of a range.
var (
	absent = span{chunk: math.MaxUint32}
	cutOut = span{chunk: math.MaxUint32, start: 1}
)

func (s span) missing() bool { return s.chunk == math.MaxUint32 }

func (c *cell) exists() bool { return c.newest != 0 && !c.value.missing() }

func (c *cell) within(t tables) bool { return !c.record && t.has(c.table) }

// newOverlay expects about as much as the overlay before it held.
func newOverlay(base uint64, capacity int, before *overlay) *overlay {
	return &overlay{
		versions:  sizedLike(before.versions),
		cells:     sizedLike(before.cells),
		keys:      make(map[string]int32, len(before.keys)),
		rewritten: map[uint64]int32{},
		live:      newOrder(before.askedFor()),
		asked:     before.askedFor(),
		skips:     map[int32][]skip{},
		base:      base,
		records:   sizedLike(before.records),
		extended:  sizedLike(before.extended),
		lists:     sizedLike(before.lists),
		ids:       sizedLike(before.ids),
		buckets:   make([]int32, min(capacity/128+1, 1<<20)),
	}
}

// tableOnly shares what it takes to get a key from a frozen overlay.
func (o *overlay) tableOnly() *overlay {
	return &overlay{values: o.values, cells: o.cells, keys: o.keys, cuts: o.cuts}
}

// noOverlay comes before the first.
func noOverlay() *overlay { return &overlay{live: &order{}} }

func sizedLike[T any](s []T) []T { return make([]T, 0, len(s)+len(s)/8) }

func (o *overlay) now() moment {
	o.cutsShared = true
	return moment{int32(len(o.versions)), int32(len(o.records)), int32(len(o.extended)), int32(len(o.ids)), o.erasures, o.cuts}
}

// bytes estimates the memory in use.
func (o *overlay) bytes() (bytes int) {
	if o.cuts != nil {
		bytes = o.cuts.bytes
	}
	return bytes + o.names.bytes + o.values.bytes + o.bodies.bytes + 20*len(o.versions) + 36*len(o.cells) +
		64*(len(o.keys)+len(o.rewritten)) + 20*len(o.records) + 48*len(o.extended) + 48*len(o.lists) + 24*len(o.ids)
}

// keysWritten is at least the number of keys of the tree that a checkpoint will replace.
func (o *overlay) keysWritten() int { return min(len(o.cells), len(o.versions)) + len(o.lists) }

func (o *overlay) value(s span) []byte {
	if s.missing() {
		return nil
	}
	return o.values.at(s)
}

// cellOf finds or makes the cell of a key. The lock must be held, as for all that write.
func (o *overlay) cellOf(key []byte) int32 {
	c, ok := o.keys[string(key)]
	if !ok {
		c = int32(len(o.cells))
		o.cells = append(o.cells, cell{key: o.names.add(key), table: tableOf(key)})
		o.keys[asString(o.keyOf(c))] = c
	}
	return c
}

func (o *overlay) keyOf(c int32) []byte { return o.names.at(o.cells[c].key) }

func (o *overlay) set(c int32, value span) {
	o.versions = append(o.versions, version{replaced: o.cells[c].value, cell: c, previous: o.cells[c].newest})
	o.point(c, int32(len(o.versions)), value)
}

// point makes a version the cell's newest.
func (o *overlay) point(c, newest int32, value span) {
	cell := &o.cells[c]
	existed := cell.exists()
	if cell.newest, cell.value = newest, value; !cell.within(o.live.tables) || cell.exists() == existed {
		return
	}
	if o.reordered = true; existed {
		o.live.keys.Delete(asString(o.keyOf(c)))
	} else {
		o.live.keys.Set(asString(o.keyOf(c)), c)
	}
}

// cellOfRecord finds the cell that holds a record's rewrites.
func (o *overlay) cellOfRecord(n uint64) (c int32, ok bool) {
	if n > o.base {
		c = o.records[n-o.base-1].cell
		return c - 1, c != 0
	}
	c, ok = o.rewritten[n]
	return c, ok
}

func (o *overlay) rewrite(n uint64, record span) {
	c, ok := o.cellOfRecord(n)
	if !ok {
		c = int32(len(o.cells))
		if o.cells = append(o.cells, cell{record: true, key: o.names.add(binary.BigEndian.AppendUint64(make([]byte, 0, 8), n))}); n > o.base {
			o.records[n-o.base-1].cell = c + 1
		} else {
			o.rewritten[n] = c
		}
	}
	o.set(c, record)
}

// listOf finds or makes a list, and returns its index.
func (o *overlay) listOf(name []byte) int32 {
	c := o.cellOf(name)
	if o.cells[c].list == 0 {
		o.lists = append(o.lists, list{name: o.keyOf(c)})
		o.cells[c].list = int32(len(o.lists))
	}
	return o.cells[c].list - 1
}

// last is zero if there are no links.
func (l *list) last() link {
	if len(l.links) == 0 {
		return link{}
	}
	return l.links[len(l.links)-1]
}

func (o *overlay) link(i int32, position, record uint64) {
	l := &o.lists[i]
	start := l.last().start
	if position == 0 {
		start = int32(len(l.links)) + 1
	}
	// Lists grow within a shared slab, to spare the short ones an allocation each.
	if size := max(2, 2*len(l.links)); len(l.links) == cap(l.links) {
		if len(o.slab) < size {
			o.slab = make([]link, max(size, 1024))
		}
		l.links, o.slab = append(o.slab[:0:size], l.links...), o.slab[size:]
	}
	o.extended = append(o.extended, i)
	l.links = append(l.links, link{position, record, int32(len(o.extended)), start})
}

func (o *overlay) bucket(hash uint64) *int32 {
	i, _ := bits.Mul64(hash*spread, uint64(len(o.buckets)))
	return &o.buckets[i]
}

func (o *overlay) file(x id) {
	newest := o.bucket(x.hash)
	o.ids = append(o.ids, filing{x, *newest})
	*newest = int32(len(o.ids))
}

// undo takes back all writes after a moment.
func (o *overlay) undo(to moment) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, v := range slices.Backward(o.versions[to.versions:]) {
		o.point(v.cell, v.previous, v.replaced)
	}
	for _, c := range o.skipped {
		o.skips[c] = slices.DeleteFunc(o.skips[c], func(s skip) bool { return s.since > to.versions })
	}
	for _, i := range o.extended[to.extended:] {
		o.lists[i].links = o.lists[i].links[:len(o.lists[i].links)-1]
	}
	for _, f := range slices.Backward(o.ids[to.ids:]) {
		*o.bucket(f.hash) = f.previous
	}
	o.versions, o.records = o.versions[:to.versions], o.records[:to.records]
	o.extended, o.ids = o.extended[:to.extended], o.ids[:to.ids]
	o.cuts, o.cutsShared, o.erasures = to.cuts, true, to.erasures
}
