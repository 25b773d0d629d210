package raftnode

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/raftnode/internal/clock"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// hungAfter is how long one write to the log may take before the node stops.
const hungAfter = 30 * time.Second

// diskKeeper watches the disk, and keeps the log within its size and age.
type diskKeeper struct {
	cluster                *membership.Cluster
	replica                *replica.Replica
	archive                *archiveTracker
	logBytes, minFreeBytes int64
	proposeNote            func()

	pauses                  clock.PauseDetector // Only tick uses it.
	low, leaderLow, failing atomic.Bool
	freeBytes, oldestErase  atomic.Int64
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
	d.replica.Reconsider(free)
	stats := d.replica.Store.Stats()
	_, full := d.replica.Log.Stalled()
	full = full || stats.Full
	low := free < d.minFreeBytes || full
	if d.low.Store(low); low {
		d.cluster.Logger.Lasting(slog.LevelWarn, "the disk is nearly full, so new data is refused; purge, or make room", "free_bytes", free)
	}
	if d.failing.Store(stats.Stalled != nil); stats.Stalled != nil {
		d.cluster.Logger.Lasting(slog.LevelError, "checkpoints fail, and are being tried again; nothing is lost, but writes will wait", "error", stats.Stalled)
	}
	if err := keepReserve(d.replica.Folder, d.minFreeBytes, free, stats.FileBytes, full); err != nil {
		d.cluster.Logger.Lasting(slog.LevelWarn, "the disk's reserve cannot be kept", "error", err)
	}
	var oldest int64
	if erasures := d.erasures(); len(erasures) > 0 {
		oldest = erasures[0].Time
	}
	d.oldestErase.Store(oldest)
}

// keepReserve holds back as much space as it takes to free what is stored, and gives it up when the disk is full.
func keepReserve(f *folder.Folder, minFree, free, stored int64, full bool) error {
	// INVARIANT(full-disk-has-a-way-out): However the disk was filled, a purge finds the room that it needs.
	if full || free < minFree/8 {
		return f.ReleaseReserve()
	}
	want, have := min(minFree/2, 2*stored+minFree/256), f.Reserved()
	if want = min(want, have+free-minFree*9/8); want > have+have/8 || want > have && want == minFree/2 {
		return f.Reserve(want)
	}
	return nil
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
