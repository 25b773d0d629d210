package store

import (
	"sort"

	"github.com/keyload/keyload/internal/store/batch"
	"github.com/keyload/keyload/internal/store/internal/tree"
)

// listWalk visits the entries of one list, in the layers and on disk.
type listWalk struct {
	reader   *reader
	name     []byte
	backward bool
	parts    [2]listPart // Newest first.
	err      error

	tail   tail
	cursor tree.Cursor
	// chunk is the nearest in the walk's direction that has an entry, as of the last search.
	chunk         chunk
	index         uint64
	opened, found bool
	searched      bool
}

// List implements Reader.
func (r *reader) List(name []byte, from uint64, backward bool, visit func(position, record uint64) bool) error {
	w := listWalk{reader: r, name: name, backward: backward}
	for i := range r.layers() {
		w.parts[i] = r.stack[i].list(name)
	}
	low, high := max(from, 1), uint64(batch.MaxNumber)
	if backward {
		low, high = 1, min(from, high)
	}
	w.walk(0, low, high, visit)
	return w.err
}

// length returns a list's last position, which may be removed.
func (r *reader) length(name []byte) (uint64, error) {
	for i := range r.layers() {
		if part := r.stack[i].list(name); len(part.links) > 0 {
			return part.links[len(part.links)-1].position, nil
		} else if part.dropped {
			return 0, nil
		}
	}
	t, err := r.tail(name)
	return t.length, err
}

// walk visits the positions from low through high, in one layer and those below. It reports whether to go on.
func (w *listWalk) walk(depth int, low, high uint64, visit func(position, record uint64) bool) bool {
	if low > high {
		return true
	}
	if depth == w.reader.depth {
		return w.walkStored(low, high, visit)
	}
	part := &w.parts[depth]
	lower := uint64(batch.MaxNumber) // The last position that the layers below can have.
	if part.dropped {
		lower = 0
	} else if len(part.links) > 0 {
		lower = part.links[0].position - 1
	}
	return part.cuts.kept(part.life, low, high, w.backward, func(low, high uint64) bool {
		if w.backward {
			return part.walk(low, high, true, visit) && w.walk(depth+1, low, min(high, lower), visit)
		}
		return w.walk(depth+1, low, min(high, lower), visit) && part.walk(low, high, false, visit)
	})
}

// walk visits the part's own entries from low through high, whether they are cut or not.
func (p *listPart) walk(low, high uint64, backward bool, visit func(position, record uint64) bool) bool {
	i, step := sort.Search(len(p.links), func(i int) bool { return p.links[i].position >= low }), 1
	if backward {
		i, step = sort.Search(len(p.links), func(i int) bool { return p.links[i].position > high })-1, -1
	}
	for ; 0 <= i && i < len(p.links) && low <= p.links[i].position && p.links[i].position <= high; i += step {
		if l := p.links[i]; l.record != 0 && !visit(l.position, l.record) {
			return false
		}
	}
	return true
}

func (w *listWalk) walkStored(low, high uint64, visit func(position, record uint64) bool) bool {
	if !w.opened {
		w.tail, w.err = w.reader.tail(w.name)
		w.opened, w.cursor = true, w.reader.disk.tree.Cursor()
	}
	for high = min(high, w.tail.length); w.err == nil && low <= high; {
		next := low
		if w.backward {
			next = high
		}
		if !w.reach(chunkOf(next)) {
			break
		}
		first, last := max(low, w.index*chunkLength+1), min(high, (w.index+1)*chunkLength)
		if first > last {
			break
		}
		position, step := first, uint64(1)
		if w.backward {
			position, step, high = last, ^uint64(0), first-1
		} else {
			low = last + 1
		}
		for ; first <= position && position <= last; position += step {
			if record := w.chunk[slotOf(position)]; record != 0 && !visit(position, record) {
				return false
			}
		}
	}
	return w.err == nil
}

// reach loads the nearest stored chunk from one on, in the walk's direction, and reports whether there is one.
func (w *listWalk) reach(index uint64) bool {
	if w.searched && (!w.found || w.index == index || w.index < index == w.backward) {
		return w.found
	}
	value := w.tail.entries
	w.searched, w.found, w.index = true, true, w.tail.index()
	if index < w.tail.index() {
		bound := index
		if w.backward {
			bound++
		}
		key := chunkKey(w.reader.key(spaceChunk, nil)[:0], w.name, bound)
		w.err = w.cursor.Seek(key, w.backward)
		if stored, ok := sameList(key, w.cursor.Key()); ok {
			w.index = stored
			value, w.err = w.cursor.Value(nil)
		} else if w.backward {
			w.found = false
		}
	}
	if w.err == nil {
		w.err = w.chunk.decode(value)
	}
	return w.found && w.err == nil
}
