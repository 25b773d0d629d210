package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

// counted is an iterator that counts its moves.
type counted struct {
	iterator
	moves int
}

func (c *counted) seek(from []byte) error { c.moves++; return c.iterator.seek(from) }
func (c *counted) next() error            { c.moves++; return c.iterator.next() }

func TestDeletedKeysDoNotSlowAScan(t *testing.T) {
	s, err := Open(filepath.Join(t.TempDir(), "store"), Options{IdleCheckpoint: time.Hour})
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	defer func() { check(s.Close()) }()
	const jobs = 5000
	tx, err := s.Begin()
	check(err)
	for n := range jobs {
		tx.Put(fmt.Appendf(nil, "%06d", n), nil)
	}
	tx.Keep()
	tx.Publish(AppliedState{})
	check(s.Checkpoint())

	tx, err = s.Begin()
	check(err)
	defer tx.Abort()
	for n := range jobs {
		stored := &counted{iterator: &treeIterator{keyRange: new(keyRange), reader: &tx.reader, cursor: tx.disk.tree.Cursor(), space: spaceTable}}
		it := layerIterator{keyRange: new(keyRange), layer: &tx.stack[0], keys: newOrder(tables{}).keys, lower: stored}
		check(it.seek(nil))
		if want := fmt.Sprintf("%06d", n); string(it.key()) != want || stored.moves > 10 {
			t.Fatalf("found %q in %d moves, want %q", it.key(), stored.moves, want)
		}
		tx.Delete(it.key())
	}
	tx.Keep()
	tx.Publish(AppliedState{})
	check(s.Checkpoint())
	if s.liveBytes != 0 {
		t.Fatalf("%d bytes are left to step over", s.liveBytes)
	}
}

func TestFilterRarelyErrs(t *testing.T) {
	const ids = 100_000
	r, random, hits := run{filter: make([]block, ids/idsPerBlock), blocks: ids / idsPerBlock}, rand.New(rand.NewPCG(1, 2)), 0
	for range ids {
		hash := random.Uint64()
		r.filter[r.place(hash)].add(patternOf(hash))
	}
	for range ids {
		if hash := random.Uint64(); r.filter[r.place(hash)].mayHold(patternOf(hash)) {
			hits++
		}
	}
	if hits > ids/600 {
		t.Fatalf("%d false hits in %d probes", hits, ids)
	}
}

func TestRunsStayFew(t *testing.T) {
	var runs []run
	written, most := uint64(0), 0
	for checkpoint := range 4000 {
		merged := run{count: 400}
		from := dueForMerge(runs, merged.count, checkpoint%8 == 0)
		for _, r := range runs[from:] {
			merged.count += r.count
		}
		runs = append(runs[:from], merged)
		written, most = written+merged.count, max(most, len(runs))
	}
	if times := written / (4000 * 400); most > 20 || times > 8 {
		t.Fatalf("up to %d runs, each ID written %d times", most, times)
	}
}

func FuzzManifest(f *testing.F) {
	c := emptyCheckpoint(nil)
	c.applied, c.records, c.erasures = AppliedState{Index: 7, Config: []byte("voters")}, 9, []Erasure{{Index: 3}}
	c.runs[3] = []run{{serial: 1, count: 700, blocks: 44}}
	f.Add(c.encode()[:len(c.encode())-checksumBytes])
	f.Fuzz(func(t *testing.T, b []byte) {
		c, err := decodeManifest(nil, binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli)))
		if err != nil {
			if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrFormat) {
				t.Fatal(err)
			}
			return
		}
		if again, err := decodeManifest(nil, c.encode()); err != nil || !bytes.Equal(again.encode(), c.encode()) {
			t.Fatalf("the manifest does not survive encoding: %v", err)
		}
	})
}

func FuzzChunk(f *testing.F) {
	f.Add((&chunk{3: 9, 4: 5, 127: 1 << 50}).append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var c, again chunk
		if c.decode(b) == nil && (again.decode(c.append(nil)) != nil || again != c) {
			t.Fatal("the chunk does not survive encoding")
		}
	})
}

func FuzzJournalPage(f *testing.F) {
	f.Add((&page{1: {segment.Extent{Segment: 1, Length: 9}, true}, 63: {segment.Extent{Segment: 2, Offset: 7, Length: 4}, false}}).append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var p page
		forward := pageReader{value: b}
		for slot := range p {
			var err error
			if p[slot], err = forward.at(uint64(slot)); err != nil {
				return
			}
		}
		backward := pageReader{value: p.append(nil)}
		for slot, want := range slices.Backward(p[:]) {
			if got, err := backward.at(uint64(slot)); got != want || err != nil {
				t.Fatalf("slot %d: got %v, %v, want %v", slot, got, err, want)
			}
		}
	})
}

func FuzzRunPart(f *testing.F) {
	f.Add(appendPart(nil, []id{{5, 1}, {1 << 50, 1 << 40}}))
	f.Fuzz(func(t *testing.T, b []byte) {
		for i := range part(b).len() {
			if x := part(b).at(0, i); x.record != 0 && part(appendPart(nil, []id{x})).at(0, 0) != x {
				t.Fatalf("%v does not survive encoding", x)
			}
		}
	})
}
