package api

import (
	"context"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

// ItemKind says what an Item is. Those with a body are named as their server-sent events are.
type ItemKind string

// The kinds of item.
const (
	Opened ItemKind = "opened" // First, with no body: the stream was accepted.
	Idle   ItemKind = "idle"   // With no body: nothing was sent for Limits.Heartbeat.
	Page   ItemKind = "page"
	Offer  ItemKind = "offer"
	End    ItemKind = "end" // Last, exactly once.
)

// Item is one step of a stream. Its body is the encoded page, offer or end.
type Item struct {
	Kind ItemKind
	Body []byte
}

// Stream serves an operation of KindStream. The next item is made only once send has returned, so
// a slow reader holds one item and nothing else. A stream that is refused returns a Problem and
// sends nothing. After Opened, the only error is that of send.
func (s *Service) Stream(ctx context.Context, call Call, send func(Item) error) error {
	r, err := s.Accept(call)
	if err != nil {
		return err
	}
	ctx, stop := s.untilDrained(ctx)
	defer stop()
	defer s.countStream(call.Caller.Principal, -1)

	st := &openStream{Request: r, send: send, kind: Page}
	if tail, ok := r.call.Request.(*commands.TailRequest); ok {
		st.kind, st.limit = Offer, uint64(tail.Limit)
	}
	if s.countStream(call.Caller.Principal, 1) > commands.MaxOpenStreams {
		err = commands.Unavailable.Errorf("this principal has %d streams open on this node; close some, or use another node", commands.MaxOpenStreams)
	} else {
		err = st.run(ctx)
	}
	_, err = r.finish(nil, err)
	switch {
	case st.broken != nil:
		return st.broken
	case !st.opened:
		return err
	}
	st.end.Error = commands.AsProblem(err)
	// INVARIANT(stream-ends-once): An accepted stream ends with one End, even with the memory budget used up.
	return send(Item{End, call.Encoding.Append(nil, &st.end)})
}

func (s *Service) countStream(principal string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metrics.streams.Add(float64(change))
	open := s.streams[principal] + change
	if s.streams[principal] = open; open == 0 {
		delete(s.streams, principal)
	}
	return open
}

// openStream is an open stream.
type openStream struct {
	*Request
	send  func(Item) error
	kind  ItemKind
	limit uint64 // 0 is none.

	opened bool
	end    commands.End
	broken error // From send.
}

func (st *openStream) run(ctx context.Context) error {
	s := st.service
	if _, err := st.catchUp(ctx); err != nil {
		return err
	}
	stream, lastBarrier := s.machine.Open(st.call), time.Now()
	look := func() (sent bool, wait fsm.Wait, err error) {
		body, err := st.build(ctx, func() (item []byte, err error) {
			item, wait, err = stream.Next(ctx, s.node.Now())
			return item, err
		})
		if err == nil && !st.opened {
			st.opened = true
			err = st.emit(Item{Kind: Opened})
		}
		if err != nil || body == nil {
			return false, wait, err
		}
		stream.NoteSent(&st.end)
		return true, wait, st.emit(Item{st.kind, body})
	}
	for st.limit == 0 || st.end.Delivered < st.limit {
		sent, err := s.await(ctx, time.Now().Add(s.limits.Heartbeat), look)
		if err == nil && !sent {
			err = st.emit(Item{Kind: Idle})
		}
		if err != nil {
			return err
		}
		// A node that hears the leader but lags could go on serving the past to a revoked key.
		// Without a leader, the stream lasts until the node counts as cut off.
		if sent && !st.local() && time.Since(lastBarrier) > recheckInterval {
			s.tryReadBarrier(ctx)
			lastBarrier = time.Now()
		}
	}
	return nil
}

func (st *openStream) emit(item Item) error {
	st.broken = st.send(item)
	return st.broken
}
