package store_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
)

// ranInOwnProcess runs the test in a child, where it returns false. A limit on file size would
// otherwise also hit the files that go test writes.
func ranInOwnProcess(t *testing.T) bool {
	const marker = "STORE_TEST_CHILD"
	if os.Getenv(marker) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), marker+"=1")
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
	return true
}

// limitFileSize stands in for a full disk, until the returned function frees space.
func limitFileSize(t *testing.T, size int64) func() {
	var before syscall.Rlimit
	ok(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(size), Max: before.Max}))
	lift := func() { ok(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }
	t.Cleanup(lift)
	return lift
}

func TestFullDiskLosesNothing(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{IdleCheckpoint: time.Hour, OnFailure: func(err error) { t.Error(err) }})
	write(s, &m, churn(0))
	ok(t, s.Checkpoint())
	makeRoom := limitFileSize(t, 1000)
	for round := 1; round <= 2; round++ {
		write(s, &m, churn(round))
		if s.Checkpoint() == nil || s.Compact(t.Context()) == nil || !s.Stats().Full || s.Stats().Stalled == nil || s.Durable().Index != 1 {
			t.Fatal("a checkpoint claims to have fitted")
		}
		m.check(t, view(t, s))
	}
	time.Sleep(20 * time.Millisecond) // Lets a try in the background fail too.
	makeRoom()
	eventually(t, "a checkpoint", func() bool { return s.Durable().Index == 3 && !s.Stats().Full && s.Stats().Stalled == nil })
	m.check(t, view(t, crashed(t, path)))
}

func TestCheckpointThatFailsHalfwayLosesNothing(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	h := newHistory(t)
	s, m := open(t, h.path, store.Options{}), h.final
	for round := range 8 {
		var sizes []int
		for _, content := range files(h.path) {
			sizes = append(sizes, len(content))
		}
		slices.Sort(sizes)
		makeRoom := limitFileSize(t, int64(sizes[round%len(sizes)]+100))
		write(s, &m, churn(5+round))
		failed := s.Checkpoint() != nil
		if makeRoom(); !failed {
			t.Fatal("a checkpoint claims to have fitted")
		}
		ok(t, s.Checkpoint())
		m.check(t, view(t, crashed(t, h.path)))
	}
}

// While a checkpoint fails, the cleaner must not take what it would have freed for dead.
func TestAFailedCheckpointFreesNothing(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{SweepAfter: 200 * time.Millisecond})
	write(s, &m, func(b both) {
		b.append("dead")
		b.append("doomed")
		b.append(strings.Repeat("lasting", 100))
	})
	ok(t, s.Checkpoint())
	write(s, &m, func(b both) { b.remove(1) })
	ok(t, s.Checkpoint())
	saved := m.clone()
	limitFileSize(t, 10_000)
	write(s, &m, func(b both) { b.remove(2); b.append(strings.Repeat("too large", 2000)) })
	eventually(t, "a scrub", func() bool { return s.Checkpoint() != nil && onDisk(path, "dead") == 0 })
	saved.check(t, view(t, crashed(t, path)))
}

func TestDescriptorsAreBounded(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	before := len(must(os.ReadDir("/dev/fd")))
	path, m := newPath(t), newModel()
	s := open(t, path, store.Options{SegmentBytes: 1})
	write(s, &m, func(b both) {
		for i := range 2 * store.MaxDescriptors {
			b.put(fmt.Sprint(i), fmt.Sprintf("%2000d", i))
		}
	})
	ok(t, s.Checkpoint())
	m.check(t, view(t, s))
	if segments, held := len(files(path)), len(must(os.ReadDir("/dev/fd")))-before; segments < 2*store.MaxDescriptors || held > store.MaxDescriptors {
		t.Errorf("%d of %d files are open", held, segments)
	}

	// When the process has no more, the store makes do with those that it has.
	ok(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 512, Max: 512}))
	for f, err := os.Open(path); err == nil; f, err = os.Open(path) {
		defer f.Close()
	}
	write(s, &m, churn(0))
	ok(t, s.Checkpoint())
	m.check(t, view(t, s))
}

func TestCloseFreesAWriterThatWaitsForRoom(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	s, m := open(t, newPath(t), store.Options{CheckpointBytes: 1000}), newModel()
	limitFileSize(t, 1000)
	write(s, &m, churn(0))
	write(s, &m, churn(1))
	eventually(t, "a full disk", func() bool { return s.Stats().Full })
	began := make(chan error)
	go func() {
		_, err := s.Begin()
		began <- err
	}()
	select {
	case err := <-began:
		t.Fatalf("Begin did not wait: %v", err)
	case <-time.After(20 * time.Millisecond):
	}
	if s.Close() == nil {
		t.Error("Close hid that its checkpoint failed")
	}
	wantError(t, <-began, store.ErrClosed)
}
