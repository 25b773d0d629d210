package raftnode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// Submit sends a command to the leader and calls done exactly once, within a few seconds and
// perhaps before it returns. done must not block. The node owns command from now on, and may send
// it more than once. Commands from one goroutine are first applied in the order of their calls.
//
// The error matches ErrUnavailable or ErrUnknown. On a follower, the entry at index may not be
// applied yet: see WaitApplied.
func (n *Node) Submit(command []byte, done func(outcome []byte, index uint64, err error)) {
	n.proposer.submit(replica.Item{Data: command}, done)
}

// Propose is Submit that waits. If ctx ends first, the error matches both its own and ErrUnknown.
func (n *Node) Propose(ctx context.Context, command []byte) (outcome []byte, index uint64, err error) {
	return n.proposer.propose(ctx, replica.Item{Data: command})
}

// proposer moves a node's commands to the leader's log, one batch at a time: what arrives meanwhile
// makes the next batch, so there is no timer, and order holds across resends.
type proposer struct {
	cluster *membership.Cluster
	replica *replica.Replica
	queue   proposalQueue
	codec   replica.Codec // Only run uses it.
}

func (p *proposer) submit(it replica.Item, done func(outcome []byte, index uint64, err error)) {
	if err := p.queue.add(proposal{Item: it, done: done, since: time.Now()}); err != nil {
		done(nil, 0, err)
	}
}

func (p *proposer) propose(ctx context.Context, it replica.Item) (outcome []byte, index uint64, err error) {
	type answer struct {
		outcome []byte
		index   uint64
		err     error
	}
	if ctx.Err() != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	answered := make(chan answer, 1)
	p.submit(it, func(outcome []byte, index uint64, err error) { answered <- answer{outcome, index, err} })
	select {
	case a := <-answered:
		return a.outcome, a.index, a.err
	case <-ctx.Done():
		return nil, 0, fmt.Errorf("%w: %w", ErrUnknown, ctx.Err())
	}
}

func (p *proposer) run(ctx context.Context) {
	for ctx.Err() == nil {
		leader := p.cluster.Leader()
		if leader.ID != p.cluster.ID {
			p.queue.refuse(func(p *proposal) bool { return p.forwarded }, membership.ErrNotLeader)
		}
		switch {
		case leader.ID == "":
		case leader.ID != p.cluster.ID:
			p.sendBatches(leader, p.forward)
		case p.cluster.Clock.Agreed() && p.replica.Failure() == nil:
			p.sendBatches(leader, p.commit)
		}
		watch.Sleep(leader.Context, membership.RetryPause)
	}
}

// sendFunc answers the batch in flight, or else says whether it may have reached the log.
type sendFunc func(leader *membership.LeaderView, items []replica.Item) (sent, ok bool)

// sendBatches returns when a batch fails, or the leader changes.
func (p *proposer) sendBatches(leader *membership.LeaderView, send sendFunc) {
	var items []replica.Item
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
		p.queue.completeBatch(func(i int) ([]byte, uint64) { return outcomes[i], future.Index() })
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
	p.queue.refuse(func(p *proposal) bool { return p.since.Before(cutoff) }, err)
}
