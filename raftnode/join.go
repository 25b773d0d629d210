package raftnode

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/peer"
	"github.com/keyload/keyload/raftnode/raftlog"
)

// callWait is a few times as long as members take to call one that is missing.
const callWait = 500 * time.Millisecond

// settle takes the next step towards being a voter at the right address.
func (n *Node) settle() {
	stable := n.log.Stable()
	standing, committed := stable.Standing(), n.committed.Load()
	if _, member := committed.find(n.id); member && standing.JoinedAt == 0 {
		standing.JoinedAt = committed.index
	}
	if leader, ok := n.roster.get(n.reign.Load().leader); ok && !leader.Empty {
		standing.Cluster = leader.Cluster // A founder may have had another list in mind.
	}
	stable.SetStanding(standing)
	if n.wasRemoved(standing) {
		n.fail(ErrRemoved)
		return
	}
	self, listed := n.members().find(n.id)
	if listed && !n.caughtUp.Load() && standing.JoinedAt != 0 && n.reign.Load().leader != "" {
		_, err := n.ReadBarrier(n.ctx)
		n.noteQuorum()
		n.caughtUp.Store(err == nil)
	}
	if self == voter(n.id, n.cfg.Advertise) || !listed && standing.JoinedAt != 0 {
		return
	}
	leader, found := n.findLeader(standing)
	if !found {
		if n.raft.LastIndex() == 0 {
			n.found()
		}
		return
	}
	request := joinRequest{ID: n.id, Addr: n.cfg.Advertise, CaughtUp: n.caughtUp.Load()}
	if err := n.askOnce(n.ctx, leader, order{Join: &request}); err != nil && time.Since(n.clock.start) > lostAfter {
		n.warn("this node cannot take its place in the cluster yet", "error", err)
	}
}

// wasRemoved looks for a committed configuration that leaves this node out, after one that held it.
func (n *Node) wasRemoved(standing raftlog.Standing) bool {
	// INVARIANT(removed-node-stays-out): A node that was removed or replaced stops. It would
	// otherwise join again, in the place of its successor.
	return standing.JoinedAt != 0 && slices.ContainsFunc(append(n.roster.fresh(), &heard{report: n.report()}), func(h *heard) bool {
		_, member := h.Members.find(n.id)
		return h.Cluster == standing.Cluster && h.ConfigIndex > standing.JoinedAt && !member
	})
}

// findLeader returns the leader of this node's cluster. An empty node takes the one that it finds.
func (n *Node) findLeader(standing raftlog.Standing) (peer.Target, bool) {
	if leader := n.reign.Load().leader; leader != "" {
		return n.locate(leader), true
	}
	others := slices.DeleteFunc(n.roster.fresh(), func(h *heard) bool { return h.Empty })
	ours := func(h *heard) bool { return h.Cluster == standing.Cluster }
	bound := n.raft.LastIndex() > 0 || slices.ContainsFunc(others, ours)
	for _, h := range others {
		if h.Leader.Addr != "" && (ours(h) || !bound) {
			n.log.Stable().SetStanding(raftlog.Standing{Cluster: h.Cluster, JoinedAt: standing.JoinedAt})
			return h.Leader, true
		}
	}
	return peer.Target{}, false
}

// found forms a new cluster, if every peer is up and empty and sees the same nodes as this one.
// Just one of them writes the first entry, and the others get it from that one's log.
func (n *Node) found() {
	// INVARIANT(first-node-rejoins): A cluster's first node may never have been given peers. Once
	// emptied, it gives the others time to call before it forms a cluster beside theirs.
	if len(n.cfg.Peers) == 0 && (time.Since(n.clock.start) < callWait || slices.ContainsFunc(n.roster.fresh(), func(h *heard) bool { return !h.Empty })) {
		return
	}
	founders := map[string]report{n.cfg.Name: n.report()}
	for _, addr := range n.cfg.otherPeers() {
		h, up := n.roster.at(addr)
		// INVARIANT(forms-only-when-all-empty): A peer that is down or has data may belong to a
		// cluster that exists, and a second one would take writes in its place.
		if !up || !h.Empty {
			return
		}
		if twin, taken := founders[nameOf(h.ID)]; taken && twin.ID != h.ID {
			n.warn("two peers have the same name; give each its own", "name", nameOf(h.ID))
			return
		}
		founders[nameOf(h.ID)] = h.report
	}
	var list members
	for _, f := range founders {
		list = append(list, voter(f.ID, f.Raft))
	}
	list = list.byName()
	cluster := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, list.voters())))
	if n.raft.LastIndex() > 0 {
		return
	}
	n.log.Stable().SetStanding(raftlog.Standing{Cluster: cluster})
	for _, f := range founders {
		if f.ID != n.id && f.Cluster != cluster {
			if time.Since(n.clock.start) > lostAfter {
				n.warn("no cluster forms until all peers are up and list the same peers", "waiting_for", nameOf(f.ID))
			}
			return
		}
	}
	// A node that has voted, for a founder that was then emptied, cannot go back to the first term.
	first := slices.IndexFunc(list, func(s raft.Server) bool { return founders[nameOf(s.ID)].Term == 0 })
	if first < 0 || list[first].ID != n.id {
		return
	}
	if err := n.raft.BootstrapCluster(raft.Configuration{Servers: list}).Error(); err != nil {
		n.warn("the cluster could not be formed", "error", err)
		return
	}
	n.logger.Info("formed a new cluster", "members", len(list))
	_ = n.transport.Campaign(n.id) // It only saves the wait for a timeout.
}

func newClusterID() string { return rand.Text() }
