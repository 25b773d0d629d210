package raftnode

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/raftnode/internal/clock"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

const (
	// hungAfter is how long one write to the log may take before the node stops.
	hungAfter = 30 * time.Second
	// heldLogFactor is how many times its usual size the log may reach for a follower's sake.
	heldLogFactor = 8
)

// diskKeeper watches the disk, and keeps the log within its size.
type diskKeeper struct {
	cluster                *membership.Cluster
	replica                *replica.Replica
	logBytes, minFreeBytes int64

	pauses         clock.PauseDetector // Only tick uses it.
	low, leaderLow atomic.Bool
	freeBytes      atomic.Int64
}

// tick does what needs no answer from the disk.
func (d *diskKeeper) tick() {
	leader, known := d.cluster.Directory.Get(d.cluster.Leader().ID)
	d.leaderLow.Store(known && leader.LowDisk && leader.ID != d.cluster.ID)
	if limit := fault.Tune("hung-after", hungAfter); d.pauses.Tick(time.Now()) > limit {
		d.replica.Log.Watch(limit)
	}
}

func (d *diskKeeper) checkSpace() {
	free, err := d.replica.Folder.FreeBytes()
	if err != nil {
		d.cluster.Logger.Lasting(slog.LevelWarn, "the free space on the disk is unknown", "error", err)
		return
	}
	d.freeBytes.Store(free)
	_, full := d.replica.Log.Stalled()
	low := free < d.minFreeBytes || full || d.replica.Store.Stats().Full
	if d.low.Store(low); low {
		d.cluster.Logger.Lasting(slog.LevelWarn, "the disk is nearly full, so new data is refused; make room", "free_bytes", free)
	}
}

// trimLog cuts the log back to its usual size.
func (d *diskKeeper) trimLog() {
	c, log, keep := d.cluster, d.replica.Log, d.logBytes
	if d.low.Load() {
		keep = 0
	}
	// INVARIANT(skipped-command-leaves-the-log): A member that was away is not sent a command without
	// the record of its skip, which may lie many messages further on. It gets a snapshot.
	through := max(log.Excess(keep), d.replica.LastSkip())
	if through == 0 || through < log.First() {
		return
	}
	if c.IsLeader() {
		for _, s := range c.Members() {
			// INVARIANT(log-held-for-install): The entries that follow a snapshot outlast its
			// install, or a follower of a busy leader would need one snapshot after another.
			if p := c.Transport.Progress(s.ID); s.ID != c.ID && p.Silence < membership.LostAfter && p.Needs+1 >= log.First() {
				through = min(through, max(p.Needs, log.Excess(heldLogFactor*keep)))
			}
		}
	}
	// The log's own failures stop the node, and a full disk is reported by checkSpace.
	_ = d.cutLog(min(through, d.replica.Index.Load()))
}

// cutLog drops applied entries.
func (d *diskKeeper) cutLog(through uint64) error {
	// INVARIANT(cut-follows-checkpoint): The log is the only durable copy of what is not in a
	// checkpoint.
	if d.replica.Store.Durable().Index < through {
		if err := d.replica.Store.Checkpoint(); err != nil {
			return fmt.Errorf("write a checkpoint: %w", err)
		}
	}
	return d.replica.Log.Cut(through)
}

// disks is the log as the transport sees it: a store that takes no writes counts as a full disk.
type disks struct {
	*raftlog.Log
	replica *replica.Replica
}

func (d disks) Stalled() (waited time.Duration, full bool) {
	waited, full = d.Log.Stalled()
	return waited, full || d.replica.Stalled() > membership.AnswerWait
}
