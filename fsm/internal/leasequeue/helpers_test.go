package leasequeue_test

import (
	"path/filepath"
	"testing"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/internal/store"
)

const (
	second = int64(1e9)
	start  = 1_800_000_000 * second
	budget = 9000
)

var (
	prefix = []byte("table/")
	policy = leasequeue.Policy{Lease: 30 * second, MaxAttempts: 3, Backoff: second, MaxBackoff: 3 * second}
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func openStore(t testing.TB) *store.Store {
	s, err := store.Open(filepath.Join(t.TempDir(), "store"), store.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// fixture is a table in an open transaction, with a clock. It counts the keys that are touched.
type fixture struct {
	*store.Txn
	t       failer
	now     int64
	last    uint64 // The last ID or claim.
	gap     uint64 // Spreads IDs over pages.
	touched int
	rules   leasequeue.Rules
	open    *leasequeue.Table
}

func begin(t failer, s *store.Store) *fixture {
	txn, err := s.Begin()
	check(t, err)
	return &fixture{Txn: txn, t: t, now: start}
}

func newFixture(t testing.TB) *fixture {
	f := begin(t, openStore(t))
	t.Cleanup(func() { f.Abort() })
	return f
}

func (f *fixture) Get(key []byte) ([]byte, error) {
	f.touched++
	return f.Txn.Get(key)
}

func (f *fixture) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	f.touched++
	return f.Txn.Scan(from, to, func(key, value []byte) bool {
		f.touched++
		return visit(key, value)
	})
}

// table stays the same, and unflushed, until the clock moves.
func (f *fixture) table() *leasequeue.Table {
	if f.open == nil || f.open.Now() != f.now {
		f.flush()
		var err error
		f.open, err = leasequeue.Open(f, prefix, f.now, budget)
		check(f.t, err)
	}
	f.open.Work, f.open.Rules = 0, f.rules
	return f.open
}

func (f *fixture) flush() {
	if f.open != nil {
		check(f.t, f.open.Flush())
		f.open = nil
	}
}

func (f *fixture) serial() uint64 {
	f.last += 1 + f.last%3*f.gap
	return f.last
}

func (f *fixture) add(key string, due, expires int64) uint64 {
	id := f.serial()
	check(f.t, f.table().Add(&leasequeue.Row{Id: id, Key: key, Due: due, Expires: expires}))
	return id
}

func (f *fixture) receive(p leasequeue.Policy, most int) []*leasequeue.Row {
	taken, err := f.table().Receive(leasequeue.Request{Policy: p, Claim: f.serial(), Max: most})
	check(f.t, err)
	return taken.Rows
}

func (f *fixture) count() leasequeue.Counts {
	counts, err := f.table().Count()
	check(f.t, err)
	return counts
}

func (f *fixture) nextDue() int64 {
	next, err := f.table().NextDue()
	check(f.t, err)
	return next
}
