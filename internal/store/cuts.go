package store

import (
	"encoding/binary"

	"github.com/tidwall/btree"
)

// cuts is the ranges that an overlay has removed. Once a moment refers to it, it does not change.
type cuts struct {
	// keys hides those of the layers below. The overlay's own are deleted one by one.
	keys ranges
	// positions hides entries of lists, here and below. Its keys are made by positionKey.
	positions ranges
	sum       writeSum // Of the calls that made it.
	bytes     int
}

// ranges maps the first key of each range to the one after it. No two ranges touch.
type ranges struct{ *btree.Map[string, string] }

// editCuts returns cuts that the writer may change.
func (o *overlay) editCuts() *cuts {
	switch {
	case o.cuts == nil:
		o.cuts = &cuts{keys: ranges{btree.NewMap[string, string](8)}, positions: ranges{btree.NewMap[string, string](8)}}
	// INVARIANT(cuts-are-frozen): A view never loses a range that was removed after it was taken.
	case o.cutsShared:
		o.cuts = &cuts{ranges{o.cuts.keys.Copy()}, ranges{o.cuts.positions.Copy()}, o.cuts.sum, o.cuts.bytes}
	}
	o.cutsShared = false
	return o.cuts
}

func (c *cuts) add(to ranges, first, end string) {
	c.bytes += 96 + len(first) + len(end)
	if before, beforeEnd, found := to.last(first); found && beforeEnd >= first {
		first, end = before, max(end, beforeEnd)
	}
	for {
		inner, innerEnd, found := to.last(end)
		if !found || inner <= first {
			break
		}
		to.Delete(inner)
		end = max(end, innerEnd)
	}
	to.Set(first, end)
}

// last returns the last range that starts at or before a key.
func (r ranges) last(key string) (first, end string, found bool) {
	r.Descend(key, func(k, v string) bool {
		first, end, found = k, v, true
		return false
	})
	return first, end, found
}

// hide returns the range of table keys that holds one, if there is such a range.
func (c *cuts) hide(key []byte) (first, end string, hidden bool) {
	if c == nil || c.keys.Len() == 0 {
		return "", "", false
	}
	first, end, hidden = c.keys.last(asString(key))
	return first, end, hidden && string(key) < end
}

// life names a list from its start, or from a drop, within one overlay.
type life struct{ list, start int32 }

func (l life) positionKey(position uint64) string {
	var key [16]byte
	binary.BigEndian.PutUint64(key[:], uint64(l.list)<<32|uint64(l.start))
	binary.BigEndian.PutUint64(key[8:], position)
	return string(key[:])
}

func positionOf(key string) uint64 { return binary.BigEndian.Uint64([]byte(key[8:])) }

// removed visits the parts of low through high that are removed from a list, in a direction.
func (c *cuts) removed(l life, low, high uint64, backward bool, visit func(low, high uint64) bool) {
	if c == nil || c.positions.Len() == 0 {
		return
	}
	lowKey, highKey := l.positionKey(low), l.positionKey(high)
	within := func(first, end string) bool {
		return first <= highKey && end > lowKey && visit(max(low, positionOf(first)), min(high, positionOf(end)-1))
	}
	if backward {
		c.positions.Descend(highKey, within)
	} else if first, end, found := c.positions.last(lowKey); found && end > lowKey {
		c.positions.Ascend(first, within)
	} else {
		c.positions.Ascend(lowKey, within)
	}
}

// kept visits the other parts, and reports whether visit never returned false.
func (c *cuts) kept(l life, low, high uint64, backward bool, visit func(low, high uint64) bool) bool {
	more := true
	c.removed(l, low, high, backward, func(from, through uint64) bool {
		if backward {
			more, high = through == high || visit(through+1, high), from-1
		} else {
			more, low = from == low || visit(low, from-1), through+1
		}
		return more
	})
	return more && (low > high || visit(low, high))
}
