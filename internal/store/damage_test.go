package store_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keyload/keyload/internal/store"
)

var flips = flag.Int("flips", 120, "how many bits TestFlippedBitsAreNoticed flips")

// history is a closed store that has had several checkpoints.
type history struct {
	t     *testing.T
	path  string
	files map[string][]byte
	final model
}

func newHistory(t *testing.T) history {
	h := history{t: t, path: newPath(t), final: newModel()}
	s := open(t, h.path, store.Options{})
	for round := range 5 {
		write(s, &h.final, churn(round))
		ok(t, s.Checkpoint())
	}
	ok(t, s.Close())
	h.files = files(h.path)
	return h
}

// judge tells damage that was noticed from wrong answers and other errors.
type judge struct {
	noticed bool
	wrong   error
}

func (j *judge) passes(err error) bool {
	if errors.Is(err, store.ErrCorrupt) {
		j.noticed = true
	} else if j.wrong == nil {
		j.wrong = err
	}
	return err == nil
}

func (j *judge) readAll(s *store.Store, m model) {
	v := must(s.View())
	defer v.Close()
	for _, check := range m.checks(v) {
		j.passes(check())
	}
}

// try opens a copy with one file replaced, or missing. It reads everything, writes a checkpoint, compacts, and reads again.
func (h history) try(name string, damaged []byte) (j judge) {
	content := maps.Clone(h.files)
	if content[name] = damaged; damaged == nil {
		delete(content, name)
	}
	writeFiles(h.t, h.path, content)
	s, err := store.Open(h.path, store.Options{})
	if !j.passes(err) {
		return j
	}
	m := h.final.clone()
	j.readAll(s, m)
	next := m.clone()
	if write(s, &next, churn(5)); s.Applied().Index == 6 { // Otherwise its rewrite met the damage.
		m = next
	}
	j.passes(s.Compact(h.t.Context()))
	j.readAll(s, m)
	j.passes(s.Close())
	return j
}

func TestFlippedBitsAreNoticed(t *testing.T) {
	h, random, noticed := newHistory(t), rand.New(rand.NewPCG(1, 2)), 0
	var names []string
	for _, name := range slices.Sorted(maps.Keys(h.files)) {
		names = append(names, slices.Repeat([]string{name}, 1+len(h.files[name])/10_000)...)
	}
	for flip := range *flips {
		name := names[random.IntN(len(names))]
		if flip < 20 { // It is too small to be hit by chance.
			name = "manifest"
		}
		damaged, at, bit := slices.Clone(h.files[name]), random.IntN(len(h.files[name])), random.IntN(8)
		damaged[at] ^= 1 << bit
		j := h.try(name, damaged)
		if j.wrong != nil || name == "manifest" && !j.noticed {
			t.Errorf("%s byte %d bit %d: noticed %v, error %v", name, at, bit, j.noticed, j.wrong)
		}
		if j.noticed {
			noticed++
		}
	}
	if noticed < *flips/3 {
		t.Errorf("only %d flips were noticed, so most missed the data", noticed)
	}
}

func TestAShortOrMissingFileStopsTheStart(t *testing.T) {
	h := newHistory(t)
	for name, whole := range h.files {
		for _, damaged := range [][]byte{nil, {}, whole[:len(whole)/2], whole[:len(whole)-1]} {
			content := maps.Clone(h.files)
			if content[name] = damaged; damaged == nil {
				delete(content, name)
			}
			writeFiles(t, h.path, content)
			_, err := store.Open(h.path, store.Options{})
			wantError(t, err, store.ErrCorrupt)
		}
	}
}

func TestTruncationWhileOpenHarmsNoBytesThatWereRead(t *testing.T) {
	h := newHistory(t)
	s := open(t, h.path, store.Options{})
	v := view(t, s)
	record, value := must(v.Record(7)), must(v.Get([]byte("large")))
	for name := range h.files {
		ok(t, os.Truncate(filepath.Join(h.path, name), 0))
	}
	ok(t, errors.Join(h.final.checkRecord(7, record, nil), same("value", string(value), h.final.table["large"], nil)))
	_, err := v.Get([]byte("large"))
	wantError(t, err, store.ErrCorrupt)
	_, err = v.Record(1)
	wantError(t, err, store.ErrCorrupt)
	write(s, &h.final, churn(5))
	wantError(t, s.Checkpoint(), store.ErrCorrupt)
}

func TestAnOlderCopyOfANodeIsRefusedWhileOpen(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	for _, value := range []string{"old", "new"} {
		write(s, &m, func(b both) { b.put("key", value) })
		ok(t, s.Checkpoint())
	}
	for name, content := range files(path) {
		if older := content[:len(content)/2]; name != "manifest" {
			ok(t, os.WriteFile(filepath.Join(path, name), slices.Concat(older, older), 0o600))
		}
	}
	_, err := view(t, s).Get([]byte("key"))
	wantError(t, err, store.ErrCorrupt)
}

func TestRecordsUnderOtherNumbersAreRefused(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	write(s, &m, func(b both) { b.append("one"); b.append("two") })
	ok(t, s.Checkpoint())
	for name, content := range files(path) {
		if end := len(content); bytes.HasSuffix(content, []byte("two")) {
			ok(t, os.WriteFile(filepath.Join(path, name), slices.Concat(content[:end-14], content[end-7:], content[end-14:end-7]), 0o600))
		}
	}
	for n := range uint64(4) {
		_, err := view(t, s).Record(n)
		wantError(t, err, store.ErrCorrupt)
	}
}

func TestTheCleanerKeepsASegmentWhoseFramesAreDamaged(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	write(s, &m, func(b both) { b.append("dead"); b.append("live") })
	ok(t, s.Checkpoint())
	for name, content := range files(path) {
		if bytes.HasSuffix(content, []byte("live")) {
			content[0]++ // Its records now seem to belong to another page.
			ok(t, os.WriteFile(filepath.Join(path, name), content, 0o600))
		}
	}
	write(s, &m, func(b both) { b.remove(1) })
	wantError(t, s.Compact(t.Context()), store.ErrCorrupt)
	m.check(t, view(t, crashed(t, path)))
}

func TestALaterFormatIsRefusedUntouched(t *testing.T) {
	h := newHistory(t)
	later := []byte("KEYLOAD\x1b\x03")
	h.files["manifest"] = binary.LittleEndian.AppendUint32(later, crc32.Checksum(later, crc32.MakeTable(crc32.Castagnoli)))
	writeFiles(t, h.path, h.files)
	_, err := store.Open(h.path, store.Options{})
	wantError(t, err, store.ErrFormat)
	ok(t, same("the folder is unchanged", maps.EqualFunc(files(h.path), h.files, bytes.Equal), true, nil))
}
