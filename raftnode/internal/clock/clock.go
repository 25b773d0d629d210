// Package clock keeps a node's estimate of the cluster's time, which follows the wall clocks of a
// majority and never runs backwards.
package clock

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// Resolution is that of the cluster's time.
	Resolution = time.Microsecond
	// Tolerance is how far a wall clock may be from the majority's and still be believed.
	Tolerance = time.Second
)

// Clock keeps the cluster's time as an offset from the monotonic clock. The offset only ever grows,
// so the time neither runs backwards nor stands still. Times are in nanoseconds since 1970.
type Clock struct {
	wall   func() time.Time
	start  time.Time
	offset atomic.Int64
	agreed atomic.Bool
}

// New returns the clock of a node that starts now.
func New(wall func() time.Time) *Clock { return &Clock{wall: wall, start: time.Now()} }

// Wall reads this machine's wall clock.
func (c *Clock) Wall() int64 { return c.wall().UnixNano() }

// Uptime is the time since New.
func (c *Clock) Uptime() time.Duration { return time.Since(c.start) }

// Observe takes note that the cluster's time has reached nanos.
func (c *Clock) Observe(nanos int64) {
	if nanos <= 0 {
		return
	}
	offset := nanos - int64(c.Uptime())
	// INVARIANT(time-never-runs-back): An earlier reading changes nothing.
	for known := c.offset.Load(); offset > known && !c.offset.CompareAndSwap(known, offset); {
		known = c.offset.Load()
	}
}

// Now estimates the cluster's time.
func (c *Clock) Now() int64 {
	nanos := c.offset.Load()
	if nanos == 0 {
		nanos = c.Wall()
	} else {
		nanos += int64(c.Uptime())
	}
	return nanos - nanos%int64(Resolution)
}

// Compare moves the time on to what the voters' wall clocks say, and returns how far own is from
// that. Without readings from a quorum, it does nothing.
func (c *Clock) Compare(own int64, readings []int64, quorum int) (skew time.Duration) {
	if len(readings) < quorum {
		return 0
	}
	slices.Sort(readings)
	// INVARIANT(one-clock-moves-nothing): Time jumps ahead only as far as a majority's clocks have.
	majority := readings[len(readings)-quorum]
	if skew = time.Duration(own - majority); skew.Abs() <= Tolerance {
		majority = own // It is the one reading that spent no time on the way here.
	}
	c.Observe(majority)
	c.agreed.Store(true)
	return skew
}

// Agreed reports whether the time has been compared with a quorum's wall clocks.
func (c *Clock) Agreed() bool { return c.agreed.Load() }
