package raftnode

import (
	"fmt"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/raftlog"
)

const (
	watchEvery = 50 * time.Millisecond
	choreEvery = 200 * time.Millisecond
	// hungAfter is how long one write to the log may take before the node stops.
	hungAfter = 30 * time.Second
	// heldLogFactor is how many times its usual size the log may reach for a follower's sake.
	heldLogFactor = 8
)

// every runs a chore until the node stops. Each has a goroutine, so none waits for another.
func (n *Node) every(interval time.Duration, chore func()) {
	n.tasks.Go(func() {
		for chore(); watch.Sleep(n.ctx, interval); {
			chore()
		}
	})
}

// watch does the chores that never wait, not even for the disk.
func (n *Node) watch() {
	n.expire()
	n.gossip()
	n.noteQuorum()
	n.paceElections()
	n.compareClocks()
	leader, known := n.roster.get(n.reign.Load().leader)
	n.leaderLowDisk.Store(known && leader.LowDisk && leader.ID != n.id)
	if limit := fault.Tune("hung-after", hungAfter); n.vigil.look(time.Now()) > limit {
		n.log.Watch(limit)
	}
}

func (n *Node) tidy() {
	n.log.SyncWatermark(n.raft.CommitIndex())
	n.network.Prune()
	n.roster.prune(n.members())
	n.checkDisk()
}

func (n *Node) checkDisk() {
	free, err := n.folder.freeBytes()
	if err != nil {
		n.warn("the free space on the disk is unknown", "error", err)
		return
	}
	n.freeBytes.Store(free)
	_, full := n.log.Stalled()
	low := free < n.cfg.MinFreeBytes || full || n.store.Stats().Full
	if n.lowDisk.Store(low); low {
		n.warn("the disk is nearly full, so new data is refused; make room", "free_bytes", free)
	}
}

// trimLog cuts the log back to its usual size.
func (n *Node) trimLog() {
	keep := n.cfg.LogBytes
	if n.lowDisk.Load() {
		keep = 0
	}
	through := n.log.Excess(keep)
	if through == 0 {
		return
	}
	if n.IsLeader() {
		first, _ := n.log.FirstIndex()
		for _, s := range n.members() {
			// INVARIANT(log-held-for-install): The entries that follow a snapshot outlast its
			// install, or a follower of a busy leader would need one snapshot after another.
			if p := n.transport.Progress(s.ID); s.ID != n.id && p.Silence < lostAfter && p.Needs+1 >= first {
				through = min(through, max(p.Needs, n.log.Excess(heldLogFactor*keep)))
			}
		}
	}
	// The log's own failures stop the node, and a full disk is reported by checkDisk.
	_ = n.cutLog(min(through, n.applied.Load()))
}

// cutLog drops applied entries.
func (n *Node) cutLog(through uint64) error {
	// INVARIANT(cut-follows-checkpoint): The log is the only durable copy of what is not in a
	// checkpoint.
	if n.store.Durable().Index < through {
		if err := n.store.Checkpoint(); err != nil {
			return fmt.Errorf("write a checkpoint: %w", err)
		}
	}
	return n.log.Cut(through)
}

// disks is the log as the transport sees it: a store that takes no writes counts as a full disk.
type disks struct {
	*raftlog.Log
	applier *applier
}

func (d disks) Stalled() (waited time.Duration, full bool) {
	waited, full = d.Log.Stalled()
	since := d.applier.waiting.Load()
	return waited, full || since != nil && time.Since(*since) > answerWait
}
