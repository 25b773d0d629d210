package membership

import (
	"log/slog"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/clock"
)

// CompareClocks moves the cluster's time on, and returns how far this node's wall clock is from the
// majority's.
func (c *Cluster) CompareClocks() time.Duration {
	voters := c.Members().Voters()
	own := c.Clock.Wall()
	var readings []int64
	for _, id := range voters {
		if id == c.ID {
			readings = append(readings, own)
		} else if h, ok := c.Directory.Get(id); ok && h.Fresh() { // A silent node's may have been corrected.
			readings = append(readings, h.wall())
		}
	}
	return c.Clock.Compare(own, readings, Quorum(voters))
}

// CheckClock has a leader whose wall clock is wrong give way to one whose clock is right.
func (c *Cluster) CheckClock() {
	skew := c.CompareClocks()
	// A pause of this process makes the others' last readings look late, until the next arrive.
	if skew.Abs() <= clock.Tolerance || watch.Poll(c.ctx, 3*gossipEvery, func() bool { return c.CompareClocks().Abs() <= clock.Tolerance }) {
		return
	}
	c.Logger.Lasting(slog.LevelWarn, "this node's clock is far from the majority's; correct it", "skew", skew.Round(time.Millisecond))
	// INVARIANT(wrong-clock-steps-down): A node does not go on leading by a clock that is far off.
	if c.IsLeader() {
		_ = c.HandOver(func(id raft.ServerID) bool { // The next check tries again.
			h, ok := c.Directory.Get(id)
			return ok && (time.Duration(c.Clock.Wall()-h.wall())-skew).Abs() <= clock.Tolerance
		})
	}
}
