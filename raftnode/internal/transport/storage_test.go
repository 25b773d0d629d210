package transport

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

func TestTheLibraryIsTheOneThatTheGuardsWereWrittenFor(t *testing.T) {
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "github.com/hashicorp/raft").Output()
	check(t, err)
	if got := strings.TrimSpace(string(module)); got != "github.com/hashicorp/raft v1.7.3" {
		t.Fatalf("the library is now %s: check each guard of this package against its source, and then name it here", got)
	}
}

func newLog(t *testing.T) *raftlog.Log {
	dir := filepath.Join(t.TempDir(), "log")
	check(t, raftlog.Create(dir, 0))
	log, err := raftlog.Open(dir, raftlog.Position{}, raftlog.Options{SegmentBytes: 4096})
	check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func TestRaftFindsTheTermOfTheLastEntryThatWasCut(t *testing.T) {
	log := &logStore{Log: newLog(t)}
	check(t, errors.Join(log.StoreLogs([]*raft.Log{{Index: 1, Term: 1}, {Index: 2, Term: 4}, {Index: 3, Term: 5}}), log.Cut(2)))
	var entry raft.Log
	if err := log.GetLog(2, &entry); err != nil || entry.Term != 4 || entry.Type != stub {
		t.Fatalf("got %+v, %v", entry, err)
	}
	if err := log.GetLog(1, &entry); !errors.Is(err, raft.ErrLogNotFound) {
		t.Fatalf("got %+v, %v", entry, err)
	}
}

func TestALargeCommandIsLoadedOnlyWhenItIsNeeded(t *testing.T) {
	log, large := &logStore{Log: newLog(t)}, make([]byte, 20_000)
	check(t, log.StoreLogs([]*raft.Log{{Index: 1, Term: 1, Data: large}, {Index: 2, Term: 1, Data: large}}))
	var first, second raft.Log
	check(t, errors.Join(log.GetLog(1, &first), log.GetLog(2, &second)))
	check(t, errors.Join(log.DeleteRange(2, 2), log.StoreLog(&raft.Log{Index: 2, Term: 2, Data: large})))
	if whole, err := log.Load(&first); err != nil || first.Data != nil || len(whole.Data) != 20_000 {
		t.Errorf("Raft is given %d bytes, and %d are loaded: %v", len(first.Data), len(whole.Data), err)
	}
	if _, err := log.Load(&second); !errors.Is(err, raftlog.ErrNotFound) {
		t.Errorf("an entry that was overruled gives %v", err)
	}
}

func TestHalfAVoteIsNoVote(t *testing.T) {
	log := newLog(t)
	s := newStableStore(log)
	check(t, errors.Join(s.SetUint64([]byte(keyVoteTerm), 4), s.Set([]byte(keyVote), []byte("a")), s.SetUint64([]byte(keyVoteTerm), 5)))
	restarted := newStableStore(log)
	term, err := restarted.GetUint64([]byte(keyVoteTerm))
	candidate, err2 := restarted.Get([]byte(keyVote))
	check(t, errors.Join(err, err2))
	if got := fmt.Sprintf("%s in %d", candidate, term); got != "a in 4" {
		t.Fatalf("the vote is for %s", got)
	}
}
