package api

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

// dispatcher serves a receive, a claim or an offer over all its tries.
type dispatcher struct {
	*Request
	current  bool             // The node has applied all that was committed before the request.
	receipt  commands.Message // Of the last try, if that went through the log.
	lastWait fsm.Wait         // Of the last try, if that did not.
	standby  *standby
	misses   int // Tries in a row that went through the log for nothing.
}

func (r *Request) dispatch(ctx context.Context) ([]byte, error) {
	d := dispatcher{Request: r}
	done, _, err := d.try(ctx)
	if from, wait := r.waitsFor(); !done && err == nil && wait > 0 {
		err = d.wait(ctx, from, r.started.Add(wait))
	}
	switch {
	case err != nil:
		return nil, err
	case d.receipt != nil:
		return r.handOver(ctx, d.receipt)
	}
	return r.build(ctx, func() ([]byte, error) { return r.service.machine.Empty(r.call, d.lastWait, r.service.node.Now()) })
}

// source is a queue or a group.
type source struct {
	op                                *commands.Operation
	tenant, database, partition, name string
}

// receivers are the waiting receives of which any can watch for all.
type receivers struct {
	source
	keyID string
}

// clone copies the names, which point into a request.
func (s source) clone() source {
	return source{s.op, strings.Clone(s.tenant), strings.Clone(s.database), strings.Clone(s.partition), strings.Clone(s.name)}
}

func (r *Request) waitsFor() (from source, wait time.Duration) {
	meta := r.call.Request.GetMeta()
	from = source{op: r.call.Op, tenant: meta.Tenant, database: meta.Database, partition: meta.Partition}
	switch request := r.call.Request.(type) {
	case *commands.ReceiveRequest:
		from.name, wait = request.Queue, request.Claiming.Wait.AsDuration()
	case *commands.GroupReceiveRequest:
		from.name, wait = request.Group, request.Claiming.Wait.AsDuration()
	case *commands.OfferRequest: // Every caller gets the same page, so none waits its turn.
		from.name, wait = meta.CommandId, request.Wait.AsDuration()
	}
	if receive, ok := r.call.Request.(interface{ GetClaiming() *commands.Claiming }); ok && receive.GetClaiming().AllPartitions {
		from.partition = allPartitions
	}
	return from, wait
}

// allPartitions is no partition's name.
const allPartitions = "\x00"

// wait tries whenever something may have fallen due, and once more at the deadline.
func (d *dispatcher) wait(ctx context.Context, from source, deadline time.Time) (err error) {
	waiting, stop := d.service.untilDrained(ctx)
	defer stop()
	peers := receivers{source: from.clone()}
	// INVARIANT(watchers-share-their-reach): No receive is parked behind one that may not see its work.
	if from.partition == allPartitions {
		peers.keyID = d.call.KeyID
	}
	waiter, done := d.service.idleReceivers.Join(peers), false
	defer func() { waiter.Leave(done) }()
	d.service.metrics.receives.Inc()
	defer d.service.metrics.receives.Dec()

	done, err = d.service.await(waiting, deadline, func() (bool, fsm.Wait, error) {
		if done, err := d.standDown(ctx, from); done || err != nil {
			return done, fsm.Wait{}, err
		}
		done, wait, err := d.try(ctx)
		if done || err != nil {
			return done, wait, err
		}
		if waiter.Park(waiting, deadline); from.op == commands.OpReceiveQueue.Operation && !wait.Limited {
			d.standby = d.service.standbys.offer(from, d.Request)
		}
		return false, wait, nil
	})
	// INVARIANT(riders-are-collected): What a receive claimed beside an enqueue is handed over, however its wait ends.
	if rode, rideErr := d.standDown(ctx, from); rode || rideErr != nil {
		done, err = rode, rideErr
	}
	if !done && err == nil {
		done, _, err = d.try(ctx)
	}
	return err
}

// standDown ends a standby, and reports whether an enqueue has taken the receive along and so answered
// it. Whatever it could claim also wakes it.
func (d *dispatcher) standDown(ctx context.Context, from source) (done bool, err error) {
	waiting := d.standby
	if d.standby = nil; waiting == nil || d.service.standbys.withdraw(from, waiting) {
		return false, nil
	}
	switch err := d.receive(ctx, <-waiting.answered); {
	case d.madeUpID && errors.Is(err, commands.CommandExpired): // The next try makes up another.
		return false, nil
	case err != nil:
		return false, err
	}
	done, _ = inspect(d.receipt)
	return done, nil
}

// try outlasts an ID that the node made up. Nothing was claimed under it, or there would be no further try.
func (d *dispatcher) try(ctx context.Context) (done bool, wait fsm.Wait, err error) {
	if done, wait, err = d.tryUnderID(ctx); d.madeUpID && errors.Is(err, commands.CommandExpired) {
		d.service.tryReadBarrier(ctx) // It brings the leader's time.
		d.makeUpID()
		return d.tryUnderID(ctx)
	}
	return done, wait, err
}

// tryUnderID goes through the log only if the node's copy promises something.
func (d *dispatcher) tryUnderID(ctx context.Context) (done bool, wait fsm.Wait, err error) {
	ready, wait, err := d.peek(ctx)
	// INVARIANT(idle-receive-writes-nothing): With nothing to claim, nothing enters the log.
	if !ready {
		d.receipt, d.misses, d.lastWait = nil, 0, wait
		return false, wait, err
	}
	for began := time.Now(); ; {
		if err := d.propose(ctx); err != nil {
			return false, wait, err
		}
		found, incomplete := inspect(d.receipt)
		if found {
			return true, wait, nil
		}
		if !incomplete || ctx.Err() != nil || time.Since(began) > maxCatchUp {
			break
		}
	}
	// Another receiver was faster, a group passed events that it leaves out, or the leader's clock
	// is a little behind this node's estimate.
	d.misses++
	return false, fsm.Wait{Due: d.service.node.Now().Add(time.Duration(min(d.misses-1, 5)) * time.Millisecond)}, nil
}

func (d *dispatcher) peek(ctx context.Context) (ready bool, wait fsm.Wait, err error) {
	s := d.service
	ready, wait, err = s.machine.PeekReady(ctx, d.call, s.node.Now())
	// INVARIANT(receive-sees-earlier-commits): A copy that may be behind never turns a receive away.
	if ready || d.current {
		return ready, wait, err
	}
	if _, err := s.node.ReadBarrier(ctx); err != nil {
		return false, wait, err
	}
	d.current = true
	return d.peek(ctx)
}

// propose returns once this node has applied the request, even if the caller has gone: whatever was
// claimed must be handed over, or released.
func (d *dispatcher) propose(ctx context.Context) error {
	command, err := d.command()
	if err != nil {
		return err
	}
	result, err := d.service.node.Propose(context.WithoutCancel(ctx), command)
	return d.receive(ctx, logAnswer{result, err})
}

// receive takes the log's answer to the request.
func (d *dispatcher) receive(ctx context.Context, answer logAnswer) error {
	encoded, err := d.outcome(answer.Result, answer.err)
	if err != nil {
		return err
	}
	d.receipt, d.claims = d.call.Op.NewReply(), encoded
	// INVARIANT(bodies-follow-the-claim): Bodies are read from a copy that holds their claims.
	if err := errors.Join(d.receipt.UnmarshalVTUnsafe(encoded), d.service.node.WaitApplied(context.WithoutCancel(ctx), answer.Index)); err != nil {
		return d.unknownOutcome(err)
	}
	d.current = true
	return nil
}

// inspect says whether a receipt is an answer, and if not, whether its search stopped short.
func inspect(receipt commands.Message) (found, incomplete bool) {
	switch r := receipt.(type) {
	case *commands.Deliveries:
		return len(r.Deliveries) > 0, r.GetIncomplete()
	case *commands.EventDeliveries:
		return len(r.Deliveries) > 0, r.GetIncomplete()
	case *commands.Offer:
		return r.Token != "", r.GetIncomplete()
	}
	return true, false
}
