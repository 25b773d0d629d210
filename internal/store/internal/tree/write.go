package tree

import (
	"bytes"
	"cmp"
	"hash/crc32"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

// Change is a change to one key, which is not empty, or to a range of them.
type Change struct {
	Key []byte
	// Value is the new value, or for DeleteRange the key after the range.
	Value []byte
	Op    Op
	// Class is where the value goes if it is a blob.
	Class segment.Class
}

// Op says what a Change does.
type Op uint8

// The operations.
const (
	Put Op = iota
	Delete
	DeleteRange
	// Move writes the nodes on the way to a key afresh, and MoveBlob its blob too.
	Move
	MoveBlob
)

// Apply makes changes, which are sorted and do not overlap. It writes the nodes that they touch
// afresh, to a class, and frees what they replace. The tree must be in the writer's set.
func (t *Tree) Apply(w *segment.Writer, class segment.Class, changes []Change) error {
	if len(changes) == 0 {
		return nil
	}
	m := merger{tree: t, w: w, class: class, changes: changes}
	if t.root == (Ref{}) {
		m.mergeLeaf(&node{bounds: make([]byte, 2)}, nil)
	} else {
		m.merge(t.root, nil)
	}
	t.root = m.finish()
	return cmp.Or(m.err, w.Flush())
}

// merger goes through the old tree in order, and builds the new one from the leaves up.
type merger struct {
	tree    *Tree
	w       *segment.Writer
	class   segment.Class
	changes []Change // Those still to make.
	levels  []*pending
	spare   [][]byte // For the nodes on the way down.
	depth   int
	err     error
}

// pending is entries that wait for their node.
type pending struct {
	entries []byte
	ends    []int
}

func (p *pending) bytes(count int) int { return p.ends[count-1] + 2*count + 2 + trailerBytes }

func below(key, limit []byte) bool { return limit == nil || bytes.Compare(key, limit) < 0 }

// open passes a node to use, and frees it. It spares the cache nodes that are about to die.
func (m *merger) open(ref Ref, use func(*node)) {
	if m.err = cmp.Or(m.err, m.w.Err()); m.err != nil {
		return
	}
	if m.depth == len(m.spare) {
		m.spare = append(m.spare, make([]byte, nodeBytes))
	}
	n := m.tree.cache.get(ref)
	if n == nil {
		var data []byte
		if data, m.err = m.tree.read(ref, m.spare[m.depth], true); m.err != nil {
			return
		}
		n = new(node)
		if m.err = n.parse(ref, data); m.err != nil {
			return
		}
	}
	m.depth++
	use(n)
	m.depth--
	m.w.Free(ref.Extent)
}

// merge makes the changes below a limit to a node and all under it.
func (m *merger) merge(ref Ref, limit []byte) {
	m.open(ref, func(n *node) {
		if n.level == 0 {
			m.mergeLeaf(n, limit)
		} else {
			m.mergeBranch(n, limit)
		}
	})
}

func (m *merger) mergeBranch(n *node, limit []byte) {
	for i := range n.count() {
		e, childLimit := n.entry(i), limit
		if i+1 < n.count() {
			childLimit = n.key(i + 1)
		}
		touched := len(m.changes) > 0 && below(m.changes[0].Key, childLimit)
		switch {
		case touched && m.deletesAll(e.key(), childLimit):
			m.freeChild(n, e)
		// A small node joins the next, so that deleted keys leave nothing to step over.
		case touched || m.underfull(n.level):
			m.merge(e.ref(), childLimit)
		default:
			for level := range n.level {
				m.flush(level)
			}
			m.add(n.level, n, i, i+1)
		}
	}
}

func (m *merger) deletesAll(first, limit []byte) bool {
	c := &m.changes[0]
	return c.Op == DeleteRange && limit != nil && bytes.Compare(c.Key, first) <= 0 && bytes.Compare(limit, c.Value) < 0
}

// freeChild frees all that an entry of a node leads to. It reads no leaf that has no blob.
func (m *merger) freeChild(n *node, e entry) {
	switch {
	case n.level == 0 && !e.blobs():
	case n.level == 0 || n.level == 1 && !e.blobs():
		m.w.Free(e.ref().Extent)
	default:
		m.open(e.ref(), func(child *node) {
			for i := range child.count() {
				m.freeChild(child, child.entry(i))
			}
		})
	}
}

func (m *merger) mergeLeaf(n *node, limit []byte) {
	done := 0
	for ; len(m.changes) > 0 && below(m.changes[0].Key, limit); m.changes = m.changes[1:] {
		c := &m.changes[0]
		at, found := n.search(done, c.Key)
		m.add(0, n, done, at)
		done = at
		switch {
		case c.Op == DeleteRange:
			for end, _ := n.search(at, c.Value); done < end; done++ {
				m.freeChild(n, n.entry(done))
			}
			if !below(c.Value, limit) { // It goes on in the next leaf.
				return
			}
			continue
		case c.Op == Move || c.Op == MoveBlob && !found:
			continue
		case c.Op == MoveBlob:
			value, err := m.tree.valueOf(n.entry(at), nil)
			m.err = cmp.Or(m.err, err)
			m.put(c.Key, value, c.Class)
		case c.Op == Put:
			m.put(c.Key, c.Value, c.Class)
		}
		if found {
			// INVARIANT(replaced-blobs-are-freed): The bytes of a value that is replaced or deleted count as dead.
			m.freeChild(n, n.entry(at))
			done++
		}
	}
	m.add(0, n, done, n.count())
}

func (m *merger) put(key, value []byte, class segment.Class) {
	blob := len(value) > InlineBytes
	if blob {
		frame, at := m.w.Frame(class, blobTag, 2+len(key)+len(value))
		appendEntry(frame[:0], key, value, false)
		value = Ref{at, crc32.Checksum(frame, castagnoli)}.Append(make([]byte, 0, refBytes))
	}
	m.addEntry(0, key, value, blob)
	m.writeFull(0)
}

func (m *merger) level(level int) *pending {
	for level >= len(m.levels) {
		m.levels = append(m.levels, new(pending))
	}
	return m.levels[level]
}

func (m *merger) addEntry(level int, key, value []byte, blobs bool) {
	p := m.level(level)
	p.entries = appendEntry(p.entries, key, value, blobs)
	p.ends = append(p.ends, len(p.entries))
}

// add takes over a node's entries from one up to another.
func (m *merger) add(level int, n *node, from, to int) {
	p := m.level(level)
	shift := len(p.entries) - n.start(from)
	p.entries = append(p.entries, n.entries[n.start(from):n.start(to)]...)
	for i := from; i < to; i++ {
		p.ends = append(p.ends, n.start(i+1)+shift)
	}
	m.writeFull(level)
}

// underfull reports whether flushing the levels below one would make a small node.
func (m *merger) underfull(level int) bool {
	carry := false
	for _, p := range m.levels[:min(level, len(m.levels))] {
		if carry = carry || len(p.ends) > 0; carry && len(p.entries) < minNodeBytes {
			return true
		}
	}
	return false
}

// writeFull writes full nodes, while enough is left over for the last.
func (m *merger) writeFull(level int) {
	for p := m.levels[level]; len(p.ends) >= 4 && p.bytes(len(p.ends)) > 2*nodeBytes-minNodeBytes; {
		m.write(level, nodeBytes)
	}
}

// flush writes all that is pending at a level.
func (m *merger) flush(level int) {
	p := m.level(level)
	if len(p.ends) >= 4 && p.bytes(len(p.ends)) > nodeBytes {
		m.write(level, p.bytes(len(p.ends))/2)
	}
	if len(p.ends) > 0 {
		m.writeNode(level, len(p.ends))
	}
}

// write makes a node of at most size bytes, or else of two entries, and leaves at least two.
func (m *merger) write(level, size int) {
	p, count := m.levels[level], 2
	for count < len(p.ends)-2 && p.bytes(count+1) <= size {
		count++
	}
	m.writeNode(level, count)
}

func (m *merger) writeNode(level, count int) {
	p := m.levels[level]
	end, blobs := p.ends[count-1], entry(p.entries).blobs()
	frame, at := m.w.Frame(m.class, nodeTag, p.bytes(count))
	data := le.AppendUint16(append(frame[:0], p.entries[:end]...), 0)
	for _, next := range p.ends[:count] {
		data, blobs = le.AppendUint16(data, uint16(next)), blobs || next < end && entry(p.entries[next:]).blobs()
	}
	data = append(le.AppendUint16(data, uint16(count)), byte(level))
	// A branch has only keys that exist, so none outlives its deletion there.
	m.addEntry(level+1, entry(p.entries).key(), Ref{at, crc32.Checksum(data, castagnoli)}.Append(make([]byte, 0, refBytes)), blobs)
	p.entries = p.entries[:copy(p.entries, p.entries[end:])]
	for i, next := range p.ends[count:] {
		p.ends[i] = next - end
	}
	p.ends = p.ends[:len(p.ends)-count]
	m.writeFull(level + 1)
}

// finish writes what is pending, and returns the root.
func (m *merger) finish() Ref {
	for level := 0; level < len(m.levels); level++ {
		alone := level > 0 && len(m.levels[level].ends) == 1
		for _, above := range m.levels[level+1:] {
			alone = alone && len(above.ends) == 0
		}
		if alone {
			return entry(m.levels[level].entries).ref()
		}
		m.flush(level)
	}
	return Ref{}
}
