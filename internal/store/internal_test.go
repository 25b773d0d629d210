package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"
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
		stored := &counted{iterator: &treeIterator{cursor: &tx.cursor, space: spaceTable}}
		it := layerIterator{layer: &tx.stack[0], lower: stored}
		check(it.seek(nil))
		if want := fmt.Sprintf("%06d", n); string(it.key()) != want || stored.moves > 10 {
			t.Fatalf("found %q in %d moves, want %q", it.key(), stored.moves, want)
		}
		tx.Delete(it.key())
	}
	tx.Keep()
	tx.Publish(AppliedState{})
	check(s.Checkpoint())
	first, err := (&cursor{disk: s.disk}).blockOf([]byte{spaceTable})
	if check(err); !first.last() {
		t.Fatal("empty blocks are left to step over")
	}
	if s.disk.file.db.NoSync || s.disk.file.db.NoGrowSync {
		t.Fatal("checkpoints are not synced")
	}
}

func TestFilterRarelyErrs(t *testing.T) {
	const ids = 100_000
	f, random, hits := newFilter(ids), rand.New(rand.NewPCG(1, 2)), 0
	for range ids {
		f.add(random.Uint64())
	}
	for range ids {
		if hash := random.Uint64(); f.mayHold(hash, patternOf(hash)) {
			hits++
		}
	}
	if hits > ids/400 {
		t.Fatalf("%d false hits in %d probes", hits, ids)
	}
}

func TestRunsStayFew(t *testing.T) {
	var runs []*run
	written, most := uint64(0), 0
	for checkpoint := range 4000 {
		merged := &run{count: 400}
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

func FuzzRoot(f *testing.F) {
	r := root{applied: AppliedState{Index: 7, Config: []byte("voters")}, records: 9, serial: 2}
	r.runs[3] = []*run{{serial: 1, count: 700}}
	f.Add(r.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		r, err := decodeRoot(b)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrFormat) {
				t.Fatal(err)
			}
			return
		}
		if again, err := decodeRoot(r.encode()); err != nil || !bytes.Equal(again.encode(), r.encode()) {
			t.Fatalf("the root does not survive encoding: %v", err)
		}
	})
}

func FuzzTreeBlock(f *testing.F) {
	f.Add(entry{key: []byte("\x01b"), value: []byte("blob"), blob: true}.append(entry{key: []byte("\x01a")}.append(nil)), []byte("\x01b"))
	f.Add(entry{key: []byte("\x02b"), value: appendDeltas([]byte{2}, []uint64{5, 9})}.append(nil), []byte("b"))
	f.Fuzz(func(t *testing.T, entries, name []byte) {
		c := cursor{block: block{high: treeEnd, entries: entries}}
		rest, err := skipBelow(entries, c.key(spaceTail, name))
		if err == nil && !bytes.HasSuffix(entries, rest) {
			t.Fatal("skipped to bytes outside the block")
		}
		if e, _, _ := cutEntry(rest); err == nil && !e.blob {
			var length uint64
			var records []uint64
			if length, records, err = c.tail(nil, name); uint64(len(records)) != length%chunkLength {
				t.Fatalf("a list of %d has %d in its tail", length, len(records))
			}
		}
		if err != nil && !errors.Is(err, ErrCorrupt) {
			t.Fatal(err)
		}
	})
}

func FuzzJournalBlock(f *testing.F) {
	f.Add([]byte{0, 0}, []byte{1, 0, 0, 0})
	f.Add([]byte{0, 0, 9, 0}, []byte("short"))
	f.Fuzz(func(t *testing.T, starts, body []byte) {
		if len(starts) < 2 {
			return
		}
		c := cursor{journal: journalBlock{first: 1, last: uint64(len(starts) / 2), starts: starts, body: body}}
		if record, err := c.record(1); err != nil && !errors.Is(err, ErrCorrupt) || err == nil && !bytes.Contains(body, record) {
			t.Fatalf("got %q, %v", record, err)
		}
	})
}
