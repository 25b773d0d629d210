package raftnode

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

func firstVersion(c *Config) { c.MaxVersion = 1 }

// upgrade restarts a node with a machine that supports version 2.
func (c *cluster) upgrade(m *member) {
	m.stop()
	m.config.MaxVersion = 2
	c.start(m)
}

func (m *member) holdingBack() string { return fmt.Sprint(m.HoldingBack(2)) }

func (m *member) raised() bool { return m.Version() == 2 }

// logbook collects what a node logs.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (l *logbook) awaitLine(t *testing.T, want string) {
	t.Helper()
	if !watch.Poll(t.Context(), patience/2, func() bool { return l.has(want) }) {
		t.Fatalf("the log does not say %q", want)
	}
}

// keepLog must be called before the node starts.
func (m *member) keepLog() *logbook {
	book := new(logbook)
	m.config.Logger = slog.New(slog.NewTextHandler(book, nil))
	return book
}

func TestTheVersionRisesOnceEveryMemberSupportsIt(t *testing.T) {
	t.Parallel()
	c := launch(t, 3, firstVersion)
	first, last := c.nodes[0], c.nodes[2]
	c.upgrade(first)
	c.upgrade(c.nodes[1])
	first.lead()
	never(t, "the version rose without the last member", first.raised)
	same(t, first.write("a=1"), "0:1")
	same(t, last.read("a"), "0:1")
	same(t, first.machine.version.Load(), 1)
	eventually(t, "the older member is named", func() bool { return first.holdingBack() == "[n3] []" })

	c.upgrade(last)
	for _, m := range c.nodes {
		eventually(t, "the version has risen", m.raised)
		same(t, [2]uint32{m.machine.version.Load(), m.machine.raises.Load()}, [2]uint32{2, 1})
	}
	same(t, last.write("b=2"), "1:2")
	same(t, first.verify().Consistent, true)
}

// heldBack returns a cluster of three at version 1, whose leader may raise it only once it is released.
func heldBack(t *testing.T) (c *cluster, leader *member, release func()) {
	c = launch(t, 3, firstVersion)
	c.upgrade(c.nodes[0])
	c.upgrade(c.nodes[1])
	c.nodes[2].stop()
	c.nodes[2].config.MaxVersion = 2
	leader = c.leader()
	var held []*sync.Mutex
	for _, m := range c.nodes[:2] { // Either may come to lead.
		m.admin.Changing.Lock()
		held = append(held, &m.admin.Changing)
	}
	release = sync.OnceFunc(func() {
		for _, changing := range held {
			changing.Unlock()
		}
	})
	t.Cleanup(release)
	check(t, c.nodes[2].open())
	eventually(t, "all support version 2", func() bool { return leader.holdingBack() == "[] []" })
	return c, leader, release
}

func TestNoRaiseOvertakesAnAdmission(t *testing.T) {
	t.Parallel()
	_, leader, release := heldBack(t)
	never(t, "the version rose during a change of members", leader.raised)
	release()
	eventually(t, "the version has risen", leader.raised)
}

func TestNoNodeIsReadyBeforeARaiseThatIsDue(t *testing.T) {
	t.Parallel()
	c, _, release := heldBack(t)
	last := c.nodes[2]
	never(t, "it is ready at version 1", func() bool {
		return last.Ready() && last.holdingBack() == "[] []" && last.cluster.Clock.Uptime() < membership.LostAfter
	})
	release()
	eventually(t, "it is ready", last.Ready)
}

func TestAMemberThatHasJustGoneHoldsTheVersionBack(t *testing.T) {
	t.Parallel()
	c, leader, release := heldBack(t)
	time.Sleep(2 * tickEvery) // The leader has seen that a raise is due.
	c.nodes[2].stop()
	release()
	never(t, "the version rose without a member's word", leader.raised)
	eventually(t, "the silent member is named", func() bool { return leader.holdingBack() == "[] [n3]" })
	leader.remove("n3")
	eventually(t, "the version has risen", leader.raised)
}

func TestAMemberWithoutAVoteHoldsTheVersionBack(t *testing.T) {
	t.Parallel()
	c := launch(t, 1, firstVersion)
	first, learner := c.nodes[0], c.add("n2")
	first.write("a=1")
	machine := &register{}
	machine.stall(t) // It never catches up.
	check(t, learner.openWith(machine))
	eventually(t, "it has joined", func() bool { return first.roster() == "n1* n2" })
	c.upgrade(first)
	never(t, "the version rose without the learner", first.raised)
}

func TestANewClusterStartsAtItsNewestVersion(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		for _, m := range launch(t, size).nodes {
			same(t, m.Version(), 2)
		}
	}
}

func TestAnOlderNodeIsRefusedByName(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	leader := c.nodes[0]
	leadersLog := leader.keepLog()
	c.start(c.nodes...)
	leader.lead()
	old := c.add("n3") // It would displace its namesake.
	old.config.MaxVersion = 1
	ownLog := old.keepLog()
	check(t, old.open())
	const refusal = "the cluster is at version 2, and the keyload of n3 supports only version 1; upgrade n3"
	ownLog.awaitLine(t, refusal)
	leader.lead()
	leadersLog.awaitLine(t, refusal)
	same(t, old.Stats().LastIndex, 0)
	check(t, c.nodes[2].Err())
	c.upgrade(old)
}

func TestAnEntryOfALaterVersionStopsTheNode(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	check(t, m.cluster.Raft.Apply(m.raisingEntry(3), 0).Error())
	says(t, m.Err(), "it has version 3, and this keyload supports up to version 2; if this keyload is older")
}

func TestAnEntryIsNeverDecidedBelowTheAppliedVersion(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	raise := new(replica.Codec).Encode(replica.Header{Version: 2, Time: 1}, nil)
	same(t, p.deliver(raftlog.Position{Index: 1, Term: 1}, 3, &raft.Log{Term: 1, Data: raise}, &raft.Log{Term: 1, Data: entryOf("a=1")}), true)
	p.applied(3)
	same(t, [2]uint32{p.follower.machine.version.Load(), p.follower.Version()}, [2]uint32{2, 2})
}

func TestTheVersionOutlivesRestartsSnapshotsAndBackups(t *testing.T) {
	t.Parallel()
	c := launch(t, 1, firstVersion)
	m := c.nodes[0]
	m.write("a=1")
	m.stop()
	var before, after bytes.Buffer
	_, err := Backup(&before, m.config.Dir, nil, newRegister)
	check(t, err)
	c.upgrade(m)
	_, err = m.Compact(t.Context()) // The raise leaves the log.
	check(t, err)

	joined := c.add("n2")
	c.upgrade(joined)
	same(t, joined.Stats().SnapshotsInstalled > 0 && joined.raised() && joined.machine.raises.Load() == 0, true)
	joined.stop()
	joined.config.MaxVersion = 1
	says(t, joined.open(), "has version 2, and this keyload supports up to version 1; upgrade it")
	_, err = Backup(&after, joined.config.Dir, nil, newRegister)
	check(t, err)

	for backup, wantRaises := range map[*bytes.Buffer]uint32{&before: 1, &after: 0} {
		c := plan(t, 1)
		restored := c.nodes[0]
		_, err := Restore(FromSnapshot(backup), restored.config.Dir, noteRestored)
		check(t, err)
		c.start(restored)
		same(t, [2]uint32{restored.Version(), restored.machine.raises.Load()}, [2]uint32{2, wantRaises})
		same(t, restored.read("a"), "0:1")
	}
}
