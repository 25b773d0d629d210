package raftnode

import (
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/keyload/keyload/internal/varint"
)

// An entry is its format, the leader's time and a batch of items in an S2 block. The commands of
// one batch are much alike, so that spares the network and the disks most of their bytes. The log
// adds the checksum.
const entryFormat = 1

// item is a command for the machine, or else a note from one node to all.
type item struct {
	data []byte
	note bool
}

func appendItems(to []byte, items []item) []byte {
	for _, it := range items {
		to = append(varint.Append(to, uint64(len(it.data))<<1|varint.Bool(it.note)), it.data...)
	}
	return to
}

func encodedSize(items []item) (size int) {
	for _, it := range items {
		size += len(it.data) + 4
	}
	return size
}

func decodeItems(f *varint.Reader, items []item) ([]item, error) {
	for f.More() {
		head := f.Number()
		items = append(items, item{data: f.Take(head >> 1), note: head&1 != 0})
	}
	return items, f.End()
}

// entryCodec has the buffers for one entry at a time.
type entryCodec struct {
	plain, packed []byte
	items         []item
}

func (c *entryCodec) encode(stamp int64, items []item) []byte {
	c.plain = appendItems(c.plain[:0], items)
	c.packed = s2.Encode(c.packed[:cap(c.packed)], c.plain)
	return append(varint.Append(make([]byte, 0, 16+len(c.packed)), entryFormat, uint64(stamp)), c.packed...)
}

// decode returns items that are valid until its next call.
func (c *entryCodec) decode(data []byte) (stamp int64, items []item, err error) {
	f := varint.NewReader(data)
	if format := f.Number(); format != entryFormat {
		return 0, nil, fmt.Errorf("it has format %d, and this keyload knows only format %d", format, entryFormat)
	}
	stamp, packed := int64(f.Number()), f.Rest()
	if size, err := s2.DecodedLen(packed); err != nil || size > maxLineBytes {
		return 0, nil, varint.ErrMalformed
	}
	if c.plain, err = s2.Decode(c.plain[:cap(c.plain)], packed); err != nil {
		return 0, nil, err
	}
	f = varint.NewReader(c.plain)
	c.items, err = decodeItems(&f, c.items[:0])
	return stamp, c.items, err
}
