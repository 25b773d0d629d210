package leasequeue

import (
	"encoding/binary"
	"slices"
)

// KeyHeadTable comes before a table's prefix in the keys of its key heads. They lie apart from its other
// keys because they are never scanned, which spares the store from ordering them.
const KeyHeadTable = 'K'

const keyHeadLength = 16

// keyHead is what is stored under a key that has rows: the places of the first few, and how many more
// follow in indexChain. Most chains are short, and so are read and changed without a scan.
type keyHead struct {
	places []Position
	rest   uint64
}

func (t *Table) keyHeadKey(key string) []byte {
	t.key = append(append(append(t.key[:0], KeyHeadTable), t.prefix...), key...)
	return t.key
}

// keyHead is valid until the next is read or changed. The key is not empty.
func (t *Table) keyHead(key string) (keyHead, error) {
	if key == t.lastKey {
		return t.lastKeyHead, nil
	}
	t.lastKey = ""
	f := keyHead{places: t.places[:0]}
	value, err := t.reader.Get(t.keyHeadKey(key))
	switch {
	case err != nil:
		return f, err
	case value == nil:
	case len(value)%positionBytes != 8:
		return f, damaged("a keyHead of length", uint64(len(value)))
	default:
		f.rest = binary.BigEndian.Uint64(value)
		for value = value[8:]; len(value) > 0; value = value[positionBytes:] {
			f.places = append(f.places, decodePosition(value))
		}
	}
	t.lastKey, t.lastKeyHead = key, f
	return f, nil
}

func (t *Table) saveKeyHead(key string, f keyHead) {
	if t.lastKey, t.lastKeyHead = key, f; f.empty() {
		t.writer.Delete(t.keyHeadKey(key))
		return
	}
	t.value = binary.BigEndian.AppendUint64(t.value[:0], f.rest)
	for _, at := range f.places {
		t.value = at.append(t.value)
	}
	t.writer.Put(t.keyHeadKey(key), t.value)
}

func (f keyHead) length() uint64 { return uint64(len(f.places)) + f.rest }
func (f keyHead) empty() bool    { return f.length() == 0 }

func (f keyHead) search(at Position) (int, bool) {
	return slices.BinarySearchFunc(f.places, at, Position.compare)
}

// rechain follows a row into its chain or out of it. Its place there never changes.
func (t *Table) rechain(row *Row, was, is bool) error {
	if was == is {
		return nil
	}
	f, err := t.keyHead(row.Key)
	if err != nil {
		return err
	}
	switch i, found := f.search(row.place()); {
	case found:
		f.places = slices.Delete(f.places, i, i+1)
	case was:
		f.rest, err = f.rest-1, t.flip(indexChain, row.Key, row.place())
	default:
		f.places = slices.Insert(f.places, i, row.place())
		// INVARIANT(key-heads-come-first): Every row in a key head is ahead of all those in the index.
		if last := len(f.places) - 1; last == keyHeadLength || i == last && f.rest > 0 {
			f.places, f.rest, err = f.places[:last], f.rest+1, t.flip(indexChain, row.Key, f.places[last])
		}
	}
	t.saveKeyHead(row.Key, f)
	return err
}

func restOf(key string, from Position) span {
	return span{index: indexChain, key: key, from: from, before: Never}
}

// firstFrom returns the first row of a chain from a place on, or nil.
func (t *Table) firstFrom(key string, from Position) (*Row, error) {
	f, err := t.keyHead(key)
	switch i, _ := f.search(from); {
	case i < len(f.places):
		return t.indexed(f.places[i].ID)
	case f.rest > 0:
		return t.firstRow(restOf(key, from))
	}
	return nil, err
}

// chainFrom yields the rows of a chain from a place on.
func (t *Table) chainFrom(key string, from Position) (*merge, error) {
	rows, err := t.merge(listBatch, restOf(key, from))
	if err != nil {
		return nil, err
	}
	f, err := t.keyHead(key)
	first, _ := f.search(from)
	for _, at := range f.places[first:] {
		rows.push(queued{Position: at})
	}
	return rows, err
}
