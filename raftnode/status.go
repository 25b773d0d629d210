package raftnode

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

// Member describes one member of the cluster.
type Member struct {
	Name  string
	Voter bool
	// Raft, GRPC and HTTP are advertised addresses. The last two, Release and MaxVersion are empty
	// for a member that has not been heard from.
	Raft, GRPC, HTTP string
	Release          string
	MaxVersion       uint32
	Reachable        bool
	// Lag counts the entries that it has yet to apply.
	Lag uint64
	// Diverged is the entry that it decided otherwise than other members, or 0.
	Diverged uint64
	Storage
}

// Storage is how a member's disk is doing.
type Storage = membership.Storage

// Status is the cluster as one node finds it.
type Status struct {
	// Leader is a member's name, or empty when there is none.
	Leader  string
	Members []Member // In name order.
}

// Status asks every member how it is. It works without a leader, and takes a second at most.
func (n *Node) Status(ctx context.Context) (Status, error) {
	asking, cancel := context.WithTimeout(ctx, membership.FreshFor)
	defer cancel()
	c, list := n.cluster, n.cluster.Members().ByName()
	status := Status{Members: make([]Member, len(list))}
	// What was applied here before the question is the yardstick, so a busy cluster shows no lag
	// that is only the time between two answers.
	ahead := n.replica.Index.Load()
	if leader, ok := c.Directory.Get(c.Leader().ID); ok {
		ahead = max(ahead, leader.Applied)
	}
	list.Each(func(i int, id raft.ServerID) {
		reachable := id == c.ID || n.gossip.Exchange(asking, c.Locate(id)) == nil
		last := membership.Report{Self: membership.Self{Addr: membership.Addr(list[i])}}
		if h, ok := c.LastReport(id); ok {
			last = h.Report
		}
		status.Members[i] = Member{
			Name: peer.Name(id), Voter: list[i].Suffrage == raft.Voter, Raft: last.Addr, GRPC: last.GRPC, HTTP: last.HTTP,
			Release: last.Release, MaxVersion: last.MaxVersion, Reachable: reachable, Lag: ahead - min(ahead, last.Applied), Diverged: last.Diverged,
			Storage: last.Storage,
		}
	})
	status.Leader = peer.Name(c.Leader().ID)
	return status, ctx.Err()
}

// Leader returns the gRPC address, if it is known, of the member that this node believes to lead.
func (n *Node) Leader() (grpc string, exists bool) {
	id := n.cluster.Leader().ID
	if id == n.cluster.ID {
		return n.cfg.GRPC, true
	} else if h, ok := n.cluster.Directory.Get(id); ok {
		return h.GRPC, true
	}
	return "", id != ""
}

// Stats holds figures for metrics.
type Stats struct {
	Leader                                     bool
	Term, LastIndex, CommitIndex, AppliedIndex uint64
	// Diverged is the entry that this node decided otherwise than other members, or 0.
	Diverged uint64
	// These count since this node started.
	LeaderChanges, SnapshotsSent, SnapshotsInstalled uint64
	// WaitingBytes is the size of this node's unanswered commands.
	WaitingBytes, LogBytes, FreeBytes int64
	Storage
}

// Stats returns figures for metrics.
func (n *Node) Stats() Stats {
	r := n.cluster.Raft
	return Stats{
		Leader: n.IsLeader(), Term: r.CurrentTerm(),
		LastIndex: r.LastIndex(), CommitIndex: r.CommitIndex(), AppliedIndex: n.replica.Index.Load(), Diverged: n.divergence.finding().Index,
		LeaderChanges: n.cluster.LeaderChanges(), SnapshotsSent: n.cluster.Transport.SnapshotsSent.Load(), SnapshotsInstalled: n.replica.Installs(),
		WaitingBytes: n.proposer.queue.size(), LogBytes: n.log.Bytes(), FreeBytes: n.disk.freeBytes.Load(), Storage: n.storage(),
	}
}
