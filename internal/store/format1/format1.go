// Package format1 reads the store of the first release, a bbolt file, so that it can be migrated.
// docs/storage.md describes the file.
package format1

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/store/batch"
	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/varint"
)

// The first byte of a bbolt key, or of a key in a block, says what the value holds.
const (
	spaceRoot = iota
	spaceTable
	spaceTail
	spaceChunk
	spaceTreeEnd
	_
	spaceRun
	spaceJournal

	checksumBytes = 4
	chunkLength   = 128
	shards        = 256
	idBytes       = 12
	partLength    = 678
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func corrupt(format string, args ...any) error { return segment.Corrupt(format, args...) }

// Source reads the file at path, and does not change it. Its batches are those that the first release
// would export. Before each, it tells progress about which share of the file it has read.
func Source(path string, progress func(share float64)) store.Source {
	return func(load func(batch []byte) error) (store.AppliedState, error) {
		f, err := os.Open(path)
		if err != nil {
			return store.AppliedState{}, err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return store.AppliedState{}, err
		}
		applied, err := export(f, info.Size(), load, progress)
		if err != nil {
			err = fmt.Errorf("read %s: %w", path, err)
		}
		return applied, err
	}
}

type run struct{ serial, count uint64 }

type reader struct {
	*bucket
	w       *batch.Writer
	records uint64
	runs    [shards][]run
}

func export(file io.ReaderAt, size int64, load func([]byte) error, progress func(float64)) (applied store.AppliedState, err error) {
	var r reader
	if r.bucket, err = openBucket(file, size); err != nil {
		return applied, err
	}
	r.w = batch.NewWriter(func(batch []byte) error {
		progress(min(1, float64(r.bytesPassed)/float64(size)))
		return load(batch)
	})
	applied, err = r.readRoot()
	for _, part := range []func() error{r.exportTable, r.exportJournal, r.exportLists, r.exportIDs, r.w.Close} {
		if err == nil {
			err = part()
		}
	}
	return applied, err
}

// unseal checks a value, whose checksum covers its key too.
func unseal(key, value []byte) ([]byte, error) {
	end := len(value) - checksumBytes
	// INVARIANT(migration-checks-blocks): Damage in the old file never gets fresh checksums in the new store.
	if end < 0 || binary.LittleEndian.Uint32(value[end:]) != crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value[:end]) {
		return nil, corrupt("a block is missing, or fails its checksum")
	}
	return value[:end], nil
}

func (r *reader) sealed(key []byte) ([]byte, error) {
	_, value, err := r.seek(key)
	if err != nil {
		return nil, err
	}
	return unseal(key, value)
}

func (r *reader) readRoot() (store.AppliedState, error) {
	root, err := r.sealed([]byte{spaceRoot})
	if err != nil {
		return store.AppliedState{}, err
	}
	d := varint.NewReader(root)
	if format := d.Number(); format != 1 {
		return store.AppliedState{}, fmt.Errorf("%w: the file has version %d, which was never released", store.ErrFormat, format)
	}
	applied, err := store.ParseAppliedState(d.Bytes())
	r.records, _ = d.Number(), d.Number()
	for shard := range r.runs {
		for n := d.Number(); n > 0 && !d.Failed(); n-- {
			r.runs[shard] = append(r.runs[shard], run{d.Number(), d.Number()})
		}
	}
	if err != nil || d.End() != nil {
		return applied, corrupt("malformed root")
	}
	return applied, nil
}

// entries visits the keys with from <= key < to in the blocks, each of which must start where the last ended.
func (r *reader) entries(from, to []byte, visit func(key, value []byte) error) error {
	reached, done := from, false
	err := r.walk(from, func(high, sealed []byte) error {
		block, err := unseal(high, sealed)
		d := varint.NewReader(block)
		// INVARIANT(migration-misses-no-block): The ranges of the blocks that are read leave no gap.
		if low := d.Bytes(); err == nil && (bytes.Compare(low, reached) >= 0 || bytes.Compare(high, reached) < 0 || len(high) == 0 || high[0] > spaceTreeEnd) {
			err = corrupt("a block is missing")
		}
		for err == nil && d.More() {
			key, size := d.Bytes(), d.Number()
			value := d.Take(size >> 1)
			if d.Failed() || bytes.Compare(key, from) < 0 || bytes.Compare(key, to) >= 0 {
				continue
			}
			if size&1 == 1 {
				value, err = r.sealed(value)
			}
			if err == nil {
				err = cmp.Or(visit(key, value), r.w.Err())
			}
		}
		if d.Failed() {
			return cmp.Or(err, corrupt("malformed block"))
		}
		if reached = slices.Concat(high, []byte{0}); err == nil && bytes.Compare(reached, to) >= 0 {
			done, err = true, errEnough
		}
		return err
	})
	if err == nil && !done {
		err = corrupt("a block is missing")
	}
	return err
}

func (r *reader) exportTable() error {
	return r.entries([]byte{spaceTable}, []byte{spaceTable + 1}, func(key, value []byte) error {
		r.w.Put(key[1:], value)
		return nil
	})
}

func (r *reader) exportJournal() error {
	var n uint64
	err := r.walk([]byte{spaceJournal}, func(_, block []byte) error {
		d := varint.NewReader(block)
		count := d.Take(2)
		if d.Failed() {
			return corrupt("record %d is missing", n+1)
		}
		starts := d.Take(2 * uint64(binary.LittleEndian.Uint16(count)))
		if len(starts) == 0 {
			return corrupt("record %d is missing", n+1)
		}
		for body := d.Rest(); len(starts) > 0; starts = starts[2:] {
			start, end := int(binary.LittleEndian.Uint16(starts)), len(body)
			if n++; len(starts) > 2 {
				end = int(binary.LittleEndian.Uint16(starts[2:]))
			}
			if start+checksumBytes > end || end > len(body) ||
				binary.LittleEndian.Uint32(body[start:]) != crc32.Update(uint32(n)^uint32(n>>32), castagnoli, body[start+checksumBytes:end]) {
				return corrupt("record %d is missing, or fails its checksum", n)
			}
			r.w.Record(n, body[start+checksumBytes:end], false)
		}
		return r.w.Err()
	})
	if err == nil && n != r.records {
		err = corrupt("the journal has %d of its %d records", n, r.records)
	}
	return err
}

func (r *reader) exportLists() error {
	return r.entries([]byte{spaceTail}, []byte{spaceTail + 1}, func(key, value []byte) error {
		name, position := key[1:], uint64(0)
		add := func(d *varint.Reader, count uint64) {
			for record := uint64(0); count > 0 && !d.Failed(); count-- {
				if record += d.Number(); !d.Failed() {
					position++
					r.w.Link(name, position, record)
				}
			}
		}
		tail := varint.NewReader(value)
		length := tail.Number()
		for chunk := uint64(0); chunk < length/chunkLength && position == chunk*chunkLength; chunk++ {
			key := binary.BigEndian.AppendUint64(append([]byte{spaceChunk}, name...), chunk)
			err := r.entries(key, slices.Concat(key, []byte{0}), func(_, value []byte) error {
				add(new(varint.NewReader(value)), chunkLength)
				return nil
			})
			if err != nil {
				return err
			}
		}
		if add(&tail, length%chunkLength); position != length {
			return corrupt("a list has %d of its %d entries", position, length)
		}
		return nil
	})
}

func (r *reader) exportIDs() error {
	type id struct{ hash, record uint64 }
	var ids []id
	for shard, runs := range &r.runs {
		ids = ids[:0]
		for _, run := range runs {
			for part := uint64(0); part*partLength < run.count; part++ {
				stored, err := r.sealed(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64([]byte{spaceRun}, run.serial), uint32(part+1)))
				if err != nil {
					return err
				}
				for ; len(stored) >= idBytes; stored = stored[idBytes:] {
					ids = append(ids, id{uint64(shard)<<56 | binary.BigEndian.Uint64(stored)>>8, binary.BigEndian.Uint64(stored[4:]) & (1<<40 - 1)})
				}
			}
		}
		slices.SortFunc(ids, func(a, b id) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.record, b.record)) })
		for _, x := range slices.Compact(ids) {
			r.w.Index(x.hash, x.record)
		}
		if err := r.w.Err(); err != nil {
			return err
		}
	}
	return nil
}
