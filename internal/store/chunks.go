package store

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/keyload/keyload/internal/store/batch"
	"github.com/keyload/keyload/internal/varint"
)

// A stored list is chunks, and a tail with its length and the positions after the last full chunk.
// All tails lie side by side, so extending many long lists touches few leaves. A chunk without an
// entry is not stored.
const chunkLength = 128

// chunk is the record at each of a stretch of positions, or 0. As stored, it is stretches of entries:
// how many positions to pass over, how many entries follow, and each one's distance from the last.
type chunk [chunkLength]uint64

func chunkOf(position uint64) uint64 { return (position - 1) / chunkLength }

func slotOf(position uint64) uint64 { return (position - 1) % chunkLength }

func (c *chunk) append(dst []byte) []byte {
	var last uint64
	for rest := c[:]; ; {
		gap := slices.IndexFunc(rest, func(record uint64) bool { return record != 0 })
		if gap < 0 {
			return dst
		}
		count := slices.Index(rest[gap:], 0)
		if count < 0 {
			count = len(rest) - gap
		}
		dst = varint.Append(dst, uint64(gap), uint64(count))
		for _, record := range rest[gap : gap+count] {
			dst, last = binary.AppendUvarint(dst, record-last), record
		}
		rest = rest[gap+count:]
	}
}

func (c *chunk) decode(value []byte) error {
	*c = chunk{}
	d, rest, last := varint.NewReader(value), c[:], uint64(0)
	for d.More() {
		gap, count := d.Number(), d.Number()
		if gap > uint64(len(rest)) || count > uint64(len(rest))-gap {
			d.Fail()
			break
		}
		for i := range count {
			last += d.Number()
			rest[gap+i] = last
		}
		rest = rest[gap+count:]
	}
	if d.Failed() {
		return corrupt("malformed list")
	}
	return nil
}

// chunkKey keeps a list's chunks side by side, whatever other names start with its own.
func chunkKey(dst, name []byte, index uint64) []byte {
	return binary.BigEndian.AppendUint64(varint.AppendBytes(append(dst, spaceChunk), name), index)
}

// sameList returns the index in a key of the tree, if it is that of a chunk in the same list as another.
func sameList(known, key []byte) (index uint64, ok bool) {
	name := len(known) - 8
	if len(key) != len(known) || !bytes.Equal(key[:name], known[:name]) {
		return 0, false
	}
	return binary.BigEndian.Uint64(key[name:]), true
}

type tail struct {
	length  uint64
	entries []byte
}

func (t tail) index() uint64 { return t.length / chunkLength }

func (r *reader) tail(name []byte) (tail, error) {
	value, err := r.tails.Get(&r.disk.tree, r.key(spaceTail, name))
	if value == nil {
		return tail{}, err
	}
	d := varint.NewReader(value)
	if length := d.Number(); !d.Failed() {
		return tail{length, d.Rest()}, nil
	}
	return tail{}, corrupt("malformed list")
}

func errMisplaced(position, length uint64) error {
	return corrupt("a list of %d entries goes on at position %d", length, position)
}

// listWriter changes one list after another, each in the order of its positions.
type listWriter struct {
	*update
	name       []byte
	stored     tail
	chunk      chunk
	index      uint64
	open       bool
	key, value []byte
}

func (w *listWriter) begin(name []byte, stored tail) {
	w.name, w.stored, w.open = append(w.name[:0], name...), stored, false
}

// turnTo makes a chunk the open one. It stops at the stored tail on the way, which becomes a chunk.
func (w *listWriter) turnTo(index uint64) {
	if w.open && w.index == index {
		return
	}
	if last := w.stored.index(); index > last && (!w.open || w.index < last) {
		w.turnTo(last)
	}
	if w.open {
		if w.key, w.value = chunkKey(w.key[:0], w.name, w.index), w.chunk.append(w.value[:0]); len(w.value) > 0 {
			w.put(w.key, w.value)
		} else if w.index < w.stored.index() {
			w.delete(w.key)
		}
	}
	var (
		value []byte
		err   error
	)
	if w.open, w.index = true, index; index == w.stored.index() {
		value = w.stored.entries
	} else if index < w.stored.index() {
		w.key = chunkKey(w.key[:0], w.name, index)
		value, err = w.old.table.Get(&w.old.disk.tree, w.key)
	}
	if w.ok(err) {
		w.ok(w.chunk.decode(value))
	}
}

func (w *listWriter) set(position, record uint64) bool {
	w.turnTo(chunkOf(position))
	w.chunk[slotOf(position)] = record
	return true
}

// remove reads only the chunks at the ends of a stretch of stored positions.
func (w *listWriter) remove(low, high uint64) bool {
	first, last := chunkOf(low), chunkOf(high)
	w.turnTo(first)
	if first == last {
		clear(w.chunk[slotOf(low) : slotOf(high)+1])
		return true
	}
	if clear(w.chunk[slotOf(low):]); first+1 < last {
		w.cut(chunkKey(nil, w.name, first+1), chunkKey(nil, w.name, last))
	}
	w.turnTo(last)
	clear(w.chunk[:slotOf(high)+1])
	return true
}

func (w *listWriter) end(length uint64) {
	w.turnTo(length / chunkLength)
	if w.key = append(append(w.key[:0], spaceTail), w.name...); length == 0 {
		w.delete(w.key)
		return
	}
	w.value = w.chunk.append(binary.AppendUvarint(w.value[:0], length))
	w.put(w.key, w.value)
}

func (u *update) writeLists(o *overlay) {
	byName := make([]int32, len(o.lists))
	for i := range byName {
		byName[i] = int32(i)
	}
	slices.SortFunc(byName, func(a, b int32) int { return bytes.Compare(o.lists[a].name, o.lists[b].name) })
	w, l := listWriter{update: u}, o.whole()
	for _, i := range byName {
		w.write(o.lists[i].name, l.listAt(i))
	}
}

func (w *listWriter) write(name []byte, part listPart) {
	stored, err := w.old.tail(name)
	if !w.ok(err) {
		return
	}
	if part.dropped {
		if stored.index() > 0 {
			w.cut(chunkKey(nil, name, 0), chunkKey(nil, name, math.MaxUint64))
		}
		stored = tail{}
	}
	length := stored.length
	if len(part.links) > 0 {
		// INVARIANT(lists-stay-dense): A list is never stored with an overlap, or with a hole that nobody made.
		if first := part.links[0]; first.record != 0 && first.position != length+1 {
			w.ok(errMisplaced(first.position, length))
			return
		}
		length = part.links[len(part.links)-1].position
	}
	if w.begin(name, stored); stored.length > 0 {
		part.cuts.removed(part.life, 1, stored.length, false, w.remove)
	}
	part.cuts.kept(part.life, stored.length+1, batch.MaxNumber, false, func(low, high uint64) bool {
		return part.walk(low, high, false, w.set)
	})
	w.end(length)
}
