package store_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/keyload/keyload/internal/store"
)

const pageBytes = 4096

var flips = flag.Int("flips", 600, "how many bits TestFlippedBitsAreNoticed flips")

// history is a closed store file, and what it held at each index.
type history struct {
	path   string
	bytes  []byte
	states []model
}

// churn changes something of every kind, and leaves older versions in free pages.
func churn(round int) func(both) {
	return func(b both) {
		for i := round % 2; i < 160; i += 2 {
			b.put(fmt.Sprintf("k%03d", i), fmt.Sprintf("value %d of round %d %60s", i, round, ""))
		}
		b.delete(fmt.Sprintf("k%03d", 20*round))
		b.put("large", strings.Repeat(fmt.Sprint(round), 1500))
		for i := range 40 {
			n := b.append(fmt.Sprintf("record %d of round %d %*s", i, round, 400*(i%3), ""))
			b.extend("long", n)
			b.extend(fmt.Sprint("short", i%5), n)
			b.index(n*0x9E3779B97F4A7C15>>6, n)
		}
		b.rewrite(uint64(round+1), "stub")
	}
}

func newHistory(t *testing.T) history {
	h := history{path: newPath(t), states: []model{newModel()}}
	s, m := open(t, h.path, store.Options{}), newModel()
	for round := range 5 {
		write(s, &m, churn(round))
		ok(t, s.Checkpoint())
		h.states = append(h.states, m.clone())
	}
	ok(t, s.Close())
	h.bytes = must(os.ReadFile(h.path))
	return h
}

// try opens a damaged copy, reads everything, writes a checkpoint and reads again. It returns
// whether the damage was noticed, and any wrong answer or other error.
func (h history) try(damaged []byte) (noticed bool, wrong error) {
	f := must(os.OpenFile(h.path, os.O_WRONLY, 0))
	must(f.Write(damaged))
	if err := errors.Join(f.Truncate(int64(len(damaged))), f.Close()); err != nil {
		return false, err
	}
	judge := func(err error) bool {
		if errors.Is(err, store.ErrCorrupt) {
			noticed = true
		} else if wrong == nil {
			wrong = err
		}
		return err == nil
	}
	s, err := store.Open(h.path, store.Options{})
	if !judge(err) {
		return noticed, wrong
	}
	m := h.states[s.Durable().Index].clone()
	readAll := func() {
		v := must(s.View())
		defer v.Close()
		for _, check := range m.checks(v) {
			judge(check())
		}
	}
	readAll()
	write(s, &m, churn(5))
	judge(s.Checkpoint())
	readAll()
	judge(s.Close())
	return noticed, wrong
}

func TestFlippedBitsAreNoticed(t *testing.T) {
	h, random, noticed := newHistory(t), rand.New(rand.NewPCG(1, 2)), 0
	for i := range *flips {
		// Most flips go to the front of a page, where its structure is.
		at := random.IntN(len(h.bytes)/pageBytes)*pageBytes + random.IntN([]int{64, 256, pageBytes}[i%3])
		damaged, bit := slices.Clone(h.bytes), random.IntN(8)
		damaged[at] ^= 1 << bit
		seen, wrong := h.try(damaged)
		if wrong != nil {
			t.Errorf("page %d byte %d bit %d: %v", at/pageBytes, at%pageBytes, bit, wrong)
		}
		if seen {
			noticed++
		}
	}
	if noticed < *flips/10 {
		t.Errorf("only %d flips were noticed, so most missed the data", noticed)
	}
}

func TestTruncatedFileIsNoticed(t *testing.T) {
	h := newHistory(t)
	for _, size := range []int{0, 1, 19, 100, pageBytes, 2*pageBytes - 1, 2 * pageBytes, len(h.bytes) / 2, len(h.bytes) - pageBytes - 1} {
		if noticed, wrong := h.try(h.bytes[:size]); !noticed || wrong != nil {
			t.Errorf("%d bytes: noticed %v, error %v", size, noticed, wrong)
		}
	}
}

func TestTruncationWhileOpenIsAnError(t *testing.T) {
	h := newHistory(t)
	s := open(t, h.path, store.Options{})
	v := view(t, s)
	ok(t, os.Truncate(h.path, 2*pageBytes))
	_, err := v.Get([]byte("k001"))
	wantError(t, err, store.ErrCorrupt)
	_, err = v.Record(1)
	wantError(t, err, store.ErrCorrupt)
	write(s, &h.states[5], churn(5))
	wantError(t, s.Checkpoint(), store.ErrCorrupt)
}

// branches returns the offset of each child pointer in each branch page, free ones included.
func branches(file []byte) (pointers []int) {
	for at := 2 * pageBytes; at < len(file); at += pageBytes {
		if page := file[at:]; binary.NativeEndian.Uint64(page) == uint64(at/pageBytes) && binary.NativeEndian.Uint16(page[8:]) == 1 {
			for i := range int(binary.NativeEndian.Uint16(page[10:])) {
				pointers = append(pointers, at+16+16*i+8)
			}
		}
	}
	return pointers
}

// An older branch points at blocks whose checksums still match.
func TestPointersToStalePagesAreRefused(t *testing.T) {
	h := newHistory(t)
	pointers := branches(h.bytes)
	for i, to := range pointers {
		for _, from := range pointers {
			if from%pageBytes != to%pageBytes || from == to {
				continue
			}
			damaged := slices.Clone(h.bytes)
			copy(damaged[to:to+8], h.bytes[from:])
			if _, wrong := h.try(damaged); wrong != nil {
				t.Fatalf("pointer %d: %v", i, wrong)
			}
		}
	}
}

// bbolt finds a child in its parent by key. If they differ, it keeps the old child beside the new.
func TestDamagedBranchKeysLeaveNoStaleBlock(t *testing.T) {
	h := newHistory(t)
	for _, pointer := range branches(h.bytes) {
		element := pointer - 8
		keyEnd := element + int(binary.NativeEndian.Uint32(h.bytes[element:])+binary.NativeEndian.Uint32(h.bytes[element+4:]))
		for bit := range 8 {
			damaged := slices.Clone(h.bytes)
			damaged[keyEnd-1-bit%2] ^= 1 << bit
			if _, wrong := h.try(damaged); wrong != nil {
				t.Fatalf("byte %d bit %d: %v", keyEnd-1-bit%2, bit, wrong)
			}
		}
	}
}

func TestBranchThatHoldsItselfIsRefused(t *testing.T) {
	h := newHistory(t)
	for _, at := range branches(h.bytes) {
		binary.NativeEndian.PutUint64(h.bytes[at:], uint64(at/pageBytes))
	}
	if noticed, wrong := h.try(h.bytes); !noticed || wrong != nil {
		t.Fatalf("noticed %v, error %v", noticed, wrong)
	}
}

// edit changes a closed store behind its back.
func edit(t *testing.T, path string, change func(*bbolt.Bucket) error) {
	db := must(bbolt.Open(path, 0o600, nil))
	ok(t, db.Update(func(tx *bbolt.Tx) error { return change(tx.Bucket([]byte("keyload"))) }))
	ok(t, db.Close())
}

func TestEveryLostOrAlteredBlockIsNoticed(t *testing.T) {
	h := newHistory(t)
	var keys [][]byte
	edit(t, h.path, func(b *bbolt.Bucket) error {
		return b.ForEach(func(key, _ []byte) error {
			keys = append(keys, slices.Clone(key))
			return nil
		})
	})
	for _, key := range keys {
		for how, change := range map[string]func(*bbolt.Bucket) error{
			"lost": func(b *bbolt.Bucket) error { return b.Delete(key) },
			"altered": func(b *bbolt.Bucket) error {
				value := slices.Clone(b.Get(key))
				value[len(value)-5]++
				return b.Put(key, value)
			},
		} {
			ok(t, os.WriteFile(h.path, h.bytes, 0o600))
			edit(t, h.path, change)
			if noticed, wrong := h.try(must(os.ReadFile(h.path))); !noticed || wrong != nil {
				t.Errorf("block %x %s: noticed %v, error %v", key, how, noticed, wrong)
			}
		}
	}
}

func TestRecordsUnderOtherNumbersAreRefused(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	write(s, &m, func(b both) { b.append("one"); b.append("two"); b.append("three") })
	ok(t, s.Close())
	edit(t, path, func(b *bbolt.Bucket) error {
		key, value := b.Cursor().Last()
		moved := slices.Clone(key)
		moved[8]++
		return errors.Join(b.Put(moved, slices.Clone(value)), b.Delete(key))
	})
	v := view(t, open(t, path, store.Options{}))
	for n := range uint64(5) {
		_, err := v.Record(n)
		wantError(t, err, store.ErrCorrupt)
	}
}

func damageNewerMeta(t *testing.T, path string) {
	file := must(os.ReadFile(path))
	const txid = 64
	at := txid
	if binary.NativeEndian.Uint64(file[pageBytes+txid:]) > binary.NativeEndian.Uint64(file[txid:]) {
		at += pageBytes
	}
	file[at] ^= 1
	ok(t, os.WriteFile(path, file, 0o600))
}

func TestDamagedMetaPageGoesBackOneCheckpoint(t *testing.T) {
	h := newHistory(t)
	damageNewerMeta(t, h.path)
	s := open(t, h.path, store.Options{})
	ok(t, same("durable index", s.Durable().Index, 4, nil))
	h.states[4].check(t, view(t, s))
}

func TestCompactedFileHasNoOlderState(t *testing.T) {
	h := newHistory(t)
	s := open(t, h.path, store.Options{})
	ok(t, errors.Join(s.Compact(), s.Close()))
	damageNewerMeta(t, h.path)
	s = open(t, h.path, store.Options{})
	ok(t, same("durable index", s.Durable().Index, 5, nil))
	h.states[5].check(t, view(t, s))
}

func TestCheckpointRefusesAFileThatWentBack(t *testing.T) {
	h := newHistory(t)
	s := open(t, h.path, store.Options{})
	damageNewerMeta(t, h.path)
	write(s, &h.states[5], func(both) {})
	wantError(t, s.Checkpoint(), store.ErrCorrupt)
}

func TestForeignFilesAreRefusedUntouched(t *testing.T) {
	for name, create := range map[string]func(path string){
		"text":        func(path string) { ok(t, os.WriteFile(path, bytes.Repeat([]byte("hello\n"), 5000), 0o600)) },
		"short text":  func(path string) { ok(t, os.WriteFile(path, []byte("hello"), 0o600)) },
		"other bbolt": func(path string) { ok(t, must(bbolt.Open(path, 0o600, nil)).Close()) },
		"later version": func(path string) {
			ok(t, open(t, path, store.Options{}).Close())
			edit(t, path, func(b *bbolt.Bucket) error {
				sum := crc32.Checksum([]byte{0, 3}, crc32.MakeTable(crc32.Castagnoli))
				return b.Put([]byte{0}, binary.LittleEndian.AppendUint32([]byte{3}, sum))
			})
		},
	} {
		path := newPath(t)
		create(path)
		before := must(os.ReadFile(path))
		if _, err := store.Open(path, store.Options{}); !errors.Is(err, store.ErrFormat) {
			t.Errorf("%s: got %v", name, err)
		}
		if !bytes.Equal(before, must(os.ReadFile(path))) {
			t.Errorf("%s: the file was changed", name)
		}
	}
}
