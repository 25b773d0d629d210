package store

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/keyload/keyload/internal/varint"
)

// The tree holds tables and lists as sorted entries, packed into blocks. The blocks' ranges
// tile the key space, and each block states its own, so a miss is as well proven as a hit.
const (
	blockBytes    = 1850 // Of entries. With their bounds, two blocks fill a page.
	minBlockBytes = blockBytes / 4
	inlineBytes   = 1024 // A longer value is a blob, so that its neighbours do not pay for it.
)

var treeEnd = []byte{spaceTreeEnd}

// block holds the entries with low < key <= high. Its bbolt key is high.
type block struct{ low, high, entries []byte }

func (b block) covers(key []byte) bool {
	return bytes.Compare(b.low, key) < 0 && bytes.Compare(key, b.high) <= 0
}

func (b block) last() bool { return bytes.Equal(b.high, treeEnd) }

// entry is a key with its value, or with the bbolt key of a blob.
type entry struct {
	key, value []byte
	blob       bool
}

func (e entry) append(dst []byte) []byte {
	size := uint64(len(e.value)) << 1
	if e.blob {
		size |= 1
	}
	return append(binary.AppendUvarint(varint.AppendBytes(dst, e.key), size), e.value...)
}

// cutEntry splits the first entry off a block's entries.
func cutEntry(entries []byte) (entry, []byte, error) {
	d := varint.NewReader(entries)
	key, size := d.Bytes(), d.Number()
	e := entry{key: key, value: d.Take(size >> 1), blob: size&1 == 1}
	if d.Failed() || len(key) == 0 {
		return entry{}, nil, corrupt("malformed block")
	}
	return e, d.Rest(), nil
}

// skipBelow drops the entries that sort before key.
func skipBelow(entries, key []byte) ([]byte, error) {
	for len(entries) > 0 {
		e, rest, err := cutEntry(entries)
		if err != nil || bytes.Compare(e.key, key) >= 0 {
			return entries, err
		}
		entries = rest
	}
	return nil, nil
}

func (c *cursor) blockOf(key []byte) (block, error) {
	if c.block.covers(key) {
		return c.block, nil
	}
	var b block
	err := guarded(func() error {
		high, value := c.seek(key)
		payload, err := unseal(high, value)
		d := varint.NewReader(payload)
		b.low, b.high = d.Bytes(), high
		b.entries = d.Rest()
		// INVARIANT(misses-are-proven): Only the block whose range holds a key may say that it is absent.
		if err == nil && (d.Failed() || !b.covers(key) || bytes.Compare(high, treeEnd) > 0) {
			return corrupt("a block is missing")
		}
		return err
	})
	if err == nil {
		c.block = b
	}
	return b, err
}

func (c *cursor) blockAfter(b block) (block, error) {
	c.probe = append(append(c.probe[:0], b.high...), 0)
	return c.blockOf(c.probe)
}

// lookup returns the value of a key of the tree, or nil.
func (c *cursor) lookup(key []byte) ([]byte, error) {
	b, err := c.blockOf(key)
	if err != nil {
		return nil, err
	}
	entries, err := skipBelow(b.entries, key)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	e, _, err := cutEntry(entries)
	if err != nil || !bytes.Equal(e.key, key) {
		return nil, err
	}
	return c.valueOf(e)
}

func (c *cursor) valueOf(e entry) ([]byte, error) {
	if e.blob {
		return c.sealed(e.value)
	}
	return e.value, nil
}

// treeIterator walks one key space of the tree.
type treeIterator struct {
	cursor *cursor
	space  byte
	to     []byte
	block  block // Its entries are those after the current one.
	at     entry
}

func (it *treeIterator) seek(from []byte) (err error) {
	key := it.cursor.key(it.space, from)
	if it.block, err = it.cursor.blockOf(key); err != nil {
		return err
	}
	if it.block.entries, err = skipBelow(it.block.entries, key); err != nil {
		return err
	}
	return it.next()
}

func (it *treeIterator) next() (err error) {
	it.at = entry{}
	for len(it.block.entries) == 0 {
		if it.beyond(it.block.high) {
			return nil
		}
		if it.block, err = it.cursor.blockAfter(it.block); err != nil {
			return err
		}
	}
	it.at, it.block.entries, err = cutEntry(it.block.entries)
	return err
}

func (it *treeIterator) beyond(key []byte) bool {
	return key[0] != it.space || !below(key[1:], it.to)
}

func (it *treeIterator) key() []byte {
	if it.at.key == nil || it.beyond(it.at.key) {
		return nil
	}
	return it.at.key[1:]
}

func (it *treeIterator) value() ([]byte, error) { return it.cursor.valueOf(it.at) }

// change sets a key of the tree, or deletes it if the value is nil.
type change struct{ key, value []byte }

// writeTree rewrites the blocks that sorted changes fall into.
func (u *update) writeTree(changes []change) error {
	var merged []byte
	for len(changes) > 0 {
		b, err := u.old.blockOf(changes[0].key)
		if err != nil {
			return err
		}
		low := b.low
		if merged, changes, err = u.merge(merged[:0], b, changes); err != nil {
			return err
		}
		if bytes.Equal(merged, b.entries) {
			continue
		}
		// A block that has become small joins the next, so deleted keys leave nothing to step over.
		for len(merged) < minBlockBytes && !b.last() {
			if err := u.remove(b.high); err != nil {
				return err
			}
			if b, err = u.old.blockAfter(b); err != nil {
				return err
			}
			if merged, changes, err = u.merge(merged, b, changes); err != nil {
				return err
			}
		}
		if err := u.remove(b.high); err != nil {
			return err
		}
		if err := u.putBlocks(low, b.high, merged); err != nil {
			return err
		}
	}
	return nil
}

// merge appends a block's entries, as changed, to dst. It returns the changes that lie beyond.
func (u *update) merge(dst []byte, b block, changes []change) ([]byte, []change, error) {
	entries := b.entries
	for ; len(changes) > 0 && bytes.Compare(changes[0].key, b.high) <= 0; changes = changes[1:] {
		c := changes[0]
		rest, err := skipBelow(entries, c.key)
		if err != nil {
			return nil, nil, err
		}
		dst = append(dst, entries[:len(entries)-len(rest)]...)
		if entries, err = u.dropEntry(rest, c.key); err != nil {
			return nil, nil, err
		}
		if c.value == nil {
			continue
		}
		e := entry{key: c.key, value: c.value, blob: len(c.value) > inlineBytes}
		if e.blob {
			e.value = numberedKey(nil, spaceBlob, u.nextSerial())
			if err := u.put(e.value, slices.Clip(c.value)); err != nil {
				return nil, nil, err
			}
		}
		dst = e.append(dst)
	}
	return append(dst, entries...), changes, nil
}

// dropEntry drops the first entry, and its blob, if it has the key.
func (u *update) dropEntry(entries, key []byte) ([]byte, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	e, rest, err := cutEntry(entries)
	if err != nil || !bytes.Equal(e.key, key) {
		return entries, err
	}
	if e.blob {
		err = u.remove(e.value)
	}
	return rest, err
}

// putBlocks spreads entries evenly over as few blocks as can hold them.
func (u *update) putBlocks(low, high, entries []byte) error {
	for len(entries) > blockBytes {
		share := len(entries) / (len(entries)/blockBytes + 1)
		var last entry
		rest := entries
		for len(entries)-len(rest) < share {
			var err error
			if last, rest, err = cutEntry(rest); err != nil {
				return err
			}
		}
		if len(rest) == 0 {
			break
		}
		if err := u.putBlock(low, last.key, entries[:len(entries)-len(rest)]); err != nil {
			return err
		}
		low, entries = last.key, rest
	}
	return u.putBlock(low, high, entries)
}

func (u *update) putBlock(low, high, entries []byte) error {
	payload := make([]byte, 0, binary.MaxVarintLen16+len(low)+len(entries)+checksumBytes)
	return u.put(high, append(varint.AppendBytes(payload, low), entries...))
}
