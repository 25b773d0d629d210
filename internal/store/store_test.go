package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/store/batch"
	"github.com/keyload/keyload/snapshot"
)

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
	for _, err := range []error{beginErr, viewErr, s.Checkpoint(), s.Compact(t.Context()), s.Adopt(path)} {
		wantError(t, err, store.ErrClosed)
	}
	m.check(t, view(t, open(t, path, store.Options{})))
}

func TestAnOldViewHoldsUpNoCheckpoint(t *testing.T) {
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
		"ID of no record":             func(tx *store.Txn) { tx.Index(1, 41) },
		"removal of no record":        func(tx *store.Txn) { tx.Remove(41) },
		"rewrite of a removed record": func(tx *store.Txn) { tx.Remove(3); tx.Rewrite(3, nil) },
		"record 0 in a list":          func(tx *store.Txn) { tx.Extend([]byte("long"), 41, 0) },
		"endless range":               func(tx *store.Txn) { tx.DeleteRange([]byte("k"), nil) },
		"endless list":                func(tx *store.Txn) { tx.Unlink([]byte("long"), 1, math.MaxUint64) },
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
	s := open(t, path, store.Options{FilterBytes: 20 << 10})
	for range 40 {
		write(s, &m, func(b both) {
			for range 600 {
				b.index(random.Uint64()>>7, b.append(""))
			}
			for range 50 { // In the end, more than a part should hold.
				b.index(1<<50, random.Uint64N(b.Records())+1)
			}
			b.index(7, 7)
		})
		ok(t, m.checkFind(view(t, s), 1<<50))
		ok(t, s.Checkpoint())
	}
	if held := s.Stats().FilterBytes; held == 0 || held > 20<<10 {
		t.Errorf("the filters take %d bytes of memory", held)
	}
	m.check(t, view(t, s))
	m.check(t, view(t, crashed(t, path)))
}

func TestOrphanedIDsAreHiddenAndThenDropped(t *testing.T) {
	path, m, random := newPath(t), newModel(), rand.New(rand.NewPCG(5, 6))
	s := open(t, path, store.Options{SweepAfter: 10 * time.Millisecond})
	write(s, &m, func(b both) {
		for range 20_000 {
			b.index(random.Uint64(), b.append(""))
		}
	})
	ok(t, s.Checkpoint())
	before := s.Stats().FilterBytes
	write(s, &m, func(b both) {
		for n := range uint64(19_000) {
			b.remove(n + 500)
		}
	})
	v := must(s.View())
	m.check(t, v)
	digest := must(snapshot.Digest(v))
	v.Close()
	eventually(t, "the filters shrink", func() bool { return s.Stats().FilterBytes < before/4 })
	m.check(t, view(t, s))
	ok(t, same("digest", must(snapshot.Digest(view(t, s))), digest, nil))
}

func TestASweepKeepsTheIDsOfRecordsThatComeDuringIt(t *testing.T) {
	s, m := open(t, newPath(t), store.Options{}), newModel()
	write(s, &m, func(b both) {
		b.index(1, b.append("kept"))
		b.remove(b.append("removed"))
	})
	ok(t, s.Checkpoint())
	ok(t, s.SweepTwice(func() {
		write(s, &m, func(b both) { b.index(2, b.append("late")) })
		ok(t, s.Checkpoint())
	}))
	m.check(t, view(t, s))
}

func TestNumbersLastForAges(t *testing.T) {
	const far = 1 << 55
	path := newPath(t)
	ok(t, store.Build(path, func(load func([]byte) error) (store.AppliedState, error) {
		w := batch.NewWriter(load)
		w.Records(far)
		w.Link([]byte("list"), far, 0)
		return store.AppliedState{}, w.Close()
	}))
	s := open(t, path, store.Options{})
	write(s, nil, func(b both) {
		n := b.Append([]byte("late"))
		b.Index(7, n)
		b.Extend([]byte("list"), far+1, n)
	})
	ok(t, s.Checkpoint())
	v := view(t, crashed(t, path))
	found := must(v.Find(7, nil))
	ok(t, v.List([]byte("list"), 1, false, func(position, record uint64) bool {
		found = append(found, position, record)
		return true
	}))
	ok(t, sameSlice("numbers", found, []uint64{far + 1, far + 1, far + 1}, nil))
	ok(t, same("records", fmt.Sprintf("%q %v", must(v.Record(far+1)), must(v.Record(far)) == nil), `"late" true`, nil))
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

func TestWhatDiesYoungNeverReachesTheDisk(t *testing.T) {
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{IdleCheckpoint: time.Hour})
	write(s, &m, func(b both) { b.put("mayfly", "brief"); b.put("oak", "lasting"); b.appendShortLived("mayfly") })
	write(s, &m, func(b both) { b.delete("mayfly"); b.remove(1) })
	ok(t, s.Checkpoint())
	ok(t, same("on disk", [2]int{onDisk(path, "mayfly"), onDisk(path, "oak")}, [2]int{0, 1}, nil))
}

func TestOpenClearsWhatACrashLeft(t *testing.T) {
	h := newHistory(t)
	left := maps.Clone(h.files)
	for name, content := range h.files {
		if name != "manifest" {
			left[name] = slices.Concat(content, []byte("secret"))
		}
	}
	left["manifest.new"], left["0-0.seg"] = []byte("secret"), []byte("secret")
	writeFiles(t, h.path, left)
	h.final.check(t, view(t, open(t, h.path, store.Options{})))
	ok(t, same("secrets", onDisk(h.path, "secret"), 0, nil))
}

func TestAScratchStoreLeavesNoTrace(t *testing.T) {
	h, temp := newHistory(t), t.TempDir()
	t.Setenv("TMPDIR", temp)
	s := must(store.OpenScratch(h.path))
	for round := 5; round < 8; round++ {
		write(s, &h.final, churn(round))
		ok(t, s.Checkpoint())
	}
	ok(t, same("temporary files", len(files(temp)), 0, nil))
	v := view(t, s)
	ok(t, s.Close())
	h.final.check(t, v)
	ok(t, same("the folder is unchanged", maps.EqualFunc(files(h.path), h.files, bytes.Equal), true, nil))
}

func TestAdoptRefusesABadStore(t *testing.T) {
	path, m, h := newPath(t), newModel(), newHistory(t)
	s := open(t, path, store.Options{})
	write(s, &m, func(b both) { b.append("of the old content") })
	ok(t, s.Checkpoint())
	wantError(t, s.Adopt(path+".missing"), os.ErrNotExist)
	writeFiles(t, h.path, map[string][]byte{"manifest": h.files["manifest"]})
	wantError(t, s.Adopt(h.path), store.ErrCorrupt)
	v := must(s.View())

	writeFiles(t, h.path, h.files)
	ok(t, s.Adopt(h.path))
	ok(t, same("index", s.Applied().Index, 5, nil))
	h.final.check(t, view(t, crashed(t, path)))
	m.check(t, v)
	v.Close()
	eventually(t, "the old content leaves", func() bool { return onDisk(path, "old content") == 0 })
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
	if n > 100 && n%2 == 0 {
		b.Remove(n - 100)
		b.Unlink([]byte("all"), n-100, n-100)
	}
	if n > 50 {
		b.Rewrite(n-50, []byte("stub"))
		b.Delete([]byte(queueKey(int(n - 50))))
	}
}

func afterSteps(steps uint64) model {
	m := newModel()
	for n := uint64(1); n <= steps; n++ {
		m.lists["all"], m.ids[n<<57|n] = append(m.lists["all"], n), []uint64{n}
		switch m.records = append(m.records, new("stub")); {
		case n+50 > steps:
			m.records[n-1], m.table[queueKey(int(n))] = new("fresh"), ""
		case n+100 <= steps && n%2 == 0:
			m.records[n-1], m.lists["all"][n-1] = nil, 0
		}
	}
	return m
}

func TestReadersWriterAndCompactionTogether(t *testing.T) {
	path := newPath(t)
	s := open(t, path, store.Options{CheckpointBytes: 2000, SegmentBytes: 10000, SweepAfter: time.Millisecond})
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
		time.Sleep(100 * time.Microsecond)
		return nil
	})
	for range 12 {
		if err := errors.Join(s.Compact(t.Context()), read()); err != nil {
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
	ok(t, errors.Join(s.Compact(t.Context()), s.Close()))
	if got := open(t, path, store.Options{}).Applied().Version; got != 2 {
		t.Fatalf("the version is %d", got)
	}
}
