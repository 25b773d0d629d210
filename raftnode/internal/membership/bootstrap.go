package membership

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// callWait is a few times as long as members take to call one that is missing.
const callWait = 500 * time.Millisecond

// bootstrap forms a new cluster, if every peer is up and empty and sees the same nodes as this one.
// Just one of them writes the first entry, and the others get it from that one's log.
func (j *Joiner) bootstrap() {
	founders, complete := j.founders()
	if !complete || j.Raft.LastIndex() > 0 {
		return
	}
	var list List
	for _, f := range founders {
		list = append(list, Voter(f.ID, f.Addr))
	}
	list = list.ByName()
	cluster := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, list.Voters())))
	j.Log.Stable().Enroll(raftlog.Enrollment{Cluster: cluster})
	for name, f := range founders {
		if f.ID != j.ID && f.Cluster != cluster {
			if j.Clock.Uptime() > LostAfter {
				j.Logger.Lasting(slog.LevelWarn, "no cluster forms until all peers are up and list the same peers", "waiting_for", name)
			}
			return
		}
	}
	// A node that has voted, for a founder that was then emptied, cannot go back to the first term.
	first := slices.IndexFunc(list, func(s raft.Server) bool { return founders[peer.Name(s.ID)].Term == 0 })
	if first < 0 || list[first].ID != j.ID {
		return
	}
	if err := j.Raft.BootstrapCluster(raft.Configuration{Servers: list}).Error(); err != nil {
		j.Logger.Lasting(slog.LevelWarn, "the cluster could not be formed", "error", err)
		return
	}
	j.Logger.Info("formed a new cluster", "members", len(list))
	_ = j.Transport.Campaign(j.ID) // It only saves the wait for a timeout.
}

// founders returns the reports of this node and its peers by name, if they may form a cluster.
func (j *Joiner) founders() (founders map[string]Report, complete bool) {
	// INVARIANT(first-node-rejoins): A cluster's first node may never have been given peers. Once
	// emptied, it gives the others time to call before it forms a cluster beside theirs.
	if len(j.Peers) == 0 && (j.Clock.Uptime() < callWait || slices.ContainsFunc(j.Directory.fresh(), func(h *Heard) bool { return !h.Empty })) {
		return nil, false
	}
	founders = map[string]Report{peer.Name(j.ID): j.Report()}
	for _, addr := range j.otherPeers() {
		h, up := j.Directory.at(addr)
		// INVARIANT(forms-only-when-all-empty): A peer that is down or has data may belong to a
		// cluster that exists, and a second one would take writes in its place.
		if !up || !h.Empty {
			return nil, false
		}
		name := peer.Name(h.ID)
		if twin, taken := founders[name]; taken && twin.ID != h.ID {
			j.Logger.Lasting(slog.LevelWarn, "two peers have the same name; give each its own", "name", name)
			return nil, false
		}
		founders[name] = h.Report
	}
	return founders, true
}
