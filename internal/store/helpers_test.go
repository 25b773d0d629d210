package store_test

import (
	"errors"
	"flag"
	"path/filepath"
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

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
