package grpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const (
	// ping is the operation number that asks whether the node is of use.
	ping = 0
	// requestBytes is about what a call of a session costs beyond its body.
	requestBytes = 256
	// maxOpenBytes is the size of unanswered writes and reads at which a session takes no more.
	maxOpenBytes = 16 << 20
	// maxReadBatch bounds how many reads wait behind a slow one while other readers are idle.
	maxReadBatch = 256
)

// session is one Wire.Session. One goroutine takes calls, and submits the writes; a few serve the
// reads; the handler's sends the answers. Only a call that may wait has a goroutine of its own.
type session struct {
	*call
	ctx           context.Context
	authorization string
	replies       *replyBatcher
	order         uint64 // 0 if its writes may pass each other.

	reads    chan read
	startOne sync.Once

	mu      sync.Mutex
	waiting map[uint64]context.CancelFunc
}

type read struct {
	request *api.Request
	call    openCall
}

func serveSession(c *call) error {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	s := &session{call: c, ctx: ctx, authorization: c.authorization(), replies: newReplyBatcher(c), waiting: map[uint64]context.CancelFunc{}}
	if len(metadata.ValueFromIncomingContext(ctx, wire.AnyOrderKey)) == 0 {
		s.order = c.service.NewSession()
	}
	// Returning from the handler is what interrupts this goroutine's RecvMsg.
	go func() { s.replies.finish(s.takeCalls()) }()
	return s.replies.run(ctx)
}

func (s *session) takeCalls() error {
	for {
		message, err := s.receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		err = s.takeMessage(message)
		s.hold(-len(message))
		if err != nil {
			return err
		}
	}
}

func (s *session) takeMessage(message []byte) error {
	// The state machine checks the key again for each call, in order with its revocation.
	caller, refusal := s.service.Authenticate(s.ctx, s.authorization, s.conn.account)
	// One call is decoded at a time, since a message can list millions.
	for len(message) > 0 {
		var next wire.Call
		number, kind, n := protowire.ConsumeTag(message)
		encoded, size := protowire.ConsumeBytes(message[max(n, 0):])
		if number != 1 || kind != protowire.BytesType || size < 0 || next.UnmarshalVTUnsafe(encoded) != nil {
			return api.Malformed(new(wire.Calls).ProtoReflect().Descriptor())
		}
		message = message[n+size:]
		if next.Cancel {
			s.cancel(next.Tag)
			continue
		}
		t, err := s.replies.admit(next.Tag, requestBytes+len(next.Request))
		switch op := commands.ByNumber(next.Operation); {
		case errors.Is(err, errEnded):
			return nil
		case err != nil:
			s.replies.answer(t, nil, err)
		case refusal != nil:
			s.replies.answer(t, nil, refusal)
		case next.Operation == ping:
			reply, err := s.service.Ping()
			s.replies.answer(t, reply, err)
		case op == nil:
			s.replies.answer(t, nil, commands.Validation.Errorf("no operation has the number %d; upgrade the server", next.Operation))
		default:
			s.start(t, api.Call{Op: op, Caller: caller, Body: next.Request})
		}
	}
	if errors.Is(refusal, commands.Unauthenticated) {
		return refusal
	}
	return nil
}

func (s *session) start(t openCall, call api.Call) {
	if call.Op.Kind != commands.KindWrite || call.Op.Dispatch {
		call.Body = bytes.Clone(call.Body) // While it waits, it must not keep the whole message.
	}
	request, err := s.service.Accept(call)
	if err != nil {
		s.replies.answer(t, nil, err)
		return
	}
	switch request.Route() {
	case api.Submitted:
		request.Submit(api.Sender{Session: s.order, Open: t.ahead}, func(reply []byte, err error) { s.replies.answer(t, reply, err) })
	case api.Batched:
		s.startOne.Do(s.startReaders)
		select {
		case s.reads <- read{request, t}:
		case <-s.ctx.Done():
		}
	case api.Blocking:
		s.startBlocking(t, request)
	}
}

// startReaders starts goroutines that keep their grown stacks. While one waits at its read barrier,
// another can serve.
func (s *session) startReaders() {
	s.reads = make(chan read, 4*maxReadBatch)
	for range min(max(runtime.GOMAXPROCS(0), 2), 4) {
		s.hold(callBytes)
		go s.serveReads()
	}
}

func (s *session) serveReads() {
	var requests []*api.Request
	var calls []openCall
	for {
		select {
		case next := <-s.reads:
			requests, calls = append(requests, next.request), append(calls, next.call)
		case <-s.ctx.Done():
			return
		}
		for more := true; more && len(requests) < maxReadBatch; {
			select {
			case next := <-s.reads:
				requests, calls = append(requests, next.request), append(calls, next.call)
			default:
				more = false
			}
		}
		s.service.ReadAll(s.ctx, requests, func(i int, reply []byte, err error) {
			s.replies.answer(calls[i], reply, err)
			s.replies.awaitSpace()
		})
		clear(requests)
		requests, calls = requests[:0], calls[:0]
	}
}

func (s *session) startBlocking(t openCall, request *api.Request) {
	// It may wait for a minute, so it must not count toward what holds up later calls.
	t, size := s.replies.setAside(t)
	if size += callBytes; !s.conn.account.Fits(size) {
		s.replies.answer(t, nil, api.Busy())
		return
	}
	s.hold(size)
	ctx, cancel := context.WithCancel(s.ctx)
	s.mu.Lock()
	s.waiting[t.tag] = cancel
	s.mu.Unlock()
	go func() {
		defer s.hold(-size)
		defer cancel()
		reply, err := request.Do(ctx)
		s.mu.Lock()
		delete(s.waiting, t.tag)
		s.mu.Unlock()
		s.replies.answer(t, reply, err)
	}()
}

// cancel ends a call's waiting. A command that is on its way to the log gets its real outcome.
func (s *session) cancel(tag uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.waiting[tag]; cancel != nil {
		cancel()
	}
}
