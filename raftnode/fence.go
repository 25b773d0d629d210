package raftnode

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
	"github.com/keyload/keyload/raftnode/raftlog"
)

// hedgeAfter is how long a leader waits for just enough voters before it asks the rest too.
const hedgeAfter = 5 * time.Millisecond

var errBehind = fmt.Errorf("%w: this node is still catching up; use another member, or try again shortly", ErrUnavailable)

// round is one question to the leader, shared by all reads that arrived before it was put.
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

// ReadBarrier returns once this node has applied all that was committed before the call, with a time that
// is not behind the leader's at the call. It writes nothing. The error is that of ctx, or matches
// ErrUnavailable.
func (n *Node) ReadBarrier(ctx context.Context) (leaderNow time.Time, err error) {
	r := n.rounds.join()
	select {
	case <-r.done:
	case <-n.done:
		return time.Time{}, errStopped
	case <-ctx.Done():
		return time.Time{}, ctx.Err()
	}
	if r.err != nil {
		return time.Time{}, r.err
	}
	// INVARIANT(fence-waits-for-apply): What the leader has committed is visible here on return.
	if err := n.waitApplied(ctx, r.index, answerWait); err != nil {
		return time.Time{}, err
	}
	return n.Now(), nil
}

// WaitApplied returns once this node has applied the entry at index. The error is that of ctx, or
// matches ErrUnavailable if the node stops, or applies nothing for some seconds.
func (n *Node) WaitApplied(ctx context.Context, index uint64) error {
	for {
		before := n.applied.Load()
		if err := n.waitApplied(ctx, index, answerWait); err != errBehind || n.applied.Load() == before { //nolint:errorlint // Never wrapped.
			return err
		}
	}
}

func (n *Node) waitApplied(ctx context.Context, index uint64, limit time.Duration) error {
	grown := n.applied.Below(index)
	if grown == nil {
		return nil
	}
	for overdue := time.After(limit); grown != nil; grown = n.applied.Below(index) {
		select {
		case <-grown:
		case <-overdue:
			return errBehind
		case <-n.done:
			return errStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (n *Node) runRounds() {
	for {
		select {
		case <-n.rounds.wake:
			r := n.rounds.begin()
			r.index, r.err = n.readIndex()
			close(r.done)
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *Node) readIndex() (uint64, error) {
	for deadline := time.Now().Add(leaderWait); n.ctx.Err() == nil && time.Now().Before(deadline); {
		r := n.reign.Load()
		ask := n.askReadIndex
		if r.leader == n.id {
			ask = func(r *reign) (uint64, bool) { return n.confirm(r, "") }
		}
		if r.leader != "" {
			if index, ok := ask(r); ok {
				return index, nil
			}
		}
		watch.Sleep(r.ctx, retryPause)
	}
	return 0, errNoLeader
}

// askReadIndex sends this node's term, which stands for its answer to a probe. With three voters
// that makes a majority, and the leader replies at once.
func (n *Node) askReadIndex(r *reign) (uint64, bool) {
	reply, err := n.network.Call(r.ctx, n.locate(r.leader), kindFence, peer.CallTimeout, varint.Append(nil, n.raft.CurrentTerm()))
	f := varint.NewReader(reply)
	term, index, now := f.Number(), f.Number(), int64(f.Number())
	if err != nil || f.End() != nil {
		return 0, false
	}
	n.clock.observe(now)
	n.transport.Committed(r.leader, term, raftlog.Position{Index: index, Term: term})
	return index, true
}

// answerFence answers nothing if this node cannot show that it leads.
func (n *Node) answerFence(request peer.Request) ([]byte, error) {
	f := varint.NewReader(request.Body)
	term, from, r := f.Number(), raft.ServerID(request.From), n.reign.Load()
	// INVARIANT(newer-term-is-no-witness): A follower that has moved on confirms no older leader.
	if r.leader != n.id || term > r.term {
		return nil, f.End()
	}
	n.transport.Hurry(from)
	index, ok := n.confirm(r, from)
	if !ok {
		return nil, f.End()
	}
	return varint.Append(make([]byte, 0, 24), r.term, index, uint64(n.clock.nanos())), f.End()
}

// established reports whether the leader has applied an entry of its own term. Before that, its
// commit index may be behind what its predecessor acknowledged.
func (n *Node) established(r *reign) bool { return n.store.Applied().Term == r.term }

// confirm returns the commit index, once a majority of the voters has shown, after the call began,
// that no later leader exists. The witness, if any, has shown it already.
func (n *Node) confirm(r *reign, witness raft.ServerID) (index uint64, ok bool) {
	// INVARIANT(new-leader-reads-wait): No read is served from a commit index of an earlier term.
	if !n.established(r) {
		return 0, false
	}
	index = n.raft.CommitIndex()
	voters := n.members().voters()
	others := slices.DeleteFunc(slices.Clone(voters), func(id raft.ServerID) bool { return id == n.id || id == witness })
	missing := quorum(voters) - (len(voters) - len(others))
	// INVARIANT(fence-asks-the-voters): A leader that was replaced unawares serves no read.
	return index, n.probe(r, others, missing) && n.raft.CurrentTerm() == r.term
}

// probe reports whether enough of the voters are still in the leader's term, or an earlier one.
func (n *Node) probe(r *reign, voters []raft.ServerID, enough int) bool {
	if enough <= 0 {
		return true
	}
	if i := slices.Index(voters, r.quickest()); i > 0 {
		voters[0], voters[i] = voters[i], voters[0]
	}
	agreed := make(chan raft.ServerID, len(voters)) // Empty for a voter that does not.
	asked := 0
	askUpTo := func(count int) {
		for ; asked < min(count, len(voters)); asked++ {
			id := voters[asked]
			n.tasks.Go(func() { agreed <- n.probeOne(r, id) })
		}
	}
	askUpTo(enough)
	hedge := time.After(hedgeAfter)
	for answers := 0; answers < len(voters); {
		select {
		case id := <-agreed:
			answers++
			if id == "" {
				askUpTo(len(voters))
			} else if enough--; enough == 0 {
				r.setQuickest(id)
				return true
			}
		case <-hedge:
			askUpTo(len(voters))
		}
	}
	return false
}

func (n *Node) probeOne(r *reign, id raft.ServerID) raft.ServerID {
	reply, err := n.network.Call(r.ctx, n.locate(id), kindProbe, peer.CallTimeout)
	f := varint.NewReader(reply)
	if term := f.Number(); err != nil || f.End() != nil || term > r.term {
		return ""
	}
	return id
}
