package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

// HandOverWait bounds each step of a change of leader.
const HandOverWait = time.Second

// LockWrites waits for the turn to add to the log, and reports whether it came before ctx ended.
func (c *Cluster) LockWrites(ctx context.Context) bool {
	select {
	case c.writing <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// UnlockWrites ends that turn.
func (c *Cluster) UnlockWrites() { <-c.writing }

// Anyone is the successor that HandOver is given when any will do.
func Anyone(raft.ServerID) bool { return true }

// HandOver makes the voter that is furthest along, of those that are wanted, the leader.
func (c *Cluster) HandOver(wanted func(raft.ServerID) bool) error {
	if c.Leader().ID != c.ID {
		return ErrNotLeader
	}
	to := c.successor(wanted)
	if to == "" {
		return fmt.Errorf("%w: no such voter answers the leader; see which members are reachable", ErrRefused)
	}
	late := fmt.Errorf("%w: %q did not take over in time; try again", ErrUnavailable, peer.Name(to))
	if !c.awaitWholeLog(to) {
		return late
	}
	locking, cancel := context.WithTimeout(c.ctx, HandOverWait)
	defer cancel()
	if !c.LockWrites(locking) {
		return late
	}
	// INVARIANT(failed-transfer-resumes): Writes go on after a transfer, however it ends.
	defer c.UnlockWrites()
	tookOver := func() bool { return c.Leader().ID == to }
	if !c.awaitWholeLog(to) || c.Transport.Campaign(to) != nil || !watch.Poll(c.ctx, c.waitFor(to), tookOver) {
		return late
	}
	return nil
}

// waitFor is HandOverWait for a member that may be far away.
func (c *Cluster) waitFor(id raft.ServerID) time.Duration {
	return max(HandOverWait, 2*c.Transport.Patience(id))
}

func (c *Cluster) successor(wanted func(raft.ServerID) bool) (best raft.ServerID) {
	var furthest uint64
	for _, id := range c.Members().Voters() {
		if p := c.Transport.Progress(id); id != c.ID && p.Silence < c.waitFor(id) && p.Matched >= furthest && wanted(id) {
			best, furthest = id, p.Matched
		}
	}
	return best
}

// awaitWholeLog reports whether a follower soon holds all that this leader holds now.
func (c *Cluster) awaitWholeLog(id raft.ServerID) bool {
	last := c.Raft.LastIndex()
	return watch.Poll(c.ctx, c.waitFor(id), func() bool {
		c.Transport.Hurry(id)
		return c.Transport.Progress(id).Matched >= last
	})
}
