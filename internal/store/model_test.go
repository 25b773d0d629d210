package store_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// model is a store's content in plain Go values.
type model struct {
	table   map[string]string
	records []string
	lists   map[string][]uint64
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

func (b both) append(record string) uint64 {
	b.records = append(b.records, record)
	return b.Append([]byte(record))
}

func (b both) rewrite(n uint64, record string) {
	b.Rewrite(n, []byte(record))
	b.records[n-1] = record
}

func (b both) extend(name string, record uint64) {
	b.lists[name] = append(slices.Clip(b.lists[name]), record)
	b.Extend([]byte(name), uint64(len(b.lists[name])), record)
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
	for i, want := range m.records {
		checks = append(checks, func() error {
			got, err := r.Record(uint64(i + 1))
			return same("record", string(got), want, err)
		})
	}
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

func (m model) checkScan(r store.Reader, from string, to []byte) error {
	var got, want []string
	for _, key := range slices.Sorted(maps.Keys(m.table)) {
		if key >= from && (to == nil || key < string(to)) {
			want = append(want, key, m.table[key])
		}
	}
	err := r.Scan([]byte(from), to, func(key, value []byte) bool {
		got = append(got, string(key), string(value))
		_, _ = r.Get([]byte("k150")) // Reading elsewhere must not disturb the scan.
		return true
	})
	return sameSlice("scan", got, want, err)
}

func (m model) checkList(r store.Reader, name string, from uint64, backward bool) error {
	var got, want [][2]uint64
	for i, record := range m.lists[name] {
		if position := uint64(i + 1); position == from || position < from == backward {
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
	return sameSlice("find", got, m.ids[hash], err)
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
	counts     = rapid.SampledFrom([]int{1, 1, 2, 12, 40, 140})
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
	kind, start, count := rapid.IntRange(0, 6).Draw(t, "kind"), keyNumbers.Draw(t, "start"), counts.Draw(t, "count")
	value, name, hash := values.Draw(t, "value"), listNames.Draw(t, "name"), hashes.Draw(t, "hash")
	return func(b both) {
		for i := start; i < start+count; i++ {
			switch kind {
			case 0, 1:
				b.put(keyAt(i), value)
			case 2:
				b.delete(keyAt(i))
			case 3:
				b.append(value)
			case 4:
				if i < len(b.records) {
					b.rewrite(uint64(i+1), value)
				}
			case 5:
				b.extend(name, uint64(len(b.lists[name])*1000+i))
			case 6:
				b.index(hash+uint64(i%3)<<55, uint64(i)<<31)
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
	tx.Publish(store.AppliedState{Index: m.index})
	again := m.published.clone()
	m.published = kept
	write(m.twin, &again, func(b both) {
		for _, write := range writes {
			write(b)
		}
	})
}

func (m *machine) WriteMore(t *rapid.T)  { m.Write(t) }
func (m *machine) WriteAgain(t *rapid.T) { m.Write(t) }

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
		ok(t, m.store.Compact())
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

func (m *machine) close(t failer) {
	for _, v := range m.views {
		v.Close()
	}
	m.views = nil
	ok(t, m.store.Close())
}

func TestStoreAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		folder := must(os.MkdirTemp(t.TempDir(), ""))
		defer func() { ok(rt, os.RemoveAll(folder)) }()
		m := &machine{path: filepath.Join(folder, "store"), published: newModel()}
		m.options.CheckpointBytes = rapid.SampledFrom([]int{1 << 22, 1 << 22, 20000, 1}).Draw(rt, "overlay")
		m.store, m.twin = must(store.Open(m.path, m.options)), must(store.Open(m.path+".twin", store.Options{}))
		defer func() {
			m.close(rt)
			ok(rt, m.twin.Close())
		}()
		rt.Repeat(rapid.StateMachineActions(m))
	})
}
