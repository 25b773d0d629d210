package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/raftnode"
)

// These tests need to act at an exact moment. Those of the protocols are in package server.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// hooked is a state machine that calls a test before it applies an entry.
type hooked struct {
	*fsm.Machine
	before atomic.Pointer[func()]
}

func (h *hooked) Apply(tx *store.Txn, entry logentry.Entry) ([][]byte, error) {
	if hook := h.before.Swap(nil); hook != nil {
		(*hook)()
	}
	return h.Machine.Apply(tx, entry)
}

func serve(t *testing.T) (*Service, *hooked, Caller) {
	dir, machine := t.TempDir(), new(hooked)
	check(t, secrets.Init(dir))
	keys, err := secrets.Load(dir)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	node, err := raftnode.Open(raftnode.Config{MaxVersion: fsm.Version, Name: "n1", Dir: t.TempDir(), Listener: listener, Secrets: keys, MinFreeBytes: 1},
		func(s *store.Store) raftnode.Machine {
			machine.Machine = fsm.New(s)
			return machine
		})
	check(t, err)
	t.Cleanup(func() { check(t, node.Close()) })
	s := New(node, machine.Machine, Limits{}, slog.New(slog.DiscardHandler))
	for deadline := time.Now().Add(time.Minute); !s.Ready() && time.Now().Before(deadline); {
		_, _ = node.Propose(t.Context(), raftnode.Command{Data: fsm.Found(fsm.Identity{Incarnation: "first", Secret: []byte("secret"), AdminKeyHash: apikey.Hash(keys.AdminKey)})})
	}
	admin, err := s.Authenticate(t.Context(), "bearer "+keys.AdminKey, nil)
	check(t, err)
	return s, machine, admin
}

func do(ctx context.Context, s *Service, call Call) (reply []byte, err error) {
	err = s.Serve(ctx, call, func(sent []byte) error {
		reply = sent
		return nil
	})
	return reply, err
}

func TestAChangeDuringALookEndsTheWait(t *testing.T) {
	s, _, _ := serve(t)
	const topic watch.Topic = 7
	looks := 0
	done, err := s.await(t.Context(), time.Now().Add(5*time.Second), func() (bool, fsm.Wait, error) {
		if looks++; looks == 1 {
			s.machine.Hub().Signal(topic)
			s.machine.Hub().Signal(topic)
		}
		return looks == 2, fsm.Wait{Topics: []watch.Topic{topic}}, nil
	})
	if !done || err != nil {
		t.Fatalf("after %d looks: %v, %v", looks, done, err)
	}
}

func TestNothingPolls(t *testing.T) {
	s, _, _ := serve(t)
	looks := 0
	done, err := s.await(t.Context(), time.Now().Add(2*recheckInterval+recheckInterval/2), func() (bool, fsm.Wait, error) {
		looks++
		return false, fsm.Wait{Topics: []watch.Topic{7}}, nil
	})
	if done || err != nil || looks != 1 {
		t.Fatalf("after %d looks: %v, %v", looks, done, err)
	}
}

func TestAnAbandonedWriteIsUnknownAndNamesItsCommand(t *testing.T) {
	s, machine, admin := serve(t)
	put := func(ctx context.Context, id string) ([]byte, error) {
		return do(ctx, s, Call{Op: commands.OpPutPrincipal.Operation, Caller: admin, Encoding: wire.JSON, Body: []byte(`{"name":"clerk","command_id":"` + id + `"}`)})
	}
	ctx, cancel := context.WithCancel(t.Context())
	answered := make(chan struct{})
	machine.before.Store(new(func() {
		cancel()
		<-answered
	}))
	_, err := put(ctx, "")
	close(answered)
	if !errors.Is(err, commands.UnknownWriteOutcome) {
		t.Fatalf("got %v, want UnknownWriteOutcome", err)
	}
	if _, err := put(ctx, "never sent"); !errors.Is(err, commands.Unavailable) {
		t.Errorf("got %v, want Unavailable", err)
	}
	_, err = put(t.Context(), commands.AsProblem(err).CommandId)
	check(t, err)
	if status, _ := s.machine.Status(); status.Position != 1 {
		t.Errorf("the position is %d, want 1: the second try is a replay", status.Position)
	}
}

// expiring is a context whose deadline passes when it has been asked so many times.
type expiring struct {
	context.Context
	left atomic.Int32
}

func (e *expiring) Err() error {
	if e.left.Add(-1) < 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAnExpiredDeadlineIsUnavailableWhereverItIsMet(t *testing.T) {
	s, _, admin := serve(t)
	for _, body := range []string{`{}`, `{"consistency":"local"}`} {
		for asked := int32(0); ; asked++ {
			ctx := &expiring{Context: t.Context()}
			ctx.left.Store(asked)
			_, err := do(ctx, s, Call{Op: commands.OpListDatabases.Operation, Caller: admin, Encoding: wire.JSON, Body: []byte(body)})
			if err == nil && asked > 0 {
				break
			}
			if want := "Unavailable: the request's deadline passed; allow more time, or ask for less"; fmt.Sprint(err) != want {
				t.Fatalf("%s, after %d checks: %v", body, asked, err)
			}
		}
	}
}

func TestErrorsOfTheStateMachineAreWorded(t *testing.T) {
	s, _, _ := serve(t)
	for want, err := range map[string]error{
		"Corruption: stored data is damaged: page 7; use another node":   fmt.Errorf("%w: page 7", store.ErrCorrupt),
		"Corruption: the request met a bug in keyload, which is no sign": &fsm.Bug{Cause: "a secret"},
		"Unavailable: the node is shutting down":                         store.ErrClosed,
		"Unavailable: the request was cancelled":                         context.Canceled,
	} {
		if got := s.problem(err).Error(); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAWaitingCommitHoldsLittleMoreThanItsBytes(t *testing.T) {
	s, machine, admin := serve(t)
	body, err := (&commands.CommitRequest{Meta: &commands.Meta{CommandId: "c"}, Mutations: slices.Repeat([]*commands.Mutation{{Ack: &commands.Ack{Token: "t"}}}, 1000)}).MarshalVT()
	check(t, err)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	measured := make(chan struct{})
	machine.before.Store(new(func() { <-measured }))
	defer close(measured)
	before := heap()
	for range 200 {
		request, err := s.Accept(Call{Op: commands.OpCommit.Operation, Caller: admin, Body: body})
		check(t, err)
		request.Submit(Sender{}, func([]byte, error) {})
	}
	if each := (heap() - before) / 200; each > 8*len(body) {
		t.Errorf("a commit of %d bytes holds %d", len(body), each)
	}
}
