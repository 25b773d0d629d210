package raftnode

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
)

const (
	// transferWait bounds each step of a change of leader.
	transferWait = time.Second
	// readyContact is how long a node stays ready without word from a leader.
	readyContact = 2 * time.Second

	maxElectionDoublings = 4
)

// reign is a stretch of time in which this node believes in one leader, or in none.
type reign struct {
	leader raft.ServerID
	term   uint64
	ctx    context.Context // Ends with the reign.
	end    context.CancelFunc
	voter  atomic.Value // The raft.ServerID that last completed a probe.
}

func (r *reign) quickest() raft.ServerID {
	id, _ := r.voter.Load().(raft.ServerID)
	return id
}

func (r *reign) setQuickest(id raft.ServerID) { r.voter.Store(id) }

// noteLeader runs on Raft's main loop whenever its leader changes.
func (n *Node) noteLeader() {
	n.reignMu.Lock()
	defer n.reignMu.Unlock()
	_, leader := n.raft.LeaderWithID()
	next := &reign{leader: leader, term: n.raft.CurrentTerm()}
	next.ctx, next.end = context.WithCancel(n.ctx)
	if last := n.reign.Swap(next); last != nil {
		last.end()
	}
	if leader != "" {
		n.leaderChanges.Add(1)
		n.logger.Info("the cluster has a leader", "leader", nameOf(leader), "term", next.term)
	}
}

// paceElections gives each further election more time once two in a row have failed. A vote takes
// several syncs, which on a slow disk can outlast the usual timeout every time.
func (n *Node) paceElections() {
	timeout := electionTimeout
	if r := n.reign.Load(); r.leader == "" {
		timeout <<= min(max(n.raft.CurrentTerm()-r.term, 1)-1, maxElectionDoublings)
	}
	if config := n.raft.ReloadableConfig(); config.ElectionTimeout != timeout {
		config.ElectionTimeout = timeout
		_ = n.raft.ReloadConfig(config) // It refuses only timeouts below the heartbeat's.
	}
}

// IsLeader reports whether this node believes that it leads.
func (n *Node) IsLeader() bool { return n.reign.Load().leader == n.id && n.ctx.Err() == nil }

// Leader returns the member that this node believes to lead.
func (n *Node) Leader() (Member, bool) {
	leader := n.reign.Load().leader
	if leader == "" {
		return Member{}, false
	}
	return n.describe(raft.Server{ID: leader, Suffrage: raft.Voter}), true
}

// Contact is the time since a leader, or on the leader a quorum, was last heard. If neither has
// been since the start, it is the longest duration there is.
func (n *Node) Contact() time.Duration {
	silence := n.transport.LeaderSilence()
	if heard := n.quorumHeard.Load(); heard != nil {
		return min(silence, time.Since(*heard))
	}
	return silence
}

// noteQuorum records when a majority last answered this leader.
func (n *Node) noteQuorum() {
	if !n.IsLeader() {
		return
	}
	now, voters := time.Now(), n.members().voters()
	silences := make([]time.Duration, len(voters))
	for i, id := range voters {
		if id != n.id {
			silences[i] = n.transport.Progress(id).Silence
		}
	}
	slices.Sort(silences)
	if len(voters) > 0 && silences[quorum(voters)-1] < n.Contact() {
		heard := now.Add(-silences[quorum(voters)-1])
		n.quorumHeard.Store(&heard)
	}
}

// Ready reports whether this node votes, has caught up since it started, and hears from a leader.
func (n *Node) Ready() bool {
	select {
	case <-n.done:
		return false
	default:
		return n.caughtUp.Load() && n.reign.Load().leader != "" && n.Contact() < readyContact && n.committed.Load().votes(n.id)
	}
}

// Transfer moves leadership to the named member, or to any other if name is empty.
func (n *Node) Transfer(ctx context.Context, name string) error {
	before := n.reign.Load()
	if err := n.ask(ctx, order{Transfer: &name}); err != nil {
		return err
	}
	watch.Poll(ctx, transferWait, func() bool { // So that this node's own Status shows it.
		r := n.reign.Load()
		return r.leader != "" && (r != before || nameOf(r.leader) == name)
	})
	return nil
}

// successor returns the voter that is best placed to lead among those that answer and are wanted.
func (n *Node) successor(wanted func(raft.ServerID) bool) (best raft.ServerID) {
	var furthest uint64
	for _, id := range n.members().voters() {
		if p := n.transport.Progress(id); id != n.id && p.Silence < transferWait && p.Matched >= furthest && wanted(id) {
			best, furthest = id, p.Matched
		}
	}
	return best
}

func anyone(raft.ServerID) bool { return true }

// handOver makes a wanted voter the leader. Raft's own transfer is not used: it can stay marked as
// running after a fault, and then refuses every write.
func (n *Node) handOver(ctx context.Context, wanted func(raft.ServerID) bool) error {
	r := n.reign.Load()
	if r.leader != n.id {
		return errNotLeader
	}
	to := n.successor(wanted)
	if to == "" {
		return fmt.Errorf("%w: no such voter answers the leader; see which members are reachable", ErrRefused)
	}
	holds := func(index uint64) func() bool {
		return func() bool {
			n.transport.Hurry(to)
			return n.transport.Progress(to).Matched >= index
		}
	}
	late := fmt.Errorf("%w: %q did not take over in time; try again", ErrUnavailable, nameOf(to))
	if !watch.Poll(ctx, transferWait, holds(n.raft.LastIndex())) {
		return late
	}
	select {
	case n.writing <- struct{}{}:
		// INVARIANT(failed-transfer-resumes): Writes go on after a transfer, however it ends.
		defer func() { <-n.writing }()
	case <-time.After(transferWait):
		return late
	}
	tookOver := func() bool { return n.reign.Load().leader == to }
	if !watch.Poll(ctx, transferWait, holds(n.raft.LastIndex())) || n.transport.Campaign(to) != nil || !watch.Poll(ctx, transferWait, tookOver) {
		return late
	}
	return nil
}

// checkClock has a leader whose wall clock is wrong give way to one whose clock is right.
func (n *Node) checkClock() {
	skew := n.compareClocks()
	// A pause of this process makes the others' last readings look late, until the next arrive.
	if skew.Abs() <= clockTolerance || watch.Poll(n.ctx, 3*gossipEvery, func() bool { return n.compareClocks().Abs() <= clockTolerance }) {
		return
	}
	n.warn("this node's clock is far from the majority's; correct it", "skew", skew.Round(time.Millisecond))
	// INVARIANT(wrong-clock-steps-down): A node does not go on leading by a clock that is far off.
	if n.IsLeader() {
		_ = n.handOver(n.ctx, func(id raft.ServerID) bool { // The next check tries again.
			h, ok := n.roster.get(id)
			return ok && (time.Duration(n.clock.wallNanos()-h.wallNanos())-skew).Abs() <= clockTolerance
		})
	}
}
