package raftnode

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// A Command is a write for the state machine.
type Command struct {
	// Data is the node's from now on.
	Data []byte
	// Session, unless 0, is from NewSession. Its commands are first applied in the order of their calls.
	Session uint64
	// Class is shared by commands that are likely to cost about the same, and there are few classes.
	// They take turns at a busy log. Without a session, commands keep their order within a class.
	Class uint32
	// Bulk commands may fill only half of the node's queue.
	Bulk bool
}

// forwardedClass is that of all that followers forward. They have put it in order themselves.
const forwardedClass = math.MaxUint32

// Result is what a command came to.
type Result struct {
	Outcome []byte
	// Index is that of its entry, which a follower may not have applied yet: see WaitApplied.
	Index uint64
	// Resent says that an earlier try, whose outcome was lost, may have been applied.
	Resent bool
}

// A Rider is another caller's command that goes right behind one, and so shares its entry unless that is full.
type Rider struct {
	Data []byte
	Done func(Result, error)
}

// NewSession returns a number for Command.Session.
func (n *Node) NewSession() uint64 { return n.proposer.sessions.Add(1) }

// Submit sends a command to the leader, perhaps more than once. It calls done exactly once, within a
// few seconds and perhaps before it returns. done must not block. The error matches ErrUnavailable or
// ErrUnknown.
func (n *Node) Submit(command Command, done func(Result, error), riders ...Rider) {
	n.proposer.submit(proposal{Command: command, done: done}, riders...)
}

// Propose is Submit that waits. If ctx ends first, the error matches both its own and ErrUnknown.
func (n *Node) Propose(ctx context.Context, command Command, riders ...Rider) (Result, error) {
	return n.proposer.propose(ctx, proposal{Command: command}, riders...)
}

// proposer moves a node's commands to the leader's log, one batch at a time: what arrives meanwhile
// makes the next batch, so there is no timer, and order holds across resends.
type proposer struct {
	cluster  *membership.Cluster
	replica  *replica.Replica
	queue    proposalQueue
	sessions atomic.Uint64
	codec    replica.Codec // Only run uses it.
}

func (p *proposer) submit(next proposal, riders ...Rider) {
	next.since = time.Now()
	proposals := []proposal{next}
	for _, rider := range riders {
		next.Data, next.done = rider.Data, rider.Done
		proposals = append(proposals, next)
	}
	if err := p.queue.add(proposals...); err != nil {
		for _, refused := range proposals {
			refused.done(Result{}, err)
		}
	}
}

func (p *proposer) propose(ctx context.Context, next proposal, riders ...Rider) (Result, error) {
	type answer struct {
		Result
		err error
	}
	if ctx.Err() != nil && len(riders) == 0 {
		return Result{}, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	answered := make(chan answer, 1)
	next.done = func(result Result, err error) { answered <- answer{result, err} }
	p.submit(next, riders...)
	select {
	case a := <-answered:
		return a.Result, a.err
	case <-ctx.Done():
		return Result{}, fmt.Errorf("%w: %w", ErrUnknown, ctx.Err())
	}
}

// note has every replica told something at one entry, and returns its index.
func (p *proposer) note(ctx context.Context, text string) (index uint64, err error) {
	result, err := p.propose(ctx, proposal{Command: Command{Data: []byte(text)}, note: true})
	return result.Index, err
}

func (p *proposer) run(ctx context.Context) {
	for ctx.Err() == nil {
		leader := p.cluster.Leader()
		if leader.ID != p.cluster.ID {
			p.returnForwarded()
		}
		switch {
		case leader.ID == "":
		case leader.ID != p.cluster.ID:
			p.sendBatches(leader, p.forward)
		case p.cluster.Clock.Agreed() && p.replica.Failure() == nil:
			p.sendBatches(leader, p.commit)
			p.returnForwarded() // Their followers must know of every try.
		}
		watch.Sleep(leader.Context, membership.RetryPause)
	}
}

func (p *proposer) returnForwarded() {
	p.queue.refuse(func(p *proposal) bool { return p.forwarded }, 0, membership.ErrNotLeader)
}

// sendFunc answers the batch in flight, or else says whether it may have reached the log.
type sendFunc func(leader *membership.LeaderView, items []replica.Item) (sent, ok bool)

// sendBatches returns when a batch fails, or the leader changes.
func (p *proposer) sendBatches(leader *membership.LeaderView, send sendFunc) {
	var items []replica.Item
	expired := time.Now()
	for leader.Context.Err() == nil {
		clear(items)
		// A new leader writes an entry even if it is empty. Raft's own never reaches the store.
		if items = p.queue.takeBatch(items[:0]); len(items) == 0 && (leader.ID != p.cluster.ID || p.cluster.Established(leader)) {
			select {
			case <-p.queue.wake:
			case <-leader.Context.Done():
			}
		} else if sent, ok := send(leader, items); !ok {
			p.queue.putBack(sent)
			return
		} else if time.Since(expired) > tickEvery {
			// What entry after entry leaves unrun is nearly always in flight.
			expired = time.Now()
			p.expire()
		}
	}
}

// commit writes the batch as one entry.
func (p *proposer) commit(leader *membership.LeaderView, items []replica.Item) (sent, ok bool) {
	if p.replica.Held() || !p.cluster.LockWrites(leader.Context) {
		return false, false
	}
	defer p.cluster.UnlockWrites()
	header := replica.Header{Version: p.replica.Applied().ClusterVersion(), Time: p.cluster.Clock.Now()}
	future := p.cluster.Raft.Apply(p.codec.Encode(header, items), 0)
	if err := future.Error(); err != nil {
		return !errors.Is(err, raft.ErrNotLeader), false
	}
	outcomes, applied := future.Response().([][]byte)
	if applied {
		p.queue.completeBatch(len(outcomes), func(i int) ([]byte, uint64) { return outcomes[i], future.Index() })
	}
	return true, applied
}

// expire answers the commands that have waited too long.
func (p *proposer) expire() {
	limit, err := membership.AnswerWait, errOverdue
	if p.cluster.Leader().ID == "" {
		limit, err = membership.LeaderWait, membership.ErrNoLeader
	}
	cutoff := time.Now().Add(-limit)
	p.queue.refuse(func(p *proposal) bool { return p.since.Before(cutoff) }, batchGrace, err)
}
