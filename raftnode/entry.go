package raftnode

import (
	"fmt"

	"github.com/keyload/keyload/raftnode/peer"
)

// An entry is its format, the leader's time and a batch of items. The log adds the checksum.
const entryFormat = 1

// item is a command for the machine, or else a note from one node to all.
type item struct {
	data []byte
	note bool
}

func appendItems(to []byte, items []item) []byte {
	for _, it := range items {
		to = append(peer.AppendNumbers(to, uint64(len(it.data))<<1|peer.Flag(it.note)), it.data...)
	}
	return to
}

func encodedSize(items []item) (size int) {
	for _, it := range items {
		size += len(it.data) + 4
	}
	return size
}

func decodeItems(f *peer.Fields, items []item) ([]item, error) {
	for f.More() {
		head := f.Number()
		items = append(items, item{data: f.Bytes(head >> 1), note: head&1 != 0})
	}
	return items, f.End()
}

func encodeEntry(stamp int64, items []item) []byte {
	return appendItems(peer.AppendNumbers(make([]byte, 0, 16+encodedSize(items)), entryFormat, uint64(stamp)), items)
}

func decodeEntry(data []byte, reuse []item) (stamp int64, items []item, err error) {
	f := peer.Decode(data)
	if format := f.Number(); format != entryFormat {
		return 0, nil, fmt.Errorf("it has format %d, and this keyload knows only format %d", format, entryFormat)
	}
	stamp = int64(f.Number())
	items, err = decodeItems(&f, reuse[:0])
	return stamp, items, err
}
