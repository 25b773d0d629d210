package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
)

// crashed opens a copy of a store's file as it is now.
func crashed(t *testing.T, path string) *store.Store {
	copied := newPath(t)
	ok(t, os.WriteFile(copied, must(os.ReadFile(path)), 0o600))
	return open(t, copied, store.Options{})
}

func TestCrashGoesBackToTheLastCheckpoint(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{IdleCheckpoint: time.Hour})
	tx := must(s.Begin())
	churn(0)(both{tx, &m})
	tx.Keep()
	tx.Put([]byte("never kept"), nil)
	config := []byte("three voters")
	tx.Publish(store.AppliedState{Index: 7, Term: 2, Time: -5, ConfigIndex: 3, Config: config})
	tx.Abort()
	clear(config)
	ok(t, s.Checkpoint())
	saved := m.clone()
	write(s, &m, churn(1))

	after := crashed(t, path)
	applied := after.Applied()
	ok(t, same("applied", fmt.Sprintf("%d %d %d %d %s", applied.Index, applied.Term, applied.Time, applied.ConfigIndex, applied.Config), "7 2 -5 3 three voters", nil))
	saved.check(t, view(t, after))
}

func TestCheckpointsStartBySizeAndWhenIdle(t *testing.T) {
	for _, o := range []store.Options{{CheckpointBytes: 1000, IdleCheckpoint: time.Hour}, {IdleCheckpoint: time.Millisecond}} {
		s, m := open(t, newPath(t), o), newModel()
		write(s, &m, churn(0))
		eventually(t, "a checkpoint", func() bool { return s.Durable().Index == 1 })
		ok(t, same("overlay bytes", s.Stats().OverlayBytes, 0, nil))
	}
}

func TestOneOwnerAtATime(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	_, err := store.Open(path, store.Options{})
	wantError(t, err, store.ErrLocked)

	write(s, &m, churn(0))
	ok(t, s.Checkpoint())
	v := view(t, s)
	ok(t, s.Close())
	m.check(t, v)
	v.Close()
	_, beginErr := s.Begin()
	_, viewErr := s.View()
	for _, err := range []error{beginErr, viewErr, s.Checkpoint(), s.Compact(), s.Adopt(path)} {
		wantError(t, err, store.ErrClosed)
	}
	m.check(t, view(t, open(t, path, store.Options{})))
}

func TestOldViewDoesNotHoldUpAGrowingFile(t *testing.T) {
	s, m := open(t, newPath(t), store.Options{}), newModel()
	write(s, &m, churn(0))
	v, then := view(t, s), m.clone()
	for round := 1; round < 5; round++ {
		write(s, &m, func(b both) {
			churn(round)(b)
			b.append(strings.Repeat("r", 1<<20))
			b.put("document", strings.Repeat("d", 1<<20))
		})
		ok(t, s.Checkpoint())
	}
	then.check(t, v)
	m.check(t, view(t, s))
}

func TestWritesThatBreakARuleFailTheStore(t *testing.T) {
	for name, misuse := range map[string]func(*store.Txn){
		"hole after the stored part":  func(tx *store.Txn) { tx.Extend([]byte("long"), 42, 1) },
		"overlap with the stored one": func(tx *store.Txn) { tx.Extend([]byte("long"), 40, 1) },
		"hole in the overlay":         func(tx *store.Txn) { tx.Extend([]byte("new"), 1, 1); tx.Extend([]byte("new"), 3, 2) },
		"rewrite of no record":        func(tx *store.Txn) { tx.Rewrite(41, nil) },
		"long key":                    func(tx *store.Txn) { tx.Put(make([]byte, store.MaxKeyBytes+1), nil) },
		"huge record number":          func(tx *store.Txn) { tx.Index(1, 1<<40) },
	} {
		t.Run(name, func(t *testing.T) {
			path, m, failed := newPath(t), newModel(), make(chan error, 1)
			s := open(t, path, store.Options{OnFailure: func(err error) { failed <- err }})
			write(s, &m, func(b both) { misuse(b.Txn); b.Drop(); churn(0)(b) })
			ok(t, s.Checkpoint())
			write(s, &m, func(b both) { misuse(b.Txn) })
			if s.Checkpoint() == nil {
				t.Fatal("the write was stored")
			}
			_, err := s.Begin()
			wantError(t, err, <-failed)
			m.check(t, view(t, crashed(t, path)))
		})
	}
}

func TestIDsSurviveMerging(t *testing.T) {
	path, m, random := newPath(t), newModel(), rand.New(rand.NewPCG(3, 4))
	s := open(t, path, store.Options{})
	for round := range uint64(40) {
		write(s, &m, func(b both) {
			for i := range uint64(600) {
				b.index(random.Uint64()>>7, round*600+i)
			}
			for i := range uint64(50) { // In the end, more than a segment holds.
				b.index(1<<50, (40-round)*50+i)
			}
			b.index(7, 7)
		})
		ok(t, m.checkFind(view(t, s), 1<<50))
		ok(t, s.Checkpoint())
	}
	m.check(t, view(t, crashed(t, path)))
}

func queueKey(n int) string { return fmt.Sprintf("q/%08d", n) }

func fillQueue(s *store.Store, m *model, jobs int) {
	write(s, m, func(b both) {
		for n := range jobs {
			b.put(queueKey(n), "job")
		}
	})
}

func TestScansSkipOnlyWhatIsGoneForThem(t *testing.T) {
	s, m := open(t, newPath(t), store.Options{}), newModel()
	fillQueue(s, &m, 100)
	ok(t, s.Checkpoint())
	take := func(from, to int) func(both) {
		return func(b both) {
			for n := from; n < to; n++ {
				b.delete(queueKey(n))
			}
			b.check(t, b.Txn)
		}
	}
	write(s, &m, take(0, 20))
	v, then := view(t, s), m.clone()
	write(s, &m, take(20, 50))
	then.check(t, v)

	tx, dropped := must(s.Begin()), m.clone()
	take(50, 80)(both{tx, &dropped})
	tx.Abort()
	write(s, &m, func(b both) {
		for range 40 {
			b.put(queueKey(30), "back again")
		}
	})
	m.check(t, view(t, s))
}

func TestKeysThatDieYoungNeverReachTheFile(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{IdleCheckpoint: time.Hour})
	write(s, &m, func(b both) { b.put("mayfly", "brief"); b.put("oak", "lasting") })
	write(s, &m, func(b both) { b.delete("mayfly") })
	ok(t, s.Checkpoint())
	file := must(os.ReadFile(path))
	if bytes.Contains(file, []byte("mayfly")) || !bytes.Contains(file, []byte("oak")) {
		t.Fatal("the file should hold the one key that lives")
	}
}

func TestFreedSpaceIsReused(t *testing.T) {
	s, event, stub := open(t, newPath(t), store.Options{}), make([]byte, 1000), make([]byte, 50)
	const perRound = 2000
	var settled int64
	for round := range 25 {
		write(s, nil, func(b both) {
			for i := range perRound {
				n := b.Append(event)
				b.Put([]byte(queueKey(int(n))), event[:300+i%100/99*700])
				if n > perRound {
					b.Rewrite(n-perRound, stub)
					b.Delete([]byte(queueKey(int(n - perRound))))
				}
			}
		})
		if ok(t, s.Checkpoint()); round == 4 {
			settled = s.Stats().FileBytes
		}
	}
	if grown := (s.Stats().FileBytes - settled) / (20 * perRound); grown > 120 {
		t.Fatalf("the file grows by %d bytes for each stub of 50", grown)
	}
}

func folderNames(path string) (names []string) {
	for _, e := range must(os.ReadDir(filepath.Dir(path))) {
		names = append(names, e.Name())
	}
	return names
}

func TestCompactLeavesNoOldByte(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{})
	write(s, &m, func(b both) {
		for i := range 500 {
			b.append(strings.Repeat("secret", 300))
			b.put(fmt.Sprint("secret key ", i), strings.Repeat("secret", i))
			b.put(fmt.Sprint("document ", i), strings.Repeat("secret", i))
		}
	})
	ok(t, s.Checkpoint())
	v, then := view(t, s), m.clone()
	write(s, &m, func(b both) {
		for i := range 500 {
			b.rewrite(uint64(i+1), "erased")
			b.delete(fmt.Sprint("secret key ", i))
			b.put(fmt.Sprint("document ", i), "replaced")
		}
	})
	ok(t, s.Compact())
	if file := must(os.ReadFile(path)); bytes.Contains(file, []byte("secret")) || len(file) > 100<<10 {
		t.Errorf("the file has %d bytes and %d secrets", len(file), bytes.Count(file, []byte("secret")))
	}
	ok(t, sameSlice("files", folderNames(path), []string{"store"}, nil))
	then.check(t, v)
	m.check(t, view(t, crashed(t, path)))
}

func TestOpenClearsWhatACrashLeft(t *testing.T) {
	path := newPath(t)
	for _, suffix := range []string{".new123", ".spool", ".compact", ".compact.part", ".newer"} {
		ok(t, os.WriteFile(path+suffix, []byte("secret"), 0o600))
	}
	open(t, path, store.Options{})
	ok(t, sameSlice("files", folderNames(path), []string{"store", "store.newer"}, nil))
}

func TestAdoptRefusesABadFile(t *testing.T) {
	path, m, h := newPath(t), newModel(), newHistory(t)
	s := open(t, path, store.Options{})
	write(s, &m, churn(0))
	wantError(t, s.Adopt(path+".missing"), os.ErrNotExist)
	ok(t, os.Truncate(h.path, 5*pageBytes))
	wantError(t, s.Adopt(h.path), store.ErrCorrupt)
	m.check(t, view(t, s))

	ok(t, os.WriteFile(h.path, h.bytes, 0o600))
	ok(t, s.Adopt(h.path))
	ok(t, same("index", s.Applied().Index, 5, nil))
	h.states[5].check(t, view(t, crashed(t, path)))
}

func TestAfterAdoptTheWriterSeesNoEarlierValue(t *testing.T) {
	stores := map[string]*store.Store{}
	paths := map[string]string{"old": newPath(t), "new": newPath(t)}
	for value, path := range paths {
		m := newModel()
		stores[value] = open(t, path, store.Options{})
		write(stores[value], &m, func(b both) { b.put("key", value) })
		ok(t, stores[value].Checkpoint())
	}
	ok(t, stores["new"].Close())
	ok(t, stores["old"].Adopt(paths["new"]))
	tx := must(stores["old"].Begin())
	defer tx.Abort()
	value, err := tx.Get([]byte("key"))
	ok(t, same("value", string(value), "new", err))
}

// step writes what makes all of a store follow from its number of records.
func step(b both) {
	n := b.Append([]byte("fresh"))
	b.Extend([]byte("all"), n, n)
	b.Index(n<<57|n, n)
	b.Put([]byte(queueKey(int(n))), nil)
	if n > 50 {
		b.Rewrite(n-50, []byte("stub"))
		b.Delete([]byte(queueKey(int(n - 50))))
	}
}

func afterSteps(steps uint64) model {
	m := newModel()
	for n := uint64(1); n <= steps; n++ {
		m.lists["all"], m.ids[n<<57|n] = append(m.lists["all"], n), []uint64{n}
		if m.records = append(m.records, "stub"); n+50 > steps {
			m.records[n-1], m.table[queueKey(int(n))] = "fresh", ""
		}
	}
	return m
}

func TestReadersWriterAndCompactionTogether(t *testing.T) {
	path := newPath(t)
	s := open(t, path, store.Options{CheckpointBytes: 2000})
	var (
		done   atomic.Bool
		others sync.WaitGroup
	)
	repeat := func(work func() error) {
		others.Go(func() {
			for !done.Load() {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	read := func() (err error) {
		v := must(s.View())
		defer v.Close()
		for _, check := range afterSteps(v.Applied().Index).checks(v) {
			if err == nil {
				err = check()
			}
		}
		time.Sleep(time.Millisecond)
		return err
	}
	repeat(read)
	repeat(read)
	repeat(func() error {
		write(s, nil, func(b both) { step(b); b.Drop(); step(b) })
		return nil
	})
	for range 12 {
		if err := errors.Join(s.Compact(), read()); err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	others.Wait()
	steps := s.Applied().Index
	ok(t, s.Close())
	afterSteps(steps).check(t, view(t, open(t, path, store.Options{})))
}

func TestTheClustersVersionIsKept(t *testing.T) {
	path := newPath(t)
	s := open(t, path, store.Options{})
	must(s.Begin()).Publish(store.AppliedState{Index: 1, Version: 2})
	ok(t, errors.Join(s.Compact(), s.Close()))
	if got := open(t, path, store.Options{}).Applied().Version; got != 2 {
		t.Fatalf("the version is %d", got)
	}
}
