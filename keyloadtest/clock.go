package keyloadtest

import (
	"context"
	"time"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/server"
)

// Now is the cluster's time. It runs like this machine's, ahead by all that Advance has added.
func (c *Cluster) Now() time.Time {
	now := time.Now().Add(c.ahead).UTC()
	for _, node := range c.Nodes {
		if theirs := node.Now(); theirs.After(now) {
			now = theirs
		}
	}
	return now
}

// Advance moves the cluster's time forward, as if the test had slept. When it returns, delays and
// leases have run out, schedules have enqueued each of their ticks, and topics have dropped what is past
// their retention. Waiting receives and workers have been woken, but may still be at work.
//
// While a majority of the nodes is stopped, the time passes as an outage.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	if d < 0 {
		c.t.Fatalf("keyloadtest: the cluster's time never runs back, so Advance cannot take %v", d)
	}
	for d > 0 {
		step := d
		// INVARIANT(advance-misses-no-tick): A schedule does not take a test's leap for an outage.
		if next := c.finishChores(); !next.IsZero() {
			step = min(d, max(next.Sub(c.Now()), 0))
		}
		d, c.ahead = d-step, time.Until(c.Now())+step
		now := c.Now()
		for _, node := range c.Nodes {
			node.AdvanceClock(now)
		}
	}
	c.finishChores()
}

// finishChores returns the time of the next tick, or zero. Without a majority it does nothing.
func (c *Cluster) finishChores() (next time.Time) {
	c.t.Helper()
	if len(c.running()) <= len(c.Nodes)/2 {
		return next
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		next, err := c.Nodes[c.Leader()].FinishChores(ctx)
		if err == nil || !watch.Sleep(ctx, 5*time.Millisecond) {
			c.check(err)
			return next
		}
	}
}

func (c *Cluster) running() (nodes []*server.Server) {
	for _, node := range c.Nodes {
		select {
		case <-node.Done():
		default:
			nodes = append(nodes, node)
		}
	}
	return nodes
}
