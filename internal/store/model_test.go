package store_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// model is a store's content in plain Go values.
type model struct {
	table   map[string]string
	records []*string           // nil once removed.
	lists   map[string][]uint64 // 0 where removed.
	ids     map[uint64][]uint64
}

func newModel() model {
	return model{table: map[string]string{}, lists: map[string][]uint64{}, ids: map[uint64][]uint64{}}
}

func (m model) clone() model {
	return model{maps.Clone(m.table), slices.Clone(m.records), maps.Clone(m.lists), maps.Clone(m.ids)}
}

// both writes to a Txn and to the model of what it should then hold.
type both struct {
	*store.Txn
	*model
}

func (b both) put(key, value string) {
	b.Put([]byte(key), []byte(value))
	b.table[key] = value
}

func (b both) delete(key string) {
	b.Delete([]byte(key))
	delete(b.table, key)
}

func (b both) deleteRange(from, to string) {
	b.DeleteRange([]byte(from), []byte(to))
	maps.DeleteFunc(b.table, func(key, _ string) bool { return from <= key && key < to })
}

func (b both) append(record string) uint64 {
	b.records = append(b.records, &record)
	return b.Append([]byte(record))
}

func (b both) appendShortLived(record string) uint64 {
	b.records = append(b.records, &record)
	return b.AppendShortLived([]byte(record))
}

func (b both) rewrite(n uint64, record string) {
	b.Rewrite(n, []byte(record))
	b.records[n-1] = &record
}

func (b both) remove(n uint64) {
	b.Remove(n)
	b.records[n-1] = nil
}

func (b both) extend(name string, record uint64) {
	b.lists[name] = append(slices.Clip(b.lists[name]), record)
	b.Extend([]byte(name), uint64(len(b.lists[name])), record)
}

func (b both) unlink(name string, from, through int) {
	b.Unlink([]byte(name), uint64(from), uint64(through))
	b.lists[name] = slices.Concat(b.lists[name], make([]uint64, max(0, through-len(b.lists[name]))))
	clear(b.lists[name][from-1 : through])
}

func (b both) dropList(name string) {
	b.DropList([]byte(name))
	b.lists[name] = nil
}

func (b both) index(hash, record uint64) {
	b.Index(hash, record)
	if at, known := slices.BinarySearch(b.ids[hash], record); !known {
		b.ids[hash] = slices.Insert(slices.Clone(b.ids[hash]), at, record)
	}
}

// checks returns reads that cover the whole model. Each gives the store's error, or one of its own
// for a wrong answer.
func (m model) checks(r store.Reader) []func() error {
	checks := []func() error{func() error { return m.checkScan(r, "", nil) }, func() error {
		return same("records", r.Records(), uint64(len(m.records)), nil)
	}}
	for key := range m.table {
		checks = append(checks, func() error { return m.checkGet(r, key) }, func() error { return m.checkGet(r, key+"?") })
	}
	all := make([]uint64, len(m.records))
	for i := range m.records {
		all[i] = uint64(i + 1)
		checks = append(checks, func() error {
			got, err := r.Record(uint64(i + 1))
			return m.checkRecord(uint64(i+1), got, err)
		})
	}
	checks = append(checks, func() error { return m.checkFetch(r, all) })
	for name := range m.lists {
		checks = append(checks, func() error { return m.checkList(r, name, 1, false) }, func() error { return m.checkList(r, name, math.MaxUint64, true) })
	}
	for hash := range m.ids {
		checks = append(checks, func() error { return m.checkFind(r, hash) }, func() error { return m.checkFind(r, hash+1) })
	}
	return checks
}

func (m model) check(t failer, r store.Reader) {
	t.Helper()
	for _, check := range m.checks(r) {
		if err := check(); err != nil {
			t.Fatal(err)
		}
	}
}

func same[T comparable](what string, got, want T, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return err
}

func sameSlice[T comparable](what string, got, want []T, err error) error {
	if err == nil && !slices.Equal(got, want) {
		return fmt.Errorf("%s: got %d %.300s, want %d %.300s", what, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
	return err
}

func (m model) checkGet(r store.Reader, key string) error {
	got, err := r.Get([]byte(key))
	want, exists := m.table[key]
	if err := same("presence of "+key, got != nil, exists, err); err != nil {
		return err
	}
	return same("value of "+key, string(got), want, nil)
}

func (m model) checkRecord(n uint64, got []byte, err error) error {
	want := m.records[n-1]
	if err := same(fmt.Sprint("presence of record ", n), got != nil, want != nil, err); err != nil || want == nil {
		return err
	}
	return same(fmt.Sprint("record ", n), string(got), *want, nil)
}

func (m model) checkFetch(r store.Reader, numbers []uint64) error {
	var got [][]byte
	err := r.Fetch(numbers, func(i int, record []byte) bool {
		if got = append(got, record); i%50 == 1 { // Reading elsewhere must not disturb it.
			_ = r.Fetch([]uint64{1, 1}, func(int, []byte) bool { return true })
		}
		return len(got) == i+1
	})
	for i, record := range got {
		err = cmp.Or(m.checkRecord(numbers[i], record, nil), err)
	}
	return same("records fetched", len(got), len(numbers), err)
}

func (m model) checkScan(r store.Reader, from string, to []byte) error {
	var got, want [][2]string
	for _, key := range slices.Sorted(maps.Keys(m.table)) {
		if key >= from && (to == nil || key < string(to)) {
			want = append(want, [2]string{key, m.table[key]})
		}
	}
	first, err := r.First([]byte(from), to)
	if err := same("presence of a first key", first != nil, len(want) > 0, err); err != nil {
		return err
	} else if first != nil && string(first) != want[0][0] {
		return fmt.Errorf("the first key is %q, not %q", want[0][0], first)
	}
	visit := func(key, value []byte) bool {
		got = append(got, [2]string{string(key), string(value)})
		_, _ = r.Get([]byte("k150")) // Reading elsewhere must not disturb the scan.
		return true
	}
	err = r.Scan([]byte(from), to, visit)
	if err := sameSlice("scan", got, want, err); err != nil {
		return err
	}
	got = nil
	err = r.ScanBackward([]byte(from), to, visit)
	slices.Reverse(got)
	return sameSlice("backward scan", got, want, err)
}

func (m model) checkList(r store.Reader, name string, from uint64, backward bool) error {
	var got, want [][2]uint64
	for i, record := range m.lists[name] {
		if position := uint64(i + 1); record != 0 && (position == from || position < from == backward) {
			want = append(want, [2]uint64{position, record})
		}
	}
	if backward {
		slices.Reverse(want)
	}
	err := r.List([]byte(name), from, backward, func(position, record uint64) bool {
		if got = append(got, [2]uint64{position, record}); position%50 == 1 {
			_ = r.List([]byte("a"), 1, false, func(uint64, uint64) bool { return false })
		}
		return true
	})
	return sameSlice("list "+name, got, want, err)
}

func (m model) checkFind(r store.Reader, hash uint64) error {
	got, err := r.Find(hash, []uint64{7})
	return sameSlice("find", got, slices.DeleteFunc(slices.Clone(m.ids[hash]), func(n uint64) bool { return m.records[n-1] == nil }), err)
}

// machine drives one store through everything, and a twin through the writes alone.
type machine struct {
	path        string
	options     store.Options
	store, twin *store.Store
	published   model
	index       uint64
	views       []heldView
}

type heldView struct {
	*store.View
	model
}

var (
	keyNumbers = rapid.IntRange(0, 300)
	counts     = rapid.SampledFrom([]int{1, 1, 2, 12, 40, 140, 400})
	listNames  = rapid.SampledFrom([]string{"", "a", "a\x00", "b", "a\x00\x00\x00\x00\x00\x00\x00\x00"})
	hashes     = rapid.OneOf(rapid.Uint64Range(0, 3), rapid.Uint64(), rapid.Just(uint64(math.MaxUint64)))
	values     = rapid.Custom(func(t *rapid.T) string {
		size := rapid.SampledFrom([]int{0, 1, 30, 30, 30, 300, 300, 1024, 1025, 5000}).Draw(t, "size")
		return string(bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, size))
	})
)

func keyAt(n int) string {
	switch n {
	case 0:
		return ""
	case 77:
		return fmt.Sprintf("k077%2048d", 0)
	}
	return fmt.Sprintf("k%03d", n)
}

// drawWrite returns a write that does the same each time it is applied to the same content.
func drawWrite(t *rapid.T) func(both) {
	kind, start, count := rapid.IntRange(0, 16).Draw(t, "kind"), keyNumbers.Draw(t, "start"), counts.Draw(t, "count")
	value, name, hash := values.Draw(t, "value"), listNames.Draw(t, "name"), hashes.Draw(t, "hash")
	stride := rapid.IntRange(1, 3).Draw(t, "stride")
	return func(b both) {
		switch kind {
		case 0:
			b.deleteRange(keyAt(start), keyAt(start+count))
		case 1:
			b.unlink(name, start+1, start+count)
		case 2:
			b.unlink(name, 1, count)
		case 3:
			b.dropList(name)
		}
		for i := start; i < start+count && kind > 3; i += stride {
			n := uint64(i%max(len(b.records), 1) + 1)
			switch held := len(b.records) > 0 && b.records[n-1] != nil; {
			case kind <= 5:
				b.put(keyAt(i), value)
			case kind == 6:
				b.delete(keyAt(i))
			case kind == 7, kind == 8 && i%2 == 0:
				b.append(value)
			case kind == 8:
				b.appendShortLived(value)
			case kind == 9 && held:
				b.rewrite(n, value)
			case kind == 10 && len(b.records) > 0:
				b.remove(n)
			case kind == 11 && i < len(b.lists[name]):
				b.unlink(name, i+1, i+1)
			case kind == 12 && len(b.records) > 0:
				b.index(hash+uint64(i%3)<<55, n)
			case kind > 12:
				b.extend(name, uint64(len(b.lists[name])*1000+i+1))
			}
		}
	}
}

func (m model) checkSome(t *rapid.T, r store.Reader) {
	from, to := keyAt(keyNumbers.Draw(t, "from")), []byte(keyAt(keyNumbers.Draw(t, "to")))
	ok(t, m.checkScan(r, "", nil))
	ok(t, m.checkScan(r, from, to))
	ok(t, m.checkGet(r, from))
	ok(t, m.checkList(r, listNames.Draw(t, "list"), uint64(keyNumbers.Draw(t, "position")), rapid.Bool().Draw(t, "backward")))
	ok(t, m.checkFind(r, hashes.Draw(t, "hash")))
	if len(m.records) > 0 {
		ok(t, m.checkFetch(r, rapid.SliceOf(rapid.Uint64Range(1, uint64(len(m.records)))).Draw(t, "numbers")))
	}
}

func (m *machine) Write(t *rapid.T) {
	tx := must(m.store.Begin())
	kept, staged := m.published, m.published.clone()
	var writes []func(both)
	for range rapid.IntRange(0, 5).Draw(t, "commands") {
		write := drawWrite(t)
		write(both{tx, &staged})
		staged.checkSome(t, tx)
		if rapid.IntRange(0, 3).Draw(t, "drop") == 3 {
			tx.Drop()
			staged = kept.clone()
		} else {
			tx.Keep()
			kept, writes = staged.clone(), append(writes, write)
		}
	}
	kept.check(t, tx)
	if rapid.IntRange(0, 5).Draw(t, "abort") == 5 {
		tx.Abort()
		return
	}
	m.index++
	checksum := tx.Checksum()
	tx.Publish(store.AppliedState{Index: m.index})
	again := m.published.clone()
	m.published = kept
	write(m.twin, &again, func(b both) {
		for _, write := range writes {
			write(b)
		}
		b.Keep()
		ok(t, same("checksum", b.Checksum(), checksum, nil))
	})
}

func (m *machine) WriteMore(t *rapid.T)  { m.Write(t) }
func (m *machine) WriteAgain(t *rapid.T) { m.Write(t) }

func (m *machine) WriteDuringACheckpoint(t *rapid.T) {
	defer m.store.Freeze()()
	m.Write(t)
	m.Hold(t)
}

func (m *machine) Hold(*rapid.T) {
	if m.views = append(m.views, heldView{must(m.store.View()), m.published}); len(m.views) > 2 {
		m.views[0].Close()
		m.views = m.views[1:]
	}
}

func (m *machine) Checkpoint(t *rapid.T) {
	ok(t, m.store.Checkpoint())
	ok(t, same("durable index", m.store.Durable().Index, m.index, nil))
}

func (m *machine) Rebuild(t *rapid.T) {
	switch rapid.IntRange(0, 2).Draw(t, "how") {
	case 0:
		m.close(t)
		m.store = must(store.Open(m.path, m.options))
	case 1:
		m.closeViews()
		ok(t, m.store.Compact(context.Background()))
	case 2:
		var stream bytes.Buffer
		v := must(m.store.View())
		defer v.Close()
		must(snapshot.Write(&stream, v))
		must(snapshot.Restore(&stream, m.path+".restored"))
		ok(t, m.store.Adopt(m.path+".restored"))
	}
}

func (m *machine) Check(t *rapid.T) {
	v, twin := must(m.store.View()), must(m.twin.View())
	defer v.Close()
	defer twin.Close()
	ok(t, same("index", v.Applied().Index, m.index, nil))
	m.published.check(t, v)
	ok(t, same("digest", must(snapshot.Digest(v)), must(snapshot.Digest(twin)), nil))
	for _, held := range m.views {
		held.check(t, held.View)
	}
}

func (m *machine) closeViews() {
	for _, v := range m.views {
		v.Close()
	}
	m.views = nil
}

func (m *machine) close(t failer) {
	m.closeViews()
	ok(t, m.store.Close())
}

func TestStoreAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		folder := must(os.MkdirTemp(t.TempDir(), ""))
		defer func() { ok(rt, os.RemoveAll(folder)) }()
		m := &machine{path: filepath.Join(folder, "store"), published: newModel()}
		m.options.CheckpointBytes = rapid.SampledFrom([]int{1 << 22, 1 << 22, 20000, 1}).Draw(rt, "overlay")
		m.options.SegmentBytes = rapid.SampledFrom([]int64{0, 30000}).Draw(rt, "segments")
		m.options.SweepAfter = rapid.SampledFrom([]time.Duration{0, time.Millisecond}).Draw(rt, "sweeps")
		m.options.FilterBytes = rapid.SampledFrom([]int64{0, 1}).Draw(rt, "filters")
		m.store, m.twin = must(store.Open(m.path, m.options)), must(store.Open(m.path+".twin", store.Options{}))
		defer func() {
			m.close(rt)
			ok(rt, m.twin.Close())
		}()
		rt.Repeat(rapid.StateMachineActions(m))
	})
}
