package raftnode

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
)

var errBehind = fmt.Errorf("%w: this node is still catching up; use another member, or try again shortly", ErrUnavailable)

// ReadBarrier returns once this node has applied all that was committed before the call, with a time
// that is not behind the leader's at the call. It writes nothing. The error is that of ctx, or
// matches ErrUnavailable.
func (n *Node) ReadBarrier(ctx context.Context) (leaderNow time.Time, err error) {
	if err := n.barrier.pass(ctx); err != nil {
		return time.Time{}, err
	}
	return n.Now(), n.CheckReplica()
}

// WaitApplied returns once this node has applied the entry at index. The error is that of ctx, or
// matches ErrUnavailable if the node stops, or applies nothing for some seconds.
func (n *Node) WaitApplied(ctx context.Context, index uint64) error {
	for {
		before := n.replica.Index.Load()
		if err := n.barrier.waitApplied(ctx, index, membership.AnswerWait); err != errBehind || n.replica.Index.Load() == before { //nolint:errorlint // Never wrapped.
			return err
		}
	}
}

// readBarrier makes reads linearizable by Raft's read index.
type readBarrier struct {
	cluster *membership.Cluster
	applied *watch.Counter
	stopped <-chan struct{}
	rounds  rounds
	// quickest is the voter whose answer last completed a quorum.
	quickest atomic.Pointer[raft.ServerID]
}

func (b *readBarrier) pass(ctx context.Context) error {
	r := b.rounds.join()
	select {
	case <-r.done:
	case <-b.stopped:
		return errStopped
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.err != nil {
		return r.err
	}
	// INVARIANT(barrier-waits-for-apply): What the leader has committed is visible here on return.
	return b.waitApplied(ctx, r.index, membership.AnswerWait)
}

func (b *readBarrier) waitApplied(ctx context.Context, index uint64, limit time.Duration) error {
	grown := b.applied.Below(index)
	if grown == nil {
		return nil
	}
	for overdue := time.After(limit); grown != nil; grown = b.applied.Below(index) {
		select {
		case <-grown:
		case <-overdue:
			return errBehind
		case <-b.stopped:
			return errStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *readBarrier) run(ctx context.Context) {
	for {
		select {
		case <-b.rounds.wake:
			r := b.rounds.begin()
			r.index, r.err = b.readIndex(ctx)
			close(r.done)
		case <-ctx.Done():
			return
		}
	}
}

// round is one request for a read index, shared by all reads that arrived before it was made.
type round struct {
	done  chan struct{}
	index uint64 // All that was committed before the round began is at or below it.
	err   error
}

type rounds struct {
	wake watch.Signal

	mu   sync.Mutex
	next *round
}

func (rs *rounds) join() *round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.next == nil {
		rs.next = &round{done: make(chan struct{})}
		rs.wake.Notify()
	}
	return rs.next
}

// INVARIANT(late-read-own-round): A round that has begun takes no newcomers. Its answer could
// predate a write that they have seen.
func (rs *rounds) begin() *round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.next
	rs.next = nil
	return r
}
