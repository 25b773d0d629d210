package raftnode

import (
	"testing"
	"time"

	"github.com/keyload/keyload/internal/watch"
)

func near(t *testing.T, got time.Time, want time.Duration) {
	t.Helper()
	if off := time.Until(got); (off - want).Abs() > 10*time.Minute {
		t.Fatalf("the time is %v off, want %v", off, want)
	}
}

// stamp writes through a node, and returns the time that its machine was given.
func (m *member) stamp(command string) time.Time {
	m.write(command)
	m.read("")
	return time.Unix(0, m.machine.stamp.Load())
}

func TestALeaderWithAWrongClockGivesWayAndMovesNoTime(t *testing.T) {
	for name, skew := range map[string]time.Duration{"ahead": 24 * time.Hour, "behind": -24 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := launch(t, 3)
			leader, other, _ := c.roles()
			leader.skew.Store(int64(skew))
			leader.cluster.CompareClocks()
			near(t, leader.stamp("a=1"), 0)
			if !watch.Poll(t.Context(), patience/3, func() bool { return c.leader() != leader }) {
				t.Fatal("it still leads")
			}
			near(t, other.stamp("b=2"), 0)
			near(t, leader.Now(), 0)
		})
	}
}

func TestTheClockOfAStoppedNodeCountsNoMore(t *testing.T) {
	t.Parallel()
	leader, other, stopped := launch(t, 3).roles()
	stopped.skew.Store(int64(24 * time.Hour))
	stopped.roster()
	id := stopped.cluster.ID
	stopped.stop()
	for _, m := range []*member{leader, other} {
		eventually(t, "its last report is old", func() bool {
			h, _ := m.cluster.Directory.Get(id)
			return !h.Fresh()
		})
	}
	other.skew.Store(int64(24 * time.Hour))
	other.roster()
	leader.cluster.CompareClocks()
	near(t, leader.Now(), 0)
}

func TestTimeFollowsAMajorityAheadAndNeverBack(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	setAll := func(skew time.Duration) {
		for _, m := range c.nodes {
			m.skew.Store(int64(skew))
		}
	}
	setAll(time.Hour)
	eventually(t, "the time has moved", func() bool { return time.Until(c.nodes[0].stamp("a=1")) > time.Minute })
	setAll(-time.Hour)
	for _, m := range c.nodes {
		m.stop()
	}
	c.start(c.nodes...)
	before := c.nodes[0].stamp("b=2")
	time.Sleep(300 * time.Millisecond)
	near(t, c.nodes[0].Now(), time.Hour)
	// A new leader may start a little behind, so the pause need not show in full.
	eventually(t, "time has passed", func() bool {
		time.Sleep(100 * time.Millisecond)
		return c.nodes[0].stamp("c=3").Sub(before) > 100*time.Millisecond
	})
}

func TestAnEntryIsLaterThanTheLastWhateverItsStamp(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	last := m.stamp("a=1")
	check(t, m.cluster.Raft.Apply(entryOf("b=2"), 0).Error())
	same(t, m.machine.stamp.Load(), last.Add(time.Microsecond).UnixNano())
}
