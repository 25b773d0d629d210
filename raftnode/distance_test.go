package raftnode

import (
	"fmt"
	"net"
	"testing"
	"time"
)

// distantConn delays all that its node answers.
type distantConn struct {
	net.Conn
	roundTrip time.Duration
}

func (c distantConn) Write(p []byte) (int, error) {
	time.Sleep(c.roundTrip)
	return c.Conn.Write(p)
}

func TestALeaderHoldsWithDistantMembers(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	for _, n := range c.nodes {
		n.port.roundTrip = 300 * time.Millisecond
	}
	c.start(c.nodes...)
	leader := c.leader()
	changes := func() (sum uint64) {
		for _, n := range c.nodes {
			sum += n.Stats().LeaderChanges
		}
		return sum
	}
	before := changes()
	time.Sleep(3 * time.Second)
	for i, n := range c.nodes {
		same(t, n.write(fmt.Sprintf("k%d=v", i)), fmt.Sprintf("%d:v", i))
	}
	same(t, changes(), before)

	leader.kill()
	next := c.leader()
	same(t, next.write("after=v"), "3:v")
	for _, n := range c.nodes {
		if n != leader && n != next {
			n.kill()
		}
	}
	eventually(t, "the last one steps down", func() bool { return !next.IsLeader() })
}
