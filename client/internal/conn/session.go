package conn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

// batchBytes is where a message stops taking more calls. A larger call travels alone.
const batchBytes = 512 << 10

var errSwitched = errors.New("the client has moved to another node")

// A session carries calls to one address, until the first failure.
type session struct {
	address string
	conn    *grpc.ClientConn
	// ctx carries the key, and its cause says why the session ended.
	ctx    context.Context
	cancel context.CancelCauseFunc
	wake   watch.Signal

	lastPong     atomic.Pointer[wire.Pong] // the last good answer to a ping
	received     atomic.Bool               // something has arrived since the monitor last looked
	unhealthy    atomic.Bool               // the node is silent, or knows no leader
	proxied      atomic.Bool               // a proxy stands before the node
	lastWasBatch atomic.Bool               // the last message answered several callers

	mu       sync.Mutex
	lastTag  uint64
	open     map[uint64]*call // queued or sent
	queue    []*call
	legs     []*leg // oldest first
	streams  int
	draining bool
}

// A call is one attempt at a request.
type call struct {
	wire wire.Call
	// done receives the answer, or nil if the session ended.
	done chan *wire.Answer
	// These are guarded by the session's lock.
	sent, withdrawn bool
}

var callPool = sync.Pool{New: func() any { return &call{done: make(chan *wire.Answer, 1)} }}

// openSession connects in the background. Calls can be queued at once.
func (r *router) openSession(address string) (*session, error) {
	var tlsProblem atomic.Pointer[commands.Problem]
	conn, err := r.dialer.dial(address, &tlsProblem)
	if err != nil {
		return nil, err
	}
	s := &session{address: address, conn: conn, wake: watch.NewSignal(), open: map[uint64]*call{}, legs: []*leg{{}}}
	s.ctx, s.cancel = context.WithCancelCause(metadata.AppendToOutgoingContext(r.ctx, "authorization", "Bearer "+r.dialer.key, wire.AnyOrderKey, "1"))
	fail := func(err error) {
		if problem := tlsProblem.Load(); problem != nil {
			s.cancel(problem)
		}
		s.cancel(fromStatus(address, err))
	}
	open := func(l *leg) (err error) {
		if l.stream, err = conn.NewStream(s.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.SessionPath); err == nil {
			r.running.Go(func() {
				if err := s.receive(l, r.followLeader); !s.endLeg(l, err) {
					fail(err)
				}
			})
		}
		return err
	}
	r.running.Go(func() {
		defer conn.Close()
		err := open(s.legs[0])
		if err == nil {
			err = s.send(open)
		}
		fail(err)
		s.end()
	})
	return s, nil
}

// fromStatus returns the Problem that a node sent, or else describes a failure of the transport.
func fromStatus(address string, err error) error {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if problem, ok := detail.(*commands.Problem); ok {
			return problem
		}
	}
	return fmt.Errorf("%s: %s", address, s.Message())
}

func (s *session) alive() bool { return s != nil && s.ctx.Err() == nil }

func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.open {
		c.done <- nil
	}
	s.open, s.queue = nil, nil
}

// start queues a call, whose done channel will receive once unless it is withdrawn.
func (s *session) start(operation uint32, request []byte) *call {
	c := callPool.Get().(*call)
	c.wire.Operation, c.wire.Request, c.sent = operation, request, false
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		c.done <- nil
		return c
	}
	s.lastTag++
	c.wire.Tag = s.lastTag
	s.open[s.lastTag] = c
	s.enqueue(c)
	return c
}

// recycle takes back a call that was answered, and that the sender has therefore finished with.
func (c *call) recycle() {
	c.wire.Request = nil
	callPool.Put(c)
}

func (s *session) enqueue(c *call) {
	if s.queue = append(s.queue, c); len(s.queue) == 1 {
		s.wake.Notify()
	}
}

// interrupt asks the node to stop waiting on behalf of a call, which is still answered.
func (s *session) interrupt(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[c.wire.Tag] == c {
		s.enqueue(&call{wire: wire.Call{Tag: c.wire.Tag, Cancel: true}})
	}
}

// withdraw gives up a call, and reports whether it may have reached the node. If not, it never will.
func (s *session) withdraw(c *call) (sent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[c.wire.Tag] == c && c.sent {
		s.enqueue(&call{wire: wire.Call{Tag: c.wire.Tag, Cancel: true}})
	}
	delete(s.open, c.wire.Tag)
	// INVARIANT(withdrawn-call-never-sent): A call that is reported as not applied is never sent
	// afterwards.
	c.withdrawn = true
	return c.sent
}

// send returns once the session has ended, or a leg cannot be opened.
func (s *session) send(open func(*leg) error) error {
	var batch wire.Calls
	for {
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
		if s.lastWasBatch.Load() {
			// The first caller to come back wakes this goroutine. The others are about to run.
			runtime.Gosched()
		}
		var l *leg
		if batch.Calls, l = s.take(batch.Calls[:0]); l != nil && l.stream == nil {
			if err := open(l); err != nil {
				return err
			}
		}
		if l != nil {
			_ = l.stream.SendMsg(&batch) // The receiver learns of a failure, and why.
		}
		clear(batch.Calls)
		if s.proxied.Load() {
			for _, finished := range s.takeFinishedLegs() {
				_ = finished.stream.CloseSend()
			}
		}
	}
}

// take returns the next message's calls, and its leg unless there are none.
func (s *session) take(batch []*wire.Call) (_ []*wire.Call, on *leg) {
	const envelope = 32
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, total := 0, 0
	for _, c := range s.queue {
		if !c.withdrawn {
			size := len(c.wire.Request) + envelope
			l := s.legFor(&c.wire, size)
			if total += size; on != nil && (total > batchBytes || l != on) {
				s.wake.Notify()
				break
			}
			l.add(&c.wire, size)
			c.sent, on, batch = true, l, append(batch, &c.wire)
		}
		taken++
	}
	s.queue = slices.Delete(s.queue, 0, taken)
	return batch, on
}

func (s *session) receive(l *leg, followLeader func(from *session, leader string)) error {
	// A node does not name itself, and proxies do.
	if header, _ := l.stream.Header(); len(header.Get("server")) > 0 {
		s.proxied.Store(true)
	}
	var message wire.Answers
	for {
		clear(message.Answers)
		message.Answers, message.Leader = message.Answers[:0], ""
		if err := l.stream.RecvMsg(&message); err != nil {
			return err
		}
		s.lastWasBatch.Store(len(message.Answers) > 1)
		if message.Leader != "" {
			followLeader(s, message.Leader)
		}
		s.mu.Lock()
		for _, answer := range message.Answers {
			if c := s.open[answer.Tag]; c != nil {
				delete(s.open, answer.Tag)
				c.done <- answer
			}
		}
		s.noteAnswers(l, len(message.Answers))
		s.mu.Unlock()
	}
}

// addStreams counts the server streams that share the connection.
func (s *session) addStreams(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams += n
}

// drain lets the session finish what it carries.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
}

func (s *session) state() (busy, draining bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)+s.streams > 0, s.draining
}
