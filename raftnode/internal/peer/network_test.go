package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/keyload/keyload/internal/secrets"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSecrets(t *testing.T) *secrets.Secrets {
	dir := t.TempDir()
	check(t, secrets.Init(dir))
	s, err := secrets.Load(dir)
	check(t, err)
	return s
}

func start(t *testing.T, id string, s *secrets.Secrets, handle Handler) (*Network, Target) {
	return startAt(t, Target{ID: id, Addr: "127.0.0.1:0"}, s, handle)
}

func startAt(t *testing.T, at Target, s *secrets.Secrets, handle Handler) (*Network, Target) {
	l, err := net.Listen("tcp", at.Addr)
	check(t, err)
	n := New(at.ID, l, s.PeerTLS())
	n.Serve(handle)
	t.Cleanup(n.Wait)
	t.Cleanup(n.Close)
	return n, Target{ID: at.ID, Addr: l.Addr().String()}
}

func echo(r Request) ([]byte, error) { return append([]byte(r.From+":"), r.Body...), nil }

func TestCallsOfAnySize(t *testing.T) {
	s := newSecrets(t)
	caller, _ := start(t, "a", s, nil)
	_, to := start(t, "b", s, echo)
	for _, size := range []int{0, 1, recordBytes - headerBytes, recordBytes, 3 * chunkBytes} {
		body := make([]byte, size)
		rand.Read(body)
		reply, err := caller.Call(t.Context(), to, KindAppend, 0, body[:size/3], body[size/3:])
		if check(t, err); !bytes.Equal(reply, append([]byte("a:"), body...)) {
			t.Fatalf("%d bytes came back changed", size)
		}
	}
}

func TestOnlyTheNodeThatWasMeantAnswers(t *testing.T) {
	s := newSecrets(t)
	var handled atomic.Int64
	_, to := start(t, "b#new", s, func(Request) ([]byte, error) {
		handled.Add(1)
		return nil, nil
	})
	caller, _ := start(t, "a", s, nil)
	stranger, _ := start(t, "a", newSecrets(t), nil)
	if _, err := caller.Call(t.Context(), Target{ID: "b#old", Addr: to.Addr}, KindAppend, 0); !errors.Is(err, ErrNotSent) {
		t.Errorf("a call to the former node gave %v", err)
	}
	if _, err := stranger.Call(t.Context(), to, KindAppend, 0); !errors.Is(err, secrets.ErrStranger) {
		t.Errorf("a call with other secrets gave %v", err)
	}
	_, err := caller.Call(t.Context(), Target{Addr: to.Addr}, KindAppend, 0)
	if check(t, err); handled.Load() != 1 {
		t.Errorf("%d requests were handled, want 1", handled.Load())
	}
}

func TestACallOutlivesARestartOfTheOtherNode(t *testing.T) {
	s := newSecrets(t)
	caller, _ := start(t, "a", s, nil)
	before, to := start(t, "b", s, echo)
	call := func() error {
		_, err := caller.Call(t.Context(), to, KindAppend, 0)
		return err
	}
	check(t, call())
	before.Close()
	before.Wait()
	after, _ := startAt(t, to, s, echo)
	check(t, call())
	after.Close()
	after.Wait()
	if err := call(); err == nil || errors.Is(err, ErrNotSent) {
		t.Errorf("a call that was written to a connection gave %v", err)
	}
	if err := call(); !errors.Is(err, ErrNotSent) {
		t.Errorf("a call without a connection gave %v", err)
	}
}

func TestAStreamEndsWholeOrInAnError(t *testing.T) {
	s := newSecrets(t)
	caller, _ := start(t, "a", s, nil)
	ends := make(chan error, 1)
	_, to := start(t, "b", s, func(r Request) ([]byte, error) {
		n, err := io.Copy(io.Discard, r.Stream())
		ends <- err
		return fmt.Append(nil, n), err
	})
	for _, failure := range []error{nil, errors.New("the source broke")} {
		reply, err := caller.Stream(t.Context(), to, KindAppend, 0, nil, func(w io.Writer) error {
			_, err := w.Write(make([]byte, 1_000_000))
			return errors.Join(err, failure)
		})
		if end := <-ends; !errors.Is(err, failure) || (end == nil) != (failure == nil) || failure == nil && string(reply) != "1000000" {
			t.Errorf("with %v: the caller got %q and %v, the handler %v", failure, reply, err, end)
		}
	}
}

func TestAnAbandonedCallDoesNotAnswerTheNext(t *testing.T) {
	s := newSecrets(t)
	caller, _ := start(t, "a", s, nil)
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := make(chan struct{})
	_, to := start(t, "b", s, func(r Request) ([]byte, error) {
		cancel()
		<-abandoned
		return echo(r)
	})
	_, err := caller.Call(ctx, to, KindAppend, 0, []byte("first"))
	if close(abandoned); !errors.Is(err, context.Canceled) || errors.Is(err, ErrNotSent) {
		t.Fatal(err)
	}
	if reply, err := caller.Call(t.Context(), to, KindAppend, 0, []byte("second")); string(reply) != "a:second" {
		t.Fatalf("got %q, %v", reply, err)
	}
}
