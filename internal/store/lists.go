package store

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/keyload/keyload/internal/varint"
)

// A stored list is full chunks, which never change, and a tail with its length and the rest.
// All tails lie side by side, so extending many long lists dirties few pages.
const chunkLength = 128

// tail returns a list's length, and appends the entries after its last full chunk to dst.
func (c *cursor) tail(dst []uint64, name []byte) (uint64, []uint64, error) {
	value, err := c.lookup(c.key(spaceTail, name))
	if value == nil {
		return 0, dst, err
	}
	d := varint.NewReader(value)
	length := d.Number()
	if dst = readDeltas(&d, dst, length%chunkLength); d.Failed() {
		return 0, nil, corrupt("malformed list")
	}
	return length, dst, nil
}

func (c *cursor) chunkKey(name []byte, chunk uint64) []byte {
	c.probe = binary.BigEndian.AppendUint64(c.key(spaceChunk, name), chunk)
	return c.probe
}

func (c *cursor) chunk(dst []uint64, name []byte, chunk uint64) ([]uint64, error) {
	value, err := c.lookup(c.chunkKey(name, chunk))
	if err != nil {
		return nil, err
	}
	d := varint.NewReader(value)
	if dst = readDeltas(&d, dst, chunkLength); d.Failed() {
		return nil, corrupt("a list lacks the entries after position %d", chunk*chunkLength)
	}
	return dst, nil
}

// listChanges appends the changes to the tree that extend its lists by the overlay's entries.
func (u *update) listChanges(o *overlay, changes []change) ([]change, error) {
	lists := slices.Clone(o.lists)
	slices.SortFunc(lists, func(a, b list) int { return bytes.Compare(a.name, b.name) })
	var (
		memory  arena
		records []uint64
		value   []byte
	)
	set := func(key []byte) { changes = append(changes, change{memory.clone(key), memory.clone(value)}) }
	for _, l := range lists {
		if len(l.links) == 0 {
			continue
		}
		length, stored, err := u.old.tail(records[:0], l.name)
		if err != nil {
			return nil, err
		}
		// INVARIANT(lists-stay-dense): A list is never stored with a hole or an overlap.
		if l.first != length+1 {
			return nil, errMisplaced(l.first, length)
		}
		records = l.appendRecords(stored)
		rest := records
		for chunk := length / chunkLength; len(rest) >= chunkLength; chunk++ {
			value, rest = appendDeltas(value[:0], rest[:chunkLength]), rest[chunkLength:]
			set(u.old.chunkKey(l.name, chunk))
		}
		value = appendDeltas(binary.AppendUvarint(value[:0], l.last()), rest)
		set(u.old.key(spaceTail, l.name))
	}
	return changes, nil
}

func errMisplaced(position, length uint64) error {
	return corrupt("a list of %d entries goes on at position %d", length, position)
}

// listReader finds the entries of one list, in the layers and on disk.
type listReader struct {
	cursor *cursor
	name   []byte
	parts  [2]list // Newest first.
	length uint64

	start   uint64 // The position before the first of records.
	records []uint64
}

// List implements Reader.
func (r *reader) List(name []byte, from uint64, backward bool, visit func(position, record uint64) bool) error {
	l := listReader{cursor: &r.cursor, name: name}
	// Borrowed, because visit may read another list.
	l.records, r.spare = r.spare[:0], nil
	if l.records == nil {
		l.records = make([]uint64, 0, 32)
	}
	defer func() { r.spare = l.records }()
	if err := l.open(r.layers()); err != nil {
		return err
	}
	position, step := max(from, 1), uint64(1)
	if backward {
		position, step = min(from, l.length), ^uint64(0)
	}
	for ; 1 <= position && position <= l.length; position += step {
		record, err := l.at(position)
		if err != nil || !visit(position, record) {
			return err
		}
	}
	return nil
}

func (l *listReader) open(layers []layer) error {
	for i := range layers {
		if l.parts[i] = layers[i].list(l.name); l.length == 0 && len(l.parts[i].links) > 0 {
			l.length = l.parts[i].last()
		}
	}
	if l.length > 0 {
		return nil
	}
	var err error
	l.length, l.records, err = l.cursor.tail(l.records, l.name)
	l.start = l.length - uint64(len(l.records))
	return err
}

func (l *listReader) at(position uint64) (record uint64, err error) {
	for i := range l.parts {
		if part := &l.parts[i]; position-part.first < uint64(len(part.links)) {
			return part.links[position-part.first].record, nil
		}
	}
	if position-1-l.start >= uint64(len(l.records)) {
		if err := l.load(position); err != nil {
			return 0, err
		}
	}
	return l.records[position-1-l.start], nil
}

// load reads the chunk or the tail that holds a position.
func (l *listReader) load(position uint64) (err error) {
	chunk := (position - 1) / chunkLength
	l.start = chunk * chunkLength
	stored := l.length
	for _, part := range &l.parts {
		if len(part.links) > 0 {
			stored = part.first - 1
		}
	}
	if chunk < stored/chunkLength {
		l.records, err = l.cursor.chunk(l.records[:0], l.name, chunk)
		return err
	}
	var length uint64
	length, l.records, err = l.cursor.tail(l.records[:0], l.name)
	if err == nil && (length != stored || position > length) {
		return errMisplaced(max(stored+1, position), length)
	}
	return err
}
