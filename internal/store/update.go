package store

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/store/internal/tree"
)

// pendingBytes bounds the memory of the changes that wait for a pass over the tree.
const pendingBytes = 8 << 20

// update writes the next checkpoint. It reads only from the last one, and its first error sticks.
type update struct {
	old         reader
	next        *checkpoint
	w           *segment.Writer
	filterBytes int64
	moving      bool // All that it writes has outlived a segment.
	err         error

	// A pass makes the cuts first. Neither kind may overlap its own.
	cuts, changes []tree.Change
	memory        arena
}

func newUpdate(old *checkpoint, o *Options, pace func(bytes int)) *update {
	w := old.segments.NewWriter(o.SegmentBytes, pace)
	next := &checkpoint{manifest: old.manifest, segments: w.Set(), tree: old.tree.In(w.Set())}
	return &update{old: old.reader(), next: next, w: w, filterBytes: o.FilterBytes}
}

// ok notes an error, and reports whether all is well so far.
func (u *update) ok(err error) bool {
	u.err = cmp.Or(u.err, err, u.w.Err())
	return u.err == nil
}

func (u *update) class(usual segment.Class) segment.Class {
	if u.moving {
		return segment.Survivors
	}
	return usual
}

// change copies the key, and keeps the value.
func (u *update) change(op tree.Op, key, value []byte) {
	class := segment.Values
	if key[0] == spaceRun {
		class = segment.IDs
	}
	u.changes = append(u.changes, tree.Change{Op: op, Key: u.memory.clone(key), Value: value, Class: u.class(class)})
	if u.memory.bytes+64*len(u.changes) >= pendingBytes {
		u.pass()
	}
}

func (u *update) put(key, value []byte) { u.change(tree.Put, key, u.memory.clone(value)) }

func (u *update) delete(key []byte) { u.change(tree.Delete, key, nil) }

// cut deletes the keys with from <= key < to. It must come before any change to them.
func (u *update) cut(from, to []byte) {
	u.cuts = append(u.cuts, tree.Change{Op: tree.DeleteRange, Key: u.memory.clone(from), Value: u.memory.clone(to)})
}

func (u *update) pass() {
	for _, changes := range [][]tree.Change{u.cuts, u.changes} {
		if slices.SortFunc(changes, func(a, b tree.Change) int { return bytes.Compare(a.Key, b.Key) }); u.err == nil {
			u.ok(u.next.tree.Apply(u.w, u.class(segment.Nodes), changes))
		}
		clear(changes)
	}
	u.cuts, u.changes, u.memory = u.cuts[:0], u.changes[:0], arena{}
}

// write adds a frozen overlay.
func (u *update) write(o *overlay) {
	u.writeTable(o)
	u.writeLists(o)
	u.writeJournal(o)
	u.writeIDs(o.ids)
}

func (u *update) writeTable(o *overlay) {
	if o.cuts != nil {
		o.cuts.keys.Scan(func(from, to string) bool {
			u.cut(append([]byte{spaceTable}, from...), append([]byte{spaceTable}, to...))
			return true
		})
	}
	var written []int32
	for i, c := range o.cells {
		// INVARIANT(deletions-reach-the-disk): A deletion is left out only if the key is known not to be stored.
		if !c.record && (c.exists() || c.newest != 0 && c.value == absent && !c.unused) {
			written = append(written, int32(i))
		}
	}
	if len(written) > pendingBytes/256 { // Or else each pass would touch the same leaves.
		slices.SortFunc(written, func(a, b int32) int { return bytes.Compare(o.keyOf(a), o.keyOf(b)) })
	}
	for _, c := range written {
		if key, value := u.old.key(spaceTable, o.keyOf(c)), o.value(o.cells[c].value); value == nil {
			u.delete(key)
		} else {
			u.change(tree.Put, key, value)
		}
	}
}

// finish makes the next checkpoint durable, all but its manifest. It returns the segments that it no longer needs.
func (u *update) finish() (empty []segment.Usage, err error) {
	if u.pass(); u.err != nil {
		return nil, u.err
	}
	u.next.limitFilters(u.filterBytes)
	return u.w.Sync()
}
