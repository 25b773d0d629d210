package membership

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
)

// maxVersionOf is what a member last said it can run, or 0 if it has not been heard from.
func (c *Cluster) maxVersionOf(id raft.ServerID) uint32 {
	if id == c.ID {
		return c.MaxVersion
	} else if h, ok := c.Directory.Get(id); ok {
		return h.MaxVersion
	}
	return 0
}

// dueVersion returns the version that all members last said they can run, if the cluster's is older.
func (c *Cluster) dueVersion() (version uint32, due bool) {
	members := c.Members()
	version = math.MaxUint32
	for _, s := range members {
		// INVARIANT(raise-waits-for-all): The version rises only as far as every member can follow,
		// whether it votes or not.
		version = min(version, c.maxVersionOf(s.ID))
	}
	return version, len(members) > 0 && version > c.Applied().ClusterVersion()
}

// HoldingBack names the members that cannot run a version, and those that have not lately said
// whether they can.
func (c *Cluster) HoldingBack(version uint32) (older, silent []string) {
	for _, s := range c.Members().ByName() {
		switch h, ok := c.LastReport(s.ID); {
		case ok && h.MaxVersion < version:
			older = append(older, peer.Name(s.ID))
		case !ok || !h.Fresh():
			silent = append(silent, peer.Name(s.ID))
		}
	}
	return older, silent
}

// Raise has a leader raise the cluster's version, if that is due, with the entry that it is given.
// Whatever keeps it from that, the next call tries again.
func (a *Admin) Raise(entry func(version uint32) []byte) {
	version, due := a.dueVersion()
	if !due || !a.IsLeader() || !a.Clock.Agreed() {
		return
	}
	if older, silent := a.HoldingBack(version); len(older)+len(silent) > 0 {
		return
	}
	// INVARIANT(raise-excludes-joining): No member is admitted between the question and the raise.
	a.Changing.Lock()
	defer a.Changing.Unlock()
	leader := a.Leader()
	if leader.ID != a.ID || !a.Established(leader) || !a.askAll(leader.Context) {
		return
	}
	if version, due = a.dueVersion(); !due || !a.LockWrites(leader.Context) {
		return
	}
	defer a.UnlockWrites()
	_ = a.Raft.Apply(entry(version), 0).Error()
}

// askAll reports whether every member has just given a new report.
func (a *Admin) askAll(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, FreshFor)
	defer cancel()
	var silent atomic.Bool
	a.Members().Each(func(_ int, id raft.ServerID) {
		// INVARIANT(raise-asks-anew): A member that has gone since its last report may come back
		// with an older keyload, so it holds the version back.
		if id != a.ID && a.Exchange(ctx, a.Locate(id)) != nil {
			silent.Store(true)
		}
	})
	return !silent.Load()
}
