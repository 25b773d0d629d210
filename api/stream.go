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

	o := &outlet{Request: r, send: send, kind: Page}
	if tail, ok := r.call.Request.(*commands.TailRequest); ok {
		o.kind, o.limit = Offer, uint64(tail.Limit)
	}
	if s.countStream(call.Caller.Principal, 1) > commands.MaxOpenStreams {
		err = commands.Unavailable.Errorf("this principal has %d streams open on this node; close some, or use another node", commands.MaxOpenStreams)
	} else {
		err = o.run(ctx)
	}
	_, err = r.finish(nil, err)
	switch {
	case o.broken != nil:
		return o.broken
	case !o.opened:
		return err
	}
	// INVARIANT(stream-ends-once): An accepted stream ends with one End, even with the memory budget used up.
	return send(Item{End, call.Encoding.Append(nil, &commands.End{Delivered: o.delivered, Error: commands.AsProblem(err)})})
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

// outlet is an open stream.
type outlet struct {
	*Request
	send  func(Item) error
	kind  ItemKind
	limit uint64 // 0 is none.

	opened    bool
	delivered uint64
	broken    error // From send.
}

func (o *outlet) run(ctx context.Context) error {
	s := o.service
	if _, err := o.catchUp(ctx); err != nil {
		return err
	}
	stream, fenced := s.machine.Open(o.call), time.Now()
	look := func() (sent bool, wait fsm.Wait, err error) {
		body, err := o.build(ctx, func() (item []byte, err error) {
			item, wait, err = stream.Next(ctx, s.node.Now())
			return item, err
		})
		if err == nil && !o.opened {
			o.opened = true
			err = o.emit(Item{Kind: Opened})
		}
		if err != nil || body == nil {
			return false, wait, err
		}
		o.delivered++
		return true, wait, o.emit(Item{o.kind, body})
	}
	for o.limit == 0 || o.delivered < o.limit {
		sent, err := s.await(ctx, time.Now().Add(s.limits.Heartbeat), look)
		if err == nil && !sent {
			err = o.emit(Item{Kind: Idle})
		}
		if err != nil {
			return err
		}
		// A node that hears the leader but lags could go on serving the past to a revoked key.
		// Without a leader, the stream lasts until the node counts as cut off.
		if sent && !o.local() && time.Since(fenced) > glance {
			s.tryFence(ctx)
			fenced = time.Now()
		}
	}
	return nil
}

func (o *outlet) emit(item Item) error {
	o.broken = o.send(item)
	return o.broken
}
