package membership

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// readyContact is how long a node stays ready without word from a leader.
const readyContact = 2 * time.Second

// Joiner makes its node a voter at the right address, in a cluster that exists or in a new one.
type Joiner struct {
	*Admin
	// CatchUp returns once the node has applied all that was committed before the call.
	CatchUp func() error

	caughtUp time.Time // When CatchUp succeeded. Only Step uses it.
	started  atomic.Bool
}

// Ready reports whether this node votes, has caught up since it started, and hears from a leader.
func (j *Joiner) Ready() bool {
	return j.started.Load() && j.Leader().ID != "" && j.Contact() < readyContact && j.committed().votes(j.ID)
}

// Step takes the next step, if one is needed. Its only error is ErrRemoved.
func (j *Joiner) Step() error {
	enrolled := j.enroll()
	if j.wasRemoved(enrolled) {
		return ErrRemoved
	}
	self, listed := j.Members().find(j.ID)
	if listed && !j.started.Load() && enrolled.JoinedAt != 0 && j.Leader().ID != "" {
		j.started.Store(j.start())
	}
	if self == Voter(j.ID, j.Addr) || !listed && enrolled.JoinedAt != 0 {
		return nil
	}
	leader, found := j.findLeader(enrolled)
	if !found {
		if j.Raft.LastIndex() == 0 {
			j.bootstrap()
		}
		return nil
	}
	request := joinRequest{ID: j.ID, Addr: j.Addr, CaughtUp: !j.caughtUp.IsZero(), MaxVersion: j.MaxVersion}
	if err := j.askOnce(j.ctx, leader, adminRequest{Join: &request}); err != nil && j.Clock.Uptime() > LostAfter {
		j.Logger.Lasting(slog.LevelWarn, "this node cannot take its place in the cluster yet", "error", err)
	}
	return nil
}

// start reports whether the node has caught up, also with a raise of the version that is due.
func (j *Joiner) start() bool {
	if j.caughtUp.IsZero() {
		if j.CatchUp() != nil {
			return false
		}
		j.noteQuorum()
		j.caughtUp = time.Now()
	}
	_, due := j.dueVersion()
	// INVARIANT(ready-after-the-raise): A new or restored cluster serves at its newest version. The
	// wait has an end, since the leader may not reach a member that this node has heard.
	return !due || time.Since(j.caughtUp) > LostAfter
}

// enroll stores what the node has learnt about its membership.
func (j *Joiner) enroll() raftlog.Enrollment {
	enrolled, committed := j.Log.Stable().Get().Enrollment, j.committed()
	if _, member := committed.find(j.ID); member && enrolled.JoinedAt == 0 {
		enrolled.JoinedAt = committed.index
	}
	if leader, ok := j.Directory.Get(j.Leader().ID); ok && !leader.Empty {
		enrolled.Cluster = leader.Cluster // A founder may have had another list in mind.
	}
	j.Log.Stable().Enroll(enrolled)
	return enrolled
}

// wasRemoved looks for a committed configuration that leaves this node out, after one that held it.
func (j *Joiner) wasRemoved(enrolled raftlog.Enrollment) bool {
	// INVARIANT(removed-node-stays-out): A node that was removed or replaced stops. It would
	// otherwise join again, in the place of its successor.
	return enrolled.JoinedAt != 0 && slices.ContainsFunc(append(j.Directory.fresh(), &Heard{Report: j.Report()}), func(h *Heard) bool {
		_, member := h.Members.find(j.ID)
		return h.Cluster == enrolled.Cluster && h.ConfigIndex > enrolled.JoinedAt && !member
	})
}

// findLeader returns the leader of this node's cluster. An empty node takes the one that it finds.
func (j *Joiner) findLeader(enrolled raftlog.Enrollment) (peer.Target, bool) {
	if leader := j.Leader().ID; leader != "" {
		return j.Locate(leader), true
	}
	others := slices.DeleteFunc(j.Directory.fresh(), func(h *Heard) bool { return h.Empty })
	ours := func(h *Heard) bool { return h.Cluster == enrolled.Cluster }
	bound := j.Raft.LastIndex() > 0 || slices.ContainsFunc(others, ours)
	for _, h := range others {
		if h.Leader.Addr != "" && (ours(h) || !bound) {
			j.Log.Stable().Enroll(raftlog.Enrollment{Cluster: h.Cluster, JoinedAt: enrolled.JoinedAt})
			return h.Leader, true
		}
	}
	return peer.Target{}, false
}
