// Package tree is a copy-on-write B+tree in segments. Each reference carries the checksum of what
// it leads to, so a miss is as well proven as a hit, and an older copy of a node is damage.
package tree

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"sync/atomic"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

const (
	// MaxKeyBytes lets three entries fit in a node, whose offsets have 16 bits.
	MaxKeyBytes = 17 << 10
	// InlineBytes bounds the values in leaves. A longer one is a blob, so that its neighbours do not pay for it.
	InlineBytes = 1024

	nodeBytes    = 2048
	minNodeBytes = nodeBytes / 4
	refBytes     = 16
	trailerBytes = 3

	cacheBits = 11
	cacheWays = 4
)

// The tags of frames. FreeTag and those above it are left to others.
const (
	nodeTag = iota
	blobTag
	FreeTag
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// Ref leads to a node or a blob. The zero Ref is the root of an empty tree.
type Ref struct {
	segment.Extent
	Sum uint32
}

// Append appends the reference as ParseRef reads it.
func (r Ref) Append(dst []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(le.AppendUint32(dst, r.Segment), r.Offset), r.Length), r.Sum)
}

// ParseRef gives the zero Ref for bytes of another length.
func ParseRef(b []byte) Ref {
	if len(b) != refBytes {
		return Ref{}
	}
	return Ref{segment.Extent{Segment: le.Uint32(b), Offset: le.Uint32(b[4:]), Length: le.Uint32(b[8:])}, le.Uint32(b[12:])}
}

// entry is two bytes that hold twice the key's length plus a flag, the key, and the value. In a
// branch, the key is the child's first and the value its Ref. A blob has the same form.
type entry []byte

func appendEntry(dst, key, value []byte, blobs bool) []byte {
	head := uint16(len(key)) << 1
	if blobs {
		head |= 1
	}
	return append(append(le.AppendUint16(dst, head), key...), value...)
}

func (e entry) keyEnd() int { return 2 + int(le.Uint16(e)>>1) }

func (e entry) whole() bool { return len(e) >= 2 && e.keyEnd() <= len(e) }

func (e entry) key() []byte { return e[2:e.keyEnd():e.keyEnd()] }

func (e entry) value() []byte { return e[e.keyEnd():len(e):len(e)] }

func (e entry) ref() Ref { return ParseRef(e.value()) }

// blobs says of a leaf's entry that its value is the Ref of a blob, and of a branch's that there is one below.
func (e entry) blobs() bool { return e[0]&1 == 1 }

// node is entries, where each starts and the last ends, their count, and the node's height above the leaves.
type node struct {
	ref             Ref
	entries, bounds []byte
	level           int
}

func (n *node) count() int { return len(n.bounds)/2 - 1 }

func (n *node) start(i int) int { return int(le.Uint16(n.bounds[2*i:])) }

func (n *node) entry(i int) entry { return n.entries[n.start(i):n.start(i+1)] }

func (n *node) key(i int) []byte { return entry(n.entries[n.start(i):]).key() }

// search returns the first entry from low on whose key is not below key, and whether it is that key.
func (n *node) search(low int, key []byte) (int, bool) {
	for high := n.count(); low < high; {
		switch middle := (low + high) / 2; bytes.Compare(n.key(middle), key) {
		case 0:
			return middle, true
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

// childOf returns the entry of a branch below which a key belongs.
func (n *node) childOf(key []byte) int {
	i, found := n.search(0, key)
	if found {
		return i
	}
	return max(i-1, 0)
}

func (n *node) parse(ref Ref, data []byte) error {
	end := len(data) - trailerBytes
	if end < 0 || le.Uint16(data[end:]) == 0 || end < 2*int(le.Uint16(data[end:]))+2 {
		return segment.Corrupt("malformed node")
	}
	start := end - 2*int(le.Uint16(data[end:])) - 2
	*n = node{ref: ref, entries: data[:start], bounds: data[start:end], level: int(data[end+2])}
	for i := range n.count() {
		if n.start(i) > n.start(i+1) || n.start(i+1) > start || !n.entry(i).whole() {
			return segment.Corrupt("malformed node")
		}
	}
	return nil
}

// cache keeps nodes that were read. Each has a few places where it may be, so a hit takes no lock.
type cache [1 << cacheBits][cacheWays]struct {
	sum  atomic.Uint32 // Spares a look at other nodes.
	node atomic.Pointer[node]
}

func (c *cache) get(ref Ref) *node {
	places := &c[ref.Sum>>(32-cacheBits)]
	for i := range places {
		if places[i].sum.Load() != ref.Sum {
			continue
		}
		if n := places[i].node.Load(); n != nil && n.ref == ref {
			return n
		}
	}
	return nil
}

func (c *cache) put(n *node) {
	place := &c[n.ref.Sum>>(32-cacheBits)][rand.N(cacheWays)]
	place.node.Store(n)
	place.sum.Store(n.ref.Sum)
}

// Tree is one version of a tree. Any number of goroutines may read it.
type Tree struct {
	segments *segment.Set
	root     Ref
	cache    *cache
}

// Open returns the tree at a root.
func Open(segments *segment.Set, root Ref) Tree { return Tree{segments, root, new(cache)} }

// Root is what Open needs to find the tree again.
func (t *Tree) Root() Ref { return t.root }

// In returns the same tree, to be read from a later generation.
func (t *Tree) In(segments *segment.Set) Tree { return Tree{segments, t.root, t.cache} }

// Evict frees the memory of the nodes that were read from a segment.
func (t *Tree) Evict(segment uint32) {
	for i := range t.cache {
		for j := range t.cache[i] {
			place := &t.cache[i][j].node
			if n := place.Load(); n != nil && n.ref.Segment == segment {
				place.CompareAndSwap(n, nil)
			}
		}
	}
}

// read returns what a reference leads to, in the memory of spare if that will do. It returns nil if
// it may not wait for the disk, and would have to.
func (t *Tree) read(ref Ref, spare []byte, wait bool) ([]byte, error) {
	if cap(spare) < int(ref.Length) {
		spare = make([]byte, ref.Length)
	}
	data := spare[:ref.Length]
	if done, err := t.segments.TryRead(data, ref.Extent, wait); !done {
		return nil, err
	}
	// INVARIANT(blocks-are-checksummed): No node or blob is used before it has matched the checksum in its reference.
	if crc32.Checksum(data, castagnoli) != ref.Sum {
		return nil, segment.Corrupt("%d bytes at %d of segment %d fail their checksum", ref.Length, ref.Offset, ref.Segment)
	}
	return data, nil
}

func (t *Tree) node(ref Ref, wait bool) (*node, error) {
	if n := t.cache.get(ref); n != nil {
		return n, nil
	}
	data, err := t.read(ref, nil, wait)
	if data == nil {
		return nil, err
	}
	n := new(node)
	if err := n.parse(ref, data); err != nil {
		return nil, err
	}
	if len(data) <= 2*nodeBytes {
		t.cache.put(n)
	}
	return n, nil
}

// valueOf returns the value of a leaf's entry. A blob is read into *spare, which grows as needed, unless spare is nil.
func (t *Tree) valueOf(e entry, spare *[]byte) ([]byte, error) {
	if !e.blobs() {
		return e.value(), nil
	}
	if spare == nil {
		spare = new([]byte)
	}
	blob, err := t.read(e.ref(), *spare, true)
	if err != nil {
		return nil, err
	}
	if *spare = blob; !entry(blob).whole() {
		return nil, segment.Corrupt("malformed blob")
	}
	return entry(blob).value(), nil
}
