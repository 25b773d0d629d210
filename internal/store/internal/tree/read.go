package tree

import (
	"bytes"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

// Finder looks keys up for one goroutine, and remembers the leaf that it met last.
type Finder struct{ leaf *node }

// Get returns a key's value, or nil. An empty value is not nil.
func (f *Finder) Get(t *Tree, key []byte) ([]byte, error) {
	value, _, err := f.TryGet(t, key, true)
	return value, err
}

// TryGet is Get, except that unless it may wait, it reports false in place of waiting for a leaf.
func (f *Finder) TryGet(t *Tree, key []byte, wait bool) (value []byte, done bool, err error) {
	if t.root == (Ref{}) {
		return nil, true, nil
	}
	n := f.leaf
	if n == nil || bytes.Compare(key, n.key(0)) < 0 || bytes.Compare(key, n.key(n.count()-1)) > 0 {
		for n, err = t.node(t.root, true); n != nil && n.level > 0; {
			n, err = t.node(n.entry(n.childOf(key)).ref(), wait || n.level > 1)
		}
		if f.leaf = n; n == nil {
			return nil, false, err
		}
	}
	if i, found := n.search(0, key); found {
		value, err = t.valueOf(n.entry(i), nil)
	}
	return value, err == nil, err
}

// Cursor walks a tree in either direction, for one goroutine.
type Cursor struct {
	tree *Tree
	path []step // From the root to the current entry. It is empty past either end.
}

type step struct {
	*node
	at int
}

// Cursor returns a cursor that is nowhere yet.
func (t *Tree) Cursor() Cursor { return Cursor{tree: t} }

// Seek goes to the first key from key on or, backward, to the last one before it.
func (c *Cursor) Seek(key []byte, backward bool) error {
	if c.path = c.path[:0]; c.tree.root == (Ref{}) {
		return nil
	}
	if c.path == nil {
		c.path = make([]step, 0, 4)
	}
	for ref := c.tree.root; ; {
		n, err := c.tree.node(ref, true)
		if err != nil {
			c.path = c.path[:0]
			return err
		}
		if n.level > 0 {
			c.path = append(c.path, step{n, n.childOf(key)})
			ref = n.entry(c.path[len(c.path)-1].at).ref()
			continue
		}
		at, _ := n.search(0, key)
		if !backward {
			at--
		}
		c.path = append(c.path, step{n, at})
		return c.Next(backward)
	}
}

// Next goes to the next key in a direction.
func (c *Cursor) Next(backward bool) error {
	for ; len(c.path) > 0; c.path = c.path[:len(c.path)-1] {
		last := &c.path[len(c.path)-1]
		if last.at++; backward {
			last.at -= 2
		}
		if 0 <= last.at && last.at < last.count() {
			return c.descend(backward)
		}
	}
	return nil
}

func (c *Cursor) descend(backward bool) error {
	for last := c.path[len(c.path)-1]; last.level > 0; c.path = append(c.path, last) {
		n, err := c.tree.node(last.entry(last.at).ref(), true)
		if err != nil {
			c.path = c.path[:0]
			return err
		}
		if last = (step{node: n}); backward {
			last.at = n.count() - 1
		}
	}
	return nil
}

// Key is nil past either end. It stays valid when the cursor moves.
func (c *Cursor) Key() []byte {
	if len(c.path) == 0 {
		return nil
	}
	last := c.path[len(c.path)-1]
	return last.key(last.at)
}

// Value returns the current value. A long one is read into *spare, unless that is nil.
func (c *Cursor) Value(spare *[]byte) ([]byte, error) {
	last := c.path[len(c.path)-1]
	return c.tree.valueOf(last.entry(last.at), spare)
}

// FrameStart is how much of a frame MoveOf needs.
const FrameStart = 2 + MaxKeyBytes

// MoveOf returns the change that writes a frame afresh, if the tree still leads to it.
func (t *Tree) MoveOf(tag uint64, at segment.Extent, start []byte) (c Change, live bool, err error) {
	if !entry(start).whole() || len(entry(start).key()) == 0 { // It may have been scrubbed.
		return c, false, nil
	}
	key, op, lowest := entry(start).key(), Move, 1
	if tag == blobTag {
		op, lowest = MoveBlob, 0
	}
	for ref := t.root; ref != (Ref{}) && ref.Extent != at; {
		n, err := t.node(ref, true)
		if err != nil {
			return c, false, err
		}
		e := n.entry(n.childOf(key))
		if ref = e.ref(); n.level == 0 && !e.blobs() || n.level <= lowest && ref.Extent != at {
			return c, false, nil
		}
	}
	return Change{Op: op, Key: bytes.Clone(key)}, t.root != Ref{}, nil
}
