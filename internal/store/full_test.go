package store_test

import (
	"fmt"
	"os"
	"os/exec"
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
	makeRoom := limitFileSize(t, s.Stats().FileBytes)
	for round := 1; round <= 2; round++ {
		write(s, &m, churn(round))
		if s.Checkpoint() == nil || s.Compact() == nil || !s.Stats().Full || s.Durable().Index != 1 {
			t.Fatal("a checkpoint claims to have fitted")
		}
		m.check(t, view(t, s))
	}
	time.Sleep(20 * time.Millisecond) // Lets a try in the background fail too.
	makeRoom()
	eventually(t, "a checkpoint", func() bool { return s.Durable().Index == 3 && !s.Stats().Full })
	m.check(t, view(t, crashed(t, path)))
}

func TestCheckpointThatFailsHalfwayLosesNothing(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	h := newHistory(t)
	s, m := open(t, h.path, store.Options{}), h.states[5]
	for round := range 8 {
		makeRoom := limitFileSize(t, int64(len(h.bytes)*round/8))
		write(s, &m, func(b both) { b.put(fmt.Sprintf("k%03d", 20*round), "changed") })
		failed := s.Checkpoint() != nil
		if makeRoom(); round == 0 && !failed {
			t.Fatal("a checkpoint claims to have fitted")
		}
		ok(t, s.Checkpoint())
		m.check(t, view(t, crashed(t, h.path)))
	}
}

func TestCloseFreesAWriterThatWaitsForRoom(t *testing.T) {
	if ranInOwnProcess(t) {
		return
	}
	s, m := open(t, newPath(t), store.Options{CheckpointBytes: 1000}), newModel()
	limitFileSize(t, s.Stats().FileBytes)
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
