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

// A session carries calls to one node over one stream, until the first failure.
type session struct {
	address string
	conn    *grpc.ClientConn
	// ctx carries the key, and its cause says why the session ended.
	ctx    context.Context
	cancel context.CancelCauseFunc
	wake   watch.Signal

	lastPong     atomic.Pointer[wire.Answer] // the last good answer to a ping
	received     atomic.Bool                 // something has arrived since the monitor last looked
	unhealthy    atomic.Bool                 // the node is silent, or knows no leader
	lastWasBatch atomic.Bool                 // the last message answered several callers

	mu       sync.Mutex
	lastTag  uint64
	open     map[uint64]*call // queued or sent
	queue    []*call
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
	s := &session{address: address, conn: conn, wake: watch.NewSignal(), open: map[uint64]*call{}}
	s.ctx, s.cancel = context.WithCancelCause(metadata.AppendToOutgoingContext(r.ctx, "authorization", "Bearer "+r.dialer.key, wire.AnyOrderKey, "1"))
	r.running.Go(func() {
		defer conn.Close()
		stream, err := conn.NewStream(s.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.SessionPath)
		if err == nil {
			r.running.Go(func() { s.send(stream) })
			err = s.receive(stream, r.followLeader)
		}
		if problem := tlsProblem.Load(); problem != nil {
			s.cancel(problem)
		}
		s.end(fromStatus(address, err))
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

func (s *session) end(cause error) {
	s.cancel(cause)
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

func (s *session) send(stream grpc.ClientStream) {
	var batch wire.Calls
	for {
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return
		}
		if s.lastWasBatch.Load() {
			// The first caller to come back wakes this goroutine. The others are about to run.
			runtime.Gosched()
		}
		if batch.Calls = s.take(batch.Calls[:0]); len(batch.Calls) > 0 && stream.SendMsg(&batch) != nil {
			return // The receiver learns why.
		}
		clear(batch.Calls)
	}
}

func (s *session) take(batch []*wire.Call) []*wire.Call {
	const envelope = 32
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, size := 0, 0
	for _, c := range s.queue {
		if size += len(c.wire.Request) + envelope; size > batchBytes && len(batch) > 0 {
			s.wake.Notify()
			break
		}
		taken++
		if !c.withdrawn {
			c.sent = true
			batch = append(batch, &c.wire)
		}
	}
	s.queue = slices.Delete(s.queue, 0, taken)
	return batch
}

func (s *session) receive(stream grpc.ClientStream, followLeader func(from *session, leader string)) error {
	var message wire.Answers
	for {
		clear(message.Answers)
		message.Answers, message.Leader = message.Answers[:0], ""
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		s.received.Store(true)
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
