package raftnode

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// tick is the resolution of the cluster's time.
	tick = time.Microsecond
	// clockTolerance is how far a wall clock may be from the majority's and still be believed.
	clockTolerance = time.Second
)

// clock keeps the cluster's time as an offset from the monotonic clock. The offset only ever grows,
// so the time neither runs backwards nor stands still.
type clock struct {
	wall   func() time.Time
	start  time.Time
	offset atomic.Int64
	// agreed is set once the time has been compared with a majority's wall clocks.
	agreed atomic.Bool
}

func (c *clock) wallNanos() int64 { return c.wall().UnixNano() }

func (c *clock) elapsed() int64 { return int64(time.Since(c.start)) }

// observe takes note that the cluster's time has reached nanos.
func (c *clock) observe(nanos int64) {
	if nanos <= 0 {
		return
	}
	offset := nanos - c.elapsed()
	// INVARIANT(time-never-runs-back): An earlier reading changes nothing.
	for known := c.offset.Load(); offset > known && !c.offset.CompareAndSwap(known, offset); {
		known = c.offset.Load()
	}
}

func (c *clock) nanos() int64 {
	nanos := c.offset.Load()
	if nanos == 0 {
		nanos = c.wallNanos()
	} else {
		nanos += c.elapsed()
	}
	return nanos - nanos%int64(tick)
}

// compare moves the time on to what the voters' wall clocks say, and returns how far own is from
// that. Without readings from a quorum, it does nothing.
func (c *clock) compare(own int64, readings []int64, quorum int) (skew time.Duration) {
	if len(readings) < quorum {
		return 0
	}
	slices.Sort(readings)
	// INVARIANT(one-clock-moves-nothing): Time jumps ahead only as far as a majority's clocks have.
	majority := readings[len(readings)-quorum]
	if skew = time.Duration(own - majority); skew.Abs() <= clockTolerance {
		majority = own // It is the one reading that spent no time on the way here.
	}
	c.observe(majority)
	c.agreed.Store(true)
	return skew
}

// Now estimates the cluster's time. It is never behind the last applied stamp.
func (n *Node) Now() time.Time { return time.Unix(0, n.clock.nanos()).UTC() }

// compareClocks returns how far this node's wall clock is from the majority's.
func (n *Node) compareClocks() time.Duration {
	voters := n.members().voters()
	own := n.clock.wallNanos()
	var readings []int64
	for _, id := range voters {
		if id == n.id {
			readings = append(readings, own)
		} else if h, ok := n.roster.get(id); ok && h.fresh() { // A silent node's may have been corrected.
			readings = append(readings, h.wallNanos())
		}
	}
	return n.clock.compare(own, readings, quorum(voters))
}
