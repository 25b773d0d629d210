package raftnode

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// hedgeAfter is how long a leader waits for just enough voters before it asks the rest too.
const hedgeAfter = 5 * time.Millisecond

func (b *readBarrier) readIndex(ctx context.Context) (index uint64, err error) {
	for deadline := time.Now().Add(membership.LeaderWait); ctx.Err() == nil && time.Now().Before(deadline); {
		leader, ok := b.cluster.Leader(), false
		if leader.ID == b.cluster.ID {
			index, ok = b.confirm(leader, "")
		} else if leader.ID != "" {
			index, ok = b.askReadIndex(leader)
		}
		if ok {
			return index, nil
		}
		watch.Sleep(leader.Context, membership.RetryPause)
	}
	return 0, membership.ErrNoLeader
}

// askReadIndex sends this node's term, so that the leader need not ask for it. With three voters
// that makes a majority, and the leader replies at once.
func (b *readBarrier) askReadIndex(leader *membership.LeaderView) (uint64, bool) {
	c := b.cluster
	reply, err := c.Network.Call(leader.Context, c.Locate(leader.ID), peer.KindReadIndex, peer.CallTimeout, varint.Append(nil, c.Raft.CurrentTerm()))
	r := varint.NewReader(reply)
	term, index, now := r.Number(), r.Number(), int64(r.Number())
	if err != nil || r.End() != nil {
		return 0, false
	}
	c.Clock.Observe(now)
	c.Transport.Committed(leader.ID, term, raftlog.Position{Index: index, Term: term})
	return index, true
}

// answerReadIndex answers nothing if this node cannot show that it leads.
func (b *readBarrier) answerReadIndex(request peer.Request) ([]byte, error) {
	r := varint.NewReader(request.Body)
	term, from, leader := r.Number(), raft.ServerID(request.From), b.cluster.Leader()
	// INVARIANT(newer-term-is-no-witness): A follower that has moved on confirms no older leader.
	if leader.ID != b.cluster.ID || term > leader.Term {
		return nil, r.End()
	}
	b.cluster.Transport.Hurry(from)
	index, ok := b.confirm(leader, from)
	if !ok {
		return nil, r.End()
	}
	return varint.Append(make([]byte, 0, 24), leader.Term, index, uint64(b.cluster.Clock.Now())), r.End()
}

// confirm returns the commit index, once a majority of the voters has shown, after the call began,
// that no later leader exists. The witness, if any, has shown it already.
func (b *readBarrier) confirm(leader *membership.LeaderView, witness raft.ServerID) (index uint64, ok bool) {
	c := b.cluster
	// INVARIANT(new-leader-reads-wait): No read is served from a commit index of an earlier term.
	if !c.Established(leader) {
		return 0, false
	}
	index = c.Raft.CommitIndex()
	voters := c.Members().Voters()
	others := slices.DeleteFunc(slices.Clone(voters), func(id raft.ServerID) bool { return id == c.ID || id == witness })
	missing := membership.Quorum(voters) - (len(voters) - len(others))
	// INVARIANT(barrier-asks-the-voters): A leader that was replaced unawares serves no read.
	return index, b.askVoters(leader, others, missing) && c.Raft.CurrentTerm() == leader.Term
}

// askVoters reports whether enough of the voters are still in the leader's term, or an earlier one.
func (b *readBarrier) askVoters(leader *membership.LeaderView, voters []raft.ServerID, enough int) bool {
	if enough <= 0 {
		return true
	}
	if quickest := b.quickest.Load(); quickest != nil {
		i := max(slices.Index(voters, *quickest), 0)
		voters[0], voters[i] = voters[i], voters[0]
	}
	agreed := make(chan raft.ServerID, len(voters)) // Empty for a voter that does not.
	asked := 0
	askUpTo := func(count int) {
		for ; asked < min(count, len(voters)); asked++ {
			id := voters[asked]
			b.cluster.Tasks.Go(func() { agreed <- b.askVoter(leader, id) })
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
				b.quickest.Store(&id)
				return true
			}
		case <-hedge:
			askUpTo(len(voters))
		}
	}
	return false
}

func (b *readBarrier) askVoter(leader *membership.LeaderView, id raft.ServerID) raft.ServerID {
	reply, err := b.cluster.Network.Call(leader.Context, b.cluster.Locate(id), peer.KindTerm, peer.CallTimeout)
	r := varint.NewReader(reply)
	if term := r.Number(); err != nil || r.End() != nil || term > leader.Term {
		return ""
	}
	return id
}
