package api

import (
	"context"
	"errors"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

// dispatch serves an operation that hands out work.
func (r *Request) dispatch(ctx context.Context) ([]byte, error) {
	switch request := r.call.Request.(type) {
	case *commands.ReceiveRequest:
		return r.receive(ctx, request.Queue, request.Claiming.Wait.AsDuration())
	case *commands.GroupReceiveRequest:
		return r.receive(ctx, request.Group, request.Claiming.Wait.AsDuration())
	}
	reply, err := r.claim(ctx)
	if err != nil {
		return nil, err
	}
	return r.fill(ctx, reply)
}

// claim proposes the request, and returns its receipt once this node has applied it. A
// caller that cancels still learns what it claimed, so that it can hand that back.
func (r *Request) claim(ctx context.Context) (commands.Message, error) {
	ctx = context.WithoutCancel(ctx)
	command, err := r.command()
	if err != nil {
		return nil, err
	}
	outcome, index, err := r.service.node.Propose(ctx, command)
	encoded, err := r.outcome(outcome, err)
	if err != nil {
		return nil, err
	}
	reply := r.call.Op.NewReply()
	if err := reply.UnmarshalVTUnsafe(encoded); err != nil {
		return nil, r.unsure(err)
	}
	if err := r.service.node.WaitApplied(ctx, index); err != nil {
		return nil, r.unsure(err)
	}
	return reply, nil
}

// fill adds the bodies to a receipt. The claims stand even if it fails, and a replay gets them.
func (r *Request) fill(ctx context.Context, reply commands.Message) ([]byte, error) {
	ctx = context.WithoutCancel(ctx)
	encoded, err := r.build(ctx, func() (commands.Message, error) {
		return reply, r.service.machine.Fill(ctx, r.call, reply, r.service.node.Now())
	})
	if err != nil && (commands.AsProblem(err) == nil || errors.Is(err, commands.Unavailable)) {
		return nil, r.unsure(err)
	}
	return encoded, err
}

func (r *Request) receive(ctx context.Context, name string, wait time.Duration) ([]byte, error) {
	attempts := receiver{Request: r}
	done, _, err := attempts.try(ctx)
	if !done && err == nil && wait > 0 {
		meta := r.call.Request.GetMeta()
		done, err = attempts.wait(ctx, source{r.call.Op, meta.Tenant, meta.Database, meta.Partition, name}, r.started.Add(wait))
	}
	switch {
	case err != nil:
		return nil, err
	case done:
		return r.fill(ctx, attempts.claimed)
	}
	return r.build(ctx, func() (commands.Message, error) { return r.service.machine.Empty(r.call, r.service.node.Now()) })
}

// receiver is a receive over all its tries.
type receiver struct {
	*Request
	current bool             // The node has applied all that was committed before the request.
	claimed commands.Message // The receipt of the last proposal.
}

// try goes through the log for as long as the node's copy promises something. A proposal delivers
// nothing if another receiver was faster, if it only passed events that a group leaves out, or if
// the leader's clock is a little behind this node's estimate.
func (r *receiver) try(ctx context.Context) (done bool, wait fsm.Wait, err error) {
	for misses, began := 0, time.Now(); time.Since(began) < patience; misses++ {
		ready, wait, err := r.look(ctx)
		// INVARIANT(idle-receive-writes-nothing): With nothing to claim, nothing enters the log.
		if !ready || err != nil {
			return false, wait, err
		}
		if r.claimed, err = r.claim(ctx); err != nil || deliveries(r.claimed) > 0 {
			return err == nil, wait, err
		}
		r.current = true
		time.Sleep(time.Duration(min(misses/8, 2)) * time.Millisecond)
	}
	return false, fsm.Wait{Due: r.service.node.Now()}, nil
}

func (r *receiver) look(ctx context.Context) (ready bool, wait fsm.Wait, err error) {
	s := r.service
	ready, wait, err = s.machine.Look(ctx, r.call, s.node.Now())
	// INVARIANT(receive-sees-earlier-commits): A copy that may be behind never turns a receive away.
	if ready || r.current {
		return ready, wait, err
	}
	if _, err := s.node.Fence(ctx); err != nil {
		return false, wait, err
	}
	r.current = true
	return r.look(ctx)
}

// wait tries whenever something may have fallen due, and once more at the deadline.
func (r *receiver) wait(ctx context.Context, from source, deadline time.Time) (done bool, err error) {
	waiting, stop := r.service.untilDrained(ctx)
	defer stop()
	place := r.service.lines.join(from)
	defer func() { place.leave(done) }()

	done, err = r.service.await(waiting, deadline, func() (bool, fsm.Wait, error) {
		done, wait, err := r.try(ctx)
		if !done && err == nil {
			place.standBack(waiting, deadline)
		}
		return done, wait, err
	})
	if !done && err == nil {
		done, _, err = r.try(ctx)
	}
	return done, err
}

func deliveries(reply commands.Message) int {
	if queued, ok := reply.(*commands.Deliveries); ok {
		return len(queued.Deliveries)
	}
	return len(reply.(*commands.EventDeliveries).Deliveries)
}
