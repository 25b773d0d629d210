package replica

import (
	"fmt"
	"slices"

	"github.com/hashicorp/raft"
	"github.com/klauspost/compress/s2"

	"github.com/keyload/keyload/internal/varint"
)

// MaxEntryBytes bounds the items of an entry.
const MaxEntryBytes = 64 << 20

// Header begins an entry.
type Header struct {
	// Version is the cluster's version, as the leader knew it or raises it.
	Version uint32
	// Time is the leader's, in nanoseconds.
	Time int64
}

// TimeOf returns the leader's stamp on an entry, or 0 if it has none.
func TimeOf(entry *raft.Log) int64 {
	if entry.Type != raft.LogCommand {
		return 0
	}
	r := varint.NewReader(entry.Data)
	r.Number()
	return int64(r.Number())
}

// Item is a command for the machine, or else a note from one node to all.
type Item struct {
	Data []byte
	Note bool
}

// AppendItems appends the encoding of items.
func AppendItems(to []byte, items []Item) []byte {
	size := 0
	for _, it := range items {
		size += len(it.Data) + 4
	}
	to = slices.Grow(to, size)
	for _, it := range items {
		to = append(varint.Append(to, uint64(len(it.Data))<<1|varint.Bool(it.Note)), it.Data...)
	}
	return to
}

// DecodeItems appends what AppendItems wrote to items, which then share its bytes.
func DecodeItems(encoded []byte, items []Item) ([]Item, error) {
	r := varint.NewReader(encoded)
	for r.More() {
		head := r.Number()
		items = append(items, Item{Data: r.Take(head >> 1), Note: head&1 != 0})
	}
	return items, r.End()
}

// Codec has the buffers for one entry at a time. An entry is a header and its items in an S2 block.
// The commands of one batch are much alike, so that spares the network and the disks most of their
// bytes. The log adds the checksum.
type Codec struct {
	plain, packed []byte
	items         []Item
}

// Encode returns an entry that the caller owns.
func (c *Codec) Encode(h Header, items []Item) []byte {
	c.plain = AppendItems(c.plain[:0], items)
	c.packed = s2.Encode(c.packed[:cap(c.packed)], c.plain)
	return append(varint.Append(make([]byte, 0, 16+len(c.packed)), uint64(h.Version), uint64(h.Time)), c.packed...)
}

// decode returns items that are valid until its next call.
func (c *Codec) decode(data []byte, maxVersion uint32) (h Header, items []Item, err error) {
	r := varint.NewReader(data)
	version := r.Number()
	// INVARIANT(later-entry-stops): A node never applies an entry of a version that it cannot run.
	if version == 0 || version > uint64(maxVersion) {
		return h, nil, fmt.Errorf("it has version %d, and this keyload supports up to version %d", version, maxVersion)
	}
	h, packed := Header{uint32(version), int64(r.Number())}, r.Rest()
	if size, err := s2.DecodedLen(packed); err != nil || size > MaxEntryBytes {
		return h, nil, varint.ErrMalformed
	}
	if c.plain, err = s2.Decode(c.plain[:cap(c.plain)], packed); err != nil {
		return h, nil, err
	}
	c.items, err = DecodeItems(c.plain, c.items[:0])
	return h, c.items, err
}
