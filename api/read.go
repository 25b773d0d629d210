package api

import (
	"context"
	"sync"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

func (r *Request) local() bool { return r.call.Request.GetMeta().Consistency == "local" }

func (r *Request) read(ctx context.Context) ([]byte, error) {
	now, err := r.catchUp(ctx)
	if wait := wire.WaitOf(r.call.Request); wait > 0 && err == nil {
		err = r.awaitAnswer(ctx, r.started.Add(wait))
		now = r.service.node.Now()
	}
	if err != nil {
		return nil, err
	}
	return r.readAt(ctx, now)
}

// awaitAnswer returns once the read's answer is final, or at the deadline.
func (r *Request) awaitAnswer(ctx context.Context, deadline time.Time) error {
	s := r.service
	ctx, stop := s.untilDrained(ctx)
	defer stop()
	_, err := s.await(ctx, deadline, func() (bool, fsm.Wait, error) { return s.machine.PeekReady(ctx, r.call, s.node.Now()) })
	return err
}

func (r *Request) readAt(ctx context.Context, now time.Time) ([]byte, error) {
	return r.build(ctx, func() ([]byte, error) { return r.service.machine.Read(ctx, r.call, now) })
}

// maxReplyBuffer bounds the memory, in no account, that a reader holds while its caller stalls.
const maxReplyBuffer = 64 << 10

var replyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// ReadAll serves requests whose route is Batched, in order and behind one read barrier. A reply is valid
// only until done returns.
func (s *Service) ReadAll(ctx context.Context, requests []*Request, done func(i int, reply []byte, err error)) {
	// INVARIANT(batched-reads-pass-barrier): Reads that share a barrier all arrived before it began.
	now, barrierErr := s.node.ReadBarrier(ctx)
	buffer := replyBuffers.Get().(*[]byte)
	defer replyBuffers.Put(buffer)
	for i, r := range requests {
		reply, err := []byte(nil), barrierErr
		if r.call.Spare = *buffer; err == nil {
			reply, err = r.readAt(ctx, now)
		}
		if reply != nil && cap(reply) <= maxReplyBuffer {
			*buffer = reply
		}
		reply, err = r.finish(reply, err)
		done(i, reply, err)
	}
}

// catchUp returns, with the time to read at, once the node's copy is as recent as the request asks.
func (r *Request) catchUp(ctx context.Context) (now time.Time, err error) {
	s := r.service
	// INVARIANT(reads-pass-barrier): A read sees every write that was acknowledged before it, unless
	// it asks for the local copy.
	if r.local() {
		now, err = s.node.Now(), s.checkOwnCopy()
	} else {
		now, err = s.node.ReadBarrier(ctx)
	}
	if position := r.call.Request.GetMeta().MinPosition; err == nil && position > 0 {
		err = s.reach(ctx, position)
		now = s.node.Now()
	}
	return now, err
}

func (s *Service) reach(ctx context.Context, position uint64) error {
	ctx, stop := s.untilDrained(ctx)
	defer stop()
	var status fsm.Status
	reached, err := s.await(ctx, time.Now().Add(maxCatchUp), func() (done bool, _ fsm.Wait, err error) {
		status, err = s.machine.Status()
		return status.Position >= position, fsm.Wait{Topics: []watch.Topic{fsm.AnyChange}}, err
	})
	if err == nil && !reached {
		err = commands.Unavailable.Errorf("the node is at position %d, short of min_position %d; try again, on this node or another", status.Position, position)
	}
	return err
}

// tryReadBarrier catches up if that is quick, for those who can do without.
func (s *Service) tryReadBarrier(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recheckInterval)
	defer cancel()
	_, _ = s.node.ReadBarrier(ctx)
}
