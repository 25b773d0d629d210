package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// findings lists, as this node's status has it, the entry at which each member diverged.
func (m *member) findings() (entries [3]uint64) {
	status, err := m.Status(m.t.Context())
	check(m.t, err)
	for i, member := range status.Members {
		entries[i] = member.Diverged
	}
	return entries
}

func (m *member) awaitFindings(want [3]uint64) {
	m.t.Helper()
	if !watch.Poll(m.t.Context(), patience/3, func() bool { return m.findings() == want }) {
		m.t.Fatalf("the findings are %v, want %v", m.findings(), want)
	}
}

func (m *member) awaitNoReads() {
	m.t.Helper()
	refuses := func() bool {
		_, err := m.ReadBarrier(m.t.Context())
		return errors.Is(err, errOutvoted)
	}
	same(m.t, watch.Poll(m.t.Context(), patience/3, refuses), true)
	same(m.t, m.Ready(), false)
}

// writeOdd writes what a flawed machine gets wrong, and returns the entry.
func (m *member) writeOdd() uint64 {
	m.read("")
	result, err := m.Propose(m.t.Context(), Command{Data: []byte("odd=1")})
	check(m.t, err)
	return result.Index
}

func TestAReplicaThatDecidesOtherwiseSaysSo(t *testing.T) {
	for name, f := range map[string]flaws{"writes": {miswrites: true}, "answers": {misanswers: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := plan(t, 3)
			first, odd := c.nodes[0], c.nodes[2]
			odd.flaws = f
			log := odd.keepLog()
			c.start(c.nodes...)
			first.lead()
			entry := first.writeOdd()
			first.awaitFindings([3]uint64{0, 0, entry})
			same(t, odd.Stats().Diverged, entry)
			log.awaitLine(t, fmt.Sprintf(`report it as a bug" entry=%d`, entry))
			odd.awaitNoReads()

			odd.stop()
			check(t, odd.open())
			same(t, odd.Stats().Diverged, entry)
			odd.awaitNoReads()
			odd.wipe()
			odd.flaws = flaws{}
			c.start(odd)
			first.awaitFindings([3]uint64{})
		})
	}
}

func TestALeaderThatDecidesOtherwiseIsTheOneNamed(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	odd, other := c.nodes[0], c.nodes[1]
	odd.flaws.miswrites = true
	logs := []*logbook{other.keepLog(), c.nodes[2].keepLog()}
	c.start(c.nodes...)
	odd.lead()
	want := [3]uint64{odd.writeOdd(), 0, 0}
	other.awaitFindings(want)
	same(t, watch.Poll(t.Context(), patience/6, func() bool { return c.leader() != odd }), true)
	other.write("odd-again=1")
	never(t, "another member was blamed", func() bool { return logs[0].has("level=ERROR") || logs[1].has("level=ERROR") })
}

func TestATieBlamesBothUntilTheThirdMemberBreaksIt(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	first, odd, third := c.nodes[0], c.nodes[1], c.nodes[2]
	odd.flaws.miswrites = true
	c.start(c.nodes...)
	third.stop()
	entry := first.writeOdd()
	first.awaitFindings([3]uint64{entry, entry, 0})
	first.read("")
	odd.read("")
	c.start(third)
	first.awaitFindings([3]uint64{0, entry, 0})
	odd.awaitNoReads()
}

func TestReplicasAreComparedBesideAnOlderMember(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	old, odd := c.nodes[0], c.nodes[2]
	old.config.MaxVersion, odd.flaws.miswrites = 1, true
	c.start(c.nodes...)
	old.lead()
	entry := old.writeOdd()
	odd.awaitFindings([3]uint64{0, entry, entry})
	same(t, odd.Version(), 1)
}

func TestASnapshotClearsAFinding(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.follower.divergence.record(raftlog.Divergence{Index: 1, Dissenters: 2})
	same(t, p.follower.Stats().Diverged, 1)
	check(t, p.install(5, 1, func() {}))
	same(t, p.follower.Stats().Diverged, 0)
}

func TestRestartsSnapshotsAndFailoversRaiseNoAlarm(t *testing.T) {
	t.Parallel()
	c := launch(t, 3, smallLog)
	writer := c.nodes[0]
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = writer.Propose(ctx, Command{Data: fmt.Appendf(nil, "k%d=%s", i, noise(1<<10))})
		}
	})
	defer writing.Wait()
	defer stop()
	for _, upset := range []func(*member){(*member).stop, (*member).wipe} {
		for _, m := range c.nodes[1:] {
			m.lead()
			upset(m)
			c.start(m)
		}
	}
	never(t, "a replica was blamed", func() bool { return writer.findings() != [3]uint64{} })
}
