package client_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/wire"
)

func TestLeavesANodeThatFails(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*fakeNode){
		"dead":    func(n *fakeNode) { n.server.Stop() },
		"paused":  func(n *fakeNode) { n.silent.Store(true) },
		"cut off": func(n *fakeNode) { n.leaderless.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			used, other := (&fakeNode{}).start(t), (&fakeNode{}).start(t)
			c := connect(t, client.Config{}, used, other)
			if answeredBy(t, c, "before") == other.addr {
				used, other = other, used
			}
			fail(used)
			same(t, answeredBy(t, c, "after"), other.addr)
			same(t, slices.Compact(other.ids()), []string{"after"})
		})
	}
}

func TestFollowsTheLeader(t *testing.T) {
	t.Parallel()
	follower, leader := (&fakeNode{incarnation: "a"}).start(t), (&fakeNode{incarnation: "a"}).start(t)
	follower.leader.Store(&leader.addr)
	c, pinned := connect(t, client.Config{Plaintext: true}, follower), connect(t, client.Config{Plaintext: true, StayPut: true}, follower)
	answeredBy(t, pinned, "")
	eventually(t, "the leader answers", func() bool { return answeredBy(t, c, "") == leader.addr })
	same(t, answeredBy(t, pinned, ""), follower.addr)

	leader.server.Stop()
	same(t, answeredBy(t, c, ""), follower.addr)
}

func TestStaysIfTheLeaderIsOutOfReach(t *testing.T) {
	t.Parallel()
	for name, incarnation := range map[string]string{"silent": "a", "another cluster": "b"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			follower, leader := (&fakeNode{incarnation: "a"}).start(t), (&fakeNode{incarnation: incarnation}).start(t)
			leader.silent.Store(name == "silent")
			follower.leader.Store(&leader.addr)
			c := connect(t, client.Config{Plaintext: true}, follower)
			eventually(t, "the client has tried the address", func() bool { answeredBy(t, c, ""); return leader.messages.Load() > 0 })
			for range 200 {
				same(t, answeredBy(t, c, ""), follower.addr)
			}
		})
	}
}

func TestNoKeyGoesToAnUnlistedPortWithoutTLS(t *testing.T) {
	t.Parallel()
	follower, stranger := (&fakeNode{incarnation: "a"}).start(t), (&fakeNode{incarnation: "a"}).start(t)
	follower.leader.Store(&stranger.addr)
	c := connect(t, client.Config{}, follower)
	for range 500 {
		same(t, answeredBy(t, c, ""), follower.addr)
	}
	same(t, stranger.sessions.Load(), 0)

	listed := connect(t, client.Config{}, follower, stranger)
	eventually(t, "a listed leader answers", func() bool { return answeredBy(t, listed, "") == stranger.addr })
}

func TestTLS(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "secrets")
	check(t, secrets.Init(dir))
	cluster, err := secrets.Load(dir)
	check(t, err)
	config, err := cluster.ServerTLS("127.0.0.1")
	check(t, err)
	secure, plain := (&fakeNode{options: []grpc.ServerOption{grpc.Creds(credentials.NewTLS(config))}}).start(t), (&fakeNode{}).start(t)
	ca := filepath.Join(dir, "ca.pem")
	same(t, answeredBy(t, connect(t, client.Config{CAFile: ca}, secure), ""), secure.addr)

	for hint, c := range map[string]*client.Client{
		"is not trusted":     connect(t, client.Config{TLS: &tls.Config{}}, secure),
		"does not speak TLS": connect(t, client.Config{CAFile: ca}, plain),
	} {
		_, err := c.Commit(patient(t), "", client.Inbox("c", "m"))
		if !errors.Is(err, commands.Unauthenticated) || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), hint) {
			t.Errorf("got %v, want a quick error with %q", err, hint)
		}
	}
	same(t, plain.sessions.Load(), 0)
}

func TestConfiguration(t *testing.T) {
	node := (&fakeNode{}).start(t)
	t.Setenv("KEYLOAD_ADDR", " "+node.addr+", "+node.addr)
	t.Setenv("KEYLOAD_KEY", "from-the-environment\n")
	c, err := client.New(client.Config{})
	check(t, err)
	defer c.Close()
	answeredBy(t, c, "")
	same(t, node.keys[0], "Bearer from-the-environment")

	t.Setenv("KEYLOAD_KEY", "")
	notPEM := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(notPEM, []byte("text"), 0o600))
	for hint, config := range map[string]client.Config{
		"KEYLOAD_KEY":        {},
		"copy it again":      {Key: "hush\nhush"},
		"host:port":          {Key: "hush", Addresses: []string{"http://" + node.addr}},
		"no PEM certificate": {Key: "hush", CAFile: notPEM},
		"give only one":      {Key: "hush", Plaintext: true, TLS: &tls.Config{}},
	} {
		if _, err := client.New(config); err == nil || !strings.Contains(err.Error(), hint) || strings.Contains(err.Error(), "hush") {
			t.Errorf("got %v, want an error with %q", err, hint)
		}
	}
}

func TestFollowResumesAfterItsLastPage(t *testing.T) {
	t.Parallel()
	requests := make(chan *commands.ReadEventsRequest, 100)
	node := (&fakeNode{stream: func(stream grpc.ServerStream) error {
		request := &commands.ReadEventsRequest{}
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		requests <- request
		_ = stream.SendMsg(&commands.FollowMessage{Page: &commands.EventPage{Cut: &commands.Cut{Incarnation: "a"}, Next: request.After + 10}})
		switch request.After {
		case 0:
			return net.ErrClosed
		case 10:
			return stream.SendMsg(&commands.FollowMessage{End: &commands.End{Error: commands.Unavailable.Errorf("on cue")}})
		}
		return stream.SendMsg(&commands.FollowMessage{End: &commands.End{Error: commands.PermissionDenied.Errorf("on cue")}})
	}}).start(t)

	request := &commands.ReadEventsRequest{Start: "now"}
	var nexts []uint64
	for page, err := range connect(t, client.Config{}, node).Follow(patient(t), request) {
		if err != nil {
			wantError(t, err, commands.PermissionDenied)
		} else if nexts = append(nexts, page.Next); len(nexts) > 3 {
			break
		}
	}
	same(t, nexts, []uint64{10, 20, 30})
	first, second := <-requests, <-requests
	same(t, []string{request.Start, first.Start, second.Start, second.Meta.Incarnation}, []string{"now", "now", "", "a"})
}

func TestTailRepeatsNoOffer(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	node := (&fakeNode{stream: func(stream grpc.ServerStream) error {
		for _, token := range [][]string{{"a", "b"}, {"b", "c", "d"}}[min(calls.Add(1), 2)-1] {
			_ = stream.SendMsg(&commands.TailMessage{Offer: &commands.Offer{Token: token}})
		}
		return net.ErrClosed
	}}).start(t)
	var tokens []string
	for offer, err := range connect(t, client.Config{}, node).Tail(patient(t), &commands.TailRequest{Feed: "f", Limit: 3}) {
		check(t, err)
		tokens = append(tokens, offer.Token)
	}
	same(t, tokens, []string{"a", "b", "c"})
}

func TestBackupThatBreaksOffIsNotContinued(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	node := (&fakeNode{stream: func(stream grpc.ServerStream) error {
		call := calls.Add(1)
		if call > 1 {
			_ = stream.SendMsg(&wire.BackupChunk{Data: []byte("cut")})
		}
		if call < 3 {
			return net.ErrClosed
		}
		return nil
	}}).start(t)
	c := connect(t, client.Config{}, node)
	var broken, whole bytes.Buffer
	_, err := c.Backup(patient(t), &broken)
	wantError(t, err, commands.Unavailable)
	size, err := c.Backup(patient(t), &whole)
	check(t, err)
	same(t, []any{broken.String(), whole.String(), size}, []any{"cut", "cut", int64(3)})
}
