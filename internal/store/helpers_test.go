package store_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keyload/keyload/internal/store"
)

func TestMain(m *testing.M) {
	// Defaults for a quick, repeatable run. The command line can ask for more.
	if err := errors.Join(flag.Set("rapid.checks", "25"), flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

type failer interface {
	Helper()
	Fatal(args ...any)
}

func ok(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "store") }

func open(t testing.TB, path string, o store.Options) *store.Store {
	t.Helper()
	s, err := store.Open(path, o)
	ok(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func view(t testing.TB, s *store.Store) *store.View {
	v := must(s.View())
	t.Cleanup(v.Close)
	return v
}

// write publishes one Txn under the next index.
func write(s *store.Store, m *model, writes func(both)) {
	tx := must(s.Begin())
	writes(both{tx, m})
	tx.Keep()
	tx.Publish(store.AppliedState{Index: s.Applied().Index + 1})
}

// files returns the content of each file of a store.
func files(path string) map[string][]byte {
	found := map[string][]byte{}
	for _, e := range must(os.ReadDir(path)) {
		if content, err := os.ReadFile(filepath.Join(path, e.Name())); err == nil { // The cleaner may just have removed it.
			found[e.Name()] = content
		}
	}
	return found
}

func writeFiles(t testing.TB, path string, content map[string][]byte) {
	ok(t, errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700)))
	for name, file := range content {
		ok(t, os.WriteFile(filepath.Join(path, name), file, 0o600))
	}
}

// crashed opens a copy of a store's files as they are now.
func crashed(t *testing.T, path string, o ...store.Options) *store.Store {
	for copied := newPath(t); ; {
		manifest := must(os.ReadFile(filepath.Join(path, "manifest")))
		if content := files(path); bytes.Equal(manifest, must(os.ReadFile(filepath.Join(path, "manifest")))) {
			writeFiles(t, copied, content)
			return open(t, copied, append(o, store.Options{})[0])
		}
	}
}

func onDisk(path, text string) (count int) {
	for _, content := range files(path) {
		count += bytes.Count(content, []byte(text))
	}
	return count
}

func diskBytes(path string) (size int64) {
	for _, e := range must(os.ReadDir(path)) {
		if info, err := e.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// churn changes something of every kind, and leaves older versions in the segments.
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

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
