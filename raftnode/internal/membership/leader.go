package membership

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/transport"
)

const maxElectionDoublings = 4

// LeaderView is a stretch of time in which this node believes in one leader, or in none.
type LeaderView struct {
	ID   raft.ServerID
	Term uint64
	// Context ends when the node believes otherwise.
	Context context.Context
	end     context.CancelFunc
}

// Leader returns the present view.
func (c *Cluster) Leader() *LeaderView { return c.leader.Load() }

// IsLeader reports whether this node believes that it leads.
func (c *Cluster) IsLeader() bool { return c.Leader().ID == c.ID && c.ctx.Err() == nil }

// Established reports whether this node has applied an entry of the view's term. Before that, a
// leader's commit index may be behind what its predecessor acknowledged.
func (c *Cluster) Established(v *LeaderView) bool { return c.Applied().Term == v.Term }

// LeaderChanges counts the leaders since the node started.
func (c *Cluster) LeaderChanges() uint64 { return c.changes.Load() }

// NeedsFollower reports whether this node leads, and can commit nothing without another's answer.
func (c *Cluster) NeedsFollower() bool {
	// INVARIANT(sync-overlaps-only-replication): A follower, or a leader that votes alone, syncs an
	// entry before it does anything else with it.
	return c.Leader().ID == c.ID && len(c.Members().Voters()) > 1
}

// noteLeader runs on Raft's main loop whenever its leader changes.
func (c *Cluster) noteLeader() {
	c.leaderMu.Lock()
	defer c.leaderMu.Unlock()
	_, leader := c.Raft.LeaderWithID()
	next := &LeaderView{ID: leader, Term: c.Raft.CurrentTerm()}
	next.Context, next.end = context.WithCancel(c.ctx)
	c.leader.Swap(next).end()
	c.paceElections() // A new leader's first heartbeats must not wait as long as a candidate does.
	if leader != "" {
		c.changes.Add(1)
		c.Logger.Info("the cluster has a leader", "leader", peer.Name(leader), "term", next.Term)
	}
}

// paceElections fits Raft's timeouts to the distance of the leader, or with none of the furthest voter.
// Each further election gets more time once two in a row have failed: a vote takes several syncs, which on
// a slow disk can outlast the usual timeout every time. The caller holds leaderMu.
func (c *Cluster) paceElections() {
	v, heartbeat := c.Leader(), transport.ElectionTimeout
	for _, id := range c.Members().Voters() {
		// INVARIANT(timeouts-follow-distance): A member waits several round trips before it gives a leader up.
		if id != c.ID && (id == v.ID || v.ID == "") {
			heartbeat = max(heartbeat, c.Transport.Patience(id))
		}
	}
	election := heartbeat
	if v.ID == "" {
		election = max(election, transport.ElectionTimeout<<min(max(c.Raft.CurrentTerm()-v.Term, 1)-1, maxElectionDoublings))
	}
	if config := c.Raft.ReloadableConfig(); config.HeartbeatTimeout != heartbeat || config.ElectionTimeout != election {
		config.HeartbeatTimeout, config.ElectionTimeout = heartbeat, election
		_ = c.Raft.ReloadConfig(config) // It refuses only timeouts that are out of order.
	}
}

// Contact is the time since a leader, or on the leader a quorum, was last heard, or transport.Never.
func (c *Cluster) Contact() time.Duration {
	silence := c.Transport.LeaderSilence()
	if heard := c.quorumHeard.Load(); heard != nil {
		return min(silence, time.Since(*heard))
	}
	return silence
}

// noteQuorum records when a majority last answered this leader.
func (c *Cluster) noteQuorum() {
	if !c.IsLeader() {
		return
	}
	now, voters := time.Now(), c.Members().Voters()
	silences := make([]time.Duration, len(voters))
	for i, id := range voters {
		if id != c.ID {
			silences[i] = c.Transport.Progress(id).Silence
		}
	}
	slices.Sort(silences)
	if len(voters) > 0 && silences[Quorum(voters)-1] < c.Contact() {
		heard := now.Add(-silences[Quorum(voters)-1])
		c.quorumHeard.Store(&heard)
	}
}
