package client_test

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// A fakeNode speaks the session protocol, and misbehaves on cue as no real node can be made to.
type fakeNode struct {
	addr         string
	incarnation  string
	now          time.Time // Its clock stands still, but for ahead. Default: it tells no time, like the first release.
	ahead, pongs atomic.Int64
	// answer returns nil to leave a commit unanswered. Default: success.
	answer func(*commands.CommitRequest) *wire.Answer
	// stream serves any other call than the session.
	stream  func(grpc.ServerStream) error
	options []grpc.ServerOption

	server                   *grpc.Server
	leader                   atomic.Pointer[string]
	silent, leaderless, deaf atomic.Bool
	sessions, messages       atomic.Int64

	mu      sync.Mutex
	commits []*commands.CommitRequest
	keys    []string
}

func (n *fakeNode) start(t *testing.T) *fakeNode {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	n.addr = listener.Addr().String()
	n.server = grpc.NewServer(append(n.options, grpc.MaxRecvMsgSize(commands.MaxMessageBytes), grpc.StaticStreamWindowSize(1<<16),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			if method, _ := grpc.MethodFromServerStream(stream); method != wire.SessionPath {
				return n.stream(stream)
			}
			return n.session(stream)
		}))...)
	go func() { _ = n.server.Serve(listener) }()
	t.Cleanup(n.server.Stop)
	return n
}

func (n *fakeNode) session(stream grpc.ServerStream) error {
	n.mu.Lock()
	n.keys = append(n.keys, metadata.ValueFromIncomingContext(stream.Context(), "authorization")...)
	n.mu.Unlock()
	n.sessions.Add(1)
	for {
		for n.deaf.Load() && stream.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		var calls wire.Calls
		if err := stream.RecvMsg(&calls); err != nil {
			return err
		}
		n.messages.Add(1)
		var answers wire.Answers
		if leader := n.leader.Load(); leader != nil {
			answers.Leader = *leader
		}
		for _, call := range calls.Calls {
			if answer := n.serve(call); answer != nil && !n.silent.Load() {
				answer.Tag = call.Tag
				answers.Answers = append(answers.Answers, answer)
			}
		}
		if len(answers.Answers) > 0 {
			if err := stream.SendMsg(&answers); err != nil {
				return err
			}
		}
	}
}

func (n *fakeNode) serve(call *wire.Call) *wire.Answer {
	switch {
	case call.Cancel:
		return nil
	case call.Operation == 0 && n.leaderless.Load():
		return refusal(commands.Unavailable)
	case call.Operation == 0:
		pong := &wire.Pong{Incarnation: n.incarnation}
		if n.pongs.Add(1); !n.now.IsZero() {
			pong.Time = timestamppb.New(n.now.Add(time.Duration(n.ahead.Load())))
		}
		return reply(pong)
	}
	request := &commands.CommitRequest{}
	if err := request.UnmarshalVTUnsafe(call.Request); err != nil {
		return refusal(commands.Validation)
	}
	n.mu.Lock()
	n.commits = append(n.commits, request)
	n.mu.Unlock()
	switch {
	case n.leaderless.Load():
		return nil
	case n.answer != nil:
		return n.answer(request)
	}
	return receiptFrom(n.addr)
}

func (n *fakeNode) ids() (ids []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, commit := range n.commits {
		ids = append(ids, commit.Meta.CommandId)
	}
	return ids
}

func reply(m commands.Message) *wire.Answer {
	encoded, _ := m.MarshalVT()
	return &wire.Answer{Reply: encoded}
}

func receiptFrom(addr string) *wire.Answer {
	return reply(&commands.Receipt{Results: []*commands.Result{{Id: addr}}})
}

func refusal(code commands.Code) *wire.Answer {
	return &wire.Answer{Problem: code.Errorf("on cue")}
}

func connect(t *testing.T, config client.Config, nodes ...*fakeNode) *client.Client {
	for _, n := range nodes {
		config.Addresses = append(config.Addresses, n.addr)
	}
	if config.Key == "" {
		config.Key = "the-key"
	}
	c, err := client.New(config)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// answeredBy commits, and says which fake node answered.
func answeredBy(t *testing.T, c *client.Client, id string) string {
	t.Helper()
	receipt, err := c.Commit(patient(t), id, client.Inbox("c", "m"))
	check(t, err)
	return receipt.Results[0].Id
}
