package raftnode

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

func TestAnyNodeTakesWritesAndReads(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	for i, want := range []string{"0:n1", "1:n2", "2:n3"} {
		name := c.nodes[i].config.Name
		same(t, c.nodes[i].write(name+"="+name), want)
		for _, m := range c.nodes {
			same(t, m.read(name), want)
		}
	}
}

func TestOnlyALeaderThatNeedsAFollowerSendsBeforeItsSync(t *testing.T) {
	t.Parallel()
	same(t, launch(t, 1).leader().cluster.NeedsFollower(), false)
	c := launch(t, 3)
	eventually(t, "the leader alone overlaps", func() bool {
		leader, second, third := c.roles()
		return leader.cluster.NeedsFollower() && !second.cluster.NeedsFollower() && !third.cluster.NeedsFollower()
	})
}

func TestWritesOutliveTheLeaderAndARestartOfAll(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, second, third := c.roles()
	same(t, leader.write("a=1"), "0:1")
	leader.kill()
	same(t, second.write("a=2"), "0:1")
	same(t, third.write("b=2"), "1:2")
	second.kill()
	third.kill()
	c.start(c.nodes...)
	same(t, leader.read("b"), "1:2")
	same(t, leader.verify().Consistent, true)
}

func TestOneCallersCommandsKeepTheirOrderAcrossLeaders(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	caller, outcomes := c.nodes[0], make([]string, 3000)
	var answered sync.WaitGroup
	session := caller.NewSession()
	for i := range outcomes {
		answered.Add(1)
		caller.Submit(Command{Data: fmt.Appendf(nil, "k%d=%500d", i, i), Session: session, Class: uint32(i % 3)}, func(result Result, _ error) {
			outcomes[i] = string(result.Outcome)
			answered.Done()
		})
		if i%500 == 250 {
			_ = caller.Transfer(t.Context(), "")
		}
	}
	answered.Wait()
	last := -1
	for i, outcome := range outcomes {
		if place, _, ok := strings.Cut(outcome, ":"); ok { // On a starved machine, some time out.
			at, _ := strconv.Atoi(place)
			if at <= last {
				t.Fatalf("command %d was applied at place %d, and an earlier one at %d", i, at, last)
			}
			last = at
		}
	}
	same(t, last > 0, true)
}

func TestACommandLargerThanABatch(t *testing.T) {
	t.Parallel()
	_, follower, _ := launch(t, 3).roles()
	follower.write("big=" + noise(9<<20))
	same(t, len(follower.read("big")), 2+9<<20)
}

func TestWithoutALeaderNothingIsApplied(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	alone := c.nodes[0]
	c.nodes[1].kill()
	c.nodes[2].kill()
	eventually(t, "it has no leader", func() bool { return alone.cluster.Leader().ID == "" })
	same(t, alone.Ready(), false)
	_, err := alone.Propose(t.Context(), Command{Data: []byte("a=1")})
	is(t, err, ErrUnavailable)
	same(t, alone.Contact() > time.Second, true)
	c.start(c.nodes[1:]...)
	same(t, alone.read("a"), "")
	eventually(t, "it hears a leader", func() bool { return alone.Contact() < time.Second })
}

func TestACommandInTheLogIsUnknownAndOneBehindItUnavailable(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	reached, release := m.machine.stall(t)
	sent, waiting := make(chan error, 1), make(chan error, 1)
	m.Submit(Command{Data: []byte("a=1")}, func(_ Result, err error) { sent <- err })
	<-reached
	m.Submit(Command{Data: []byte("b=2")}, func(_ Result, err error) { waiting <- err })
	_, err := m.Propose(t.Context(), Command{Data: make([]byte, defaultQueueBytes)})
	is(t, err, errQueueFull)
	is(t, <-sent, ErrUnknown)
	is(t, <-waiting, ErrUnavailable)
	release()
	same(t, m.write("c=3"), "1:3")
	same(t, m.read("a")+m.read("b"), "0:1")
	same(t, m.Stats().WaitingBytes, 0)
}

func TestAForwardThatLostItsAnswerCountsAsSent(t *testing.T) {
	t.Parallel()
	c := launch(t, 1)
	leader, follower := c.nodes[0], c.add("n2")
	follower.config.Peers = []string{newPort(t).Addr().String()} // It waits for that one, and never joins.
	check(t, follower.open())
	follower.cluster.Directory.Put(membership.Report{Self: membership.Self{ID: leader.cluster.ID, Addr: c.addrs()[0]}}, "")
	eventually(t, "a connection is kept", func() bool {
		_, err := follower.cluster.Network.Call(t.Context(), follower.cluster.Locate(leader.cluster.ID), peer.KindTerm, 0)
		return err == nil
	})
	leader.machine.onCommand(func([]byte) error {
		leader.proposer.queue.mu.Lock()
		leader.proposer.queue.bytes += defaultQueueBytes // A second try would be told that nothing was taken.
		leader.proposer.queue.mu.Unlock()
		leader.port.setDeaf(false)
		return nil
	})
	sent, ok := follower.proposer.forward(&membership.LeaderView{ID: leader.cluster.ID, Context: t.Context()}, []replica.Item{{Data: []byte("a=1")}})
	same(t, [2]bool{sent, ok}, [2]bool{true, false})
	same(t, leader.read("a"), "0:1")
}

func TestAClosedNodeRefusesAtOnce(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	check(t, m.Close())
	_, err := m.Propose(t.Context(), Command{Data: []byte("a=1")})
	is(t, err, ErrUnavailable)
	_, err = m.ReadBarrier(t.Context())
	is(t, err, ErrUnavailable)
	is(t, m.Transfer(t.Context(), ""), ErrUnavailable)
	check(t, m.Err())
}

func TestAReplicaThatCannotApplyStopsAndStoresNothing(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	sick, healthy, _ := c.roles()
	sick.write("a=1")
	sick.machine.onCommand(func([]byte) error { return store.ErrCorrupt })
	same(t, healthy.write("b=2"), "1:2")
	is(t, sick.failure(), ErrDamaged)
	says(t, sick.Err(), "set "+sick.config.Dir+" aside")
	same(t, healthy.write("c=3"), "2:3")
	same(t, sick.peek("b")+sick.peek("c"), "")
	same(t, sick.Ready(), false)
}

func TestNoEntryIsAppliedAfterOneThatFailed(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.applied(1)
	p.follower.machine.onCommand(func(command []byte) error {
		if string(command) == "a=1" {
			panic("a bug")
		}
		return nil
	})
	p.follower.replica.Apply([]*raft.Log{{Index: 2, Term: 1, Data: entryOf("a=1")}}, 2)
	p.follower.replica.Apply([]*raft.Log{{Index: 3, Term: 1, Data: entryOf("b=2")}}, 3)
	says(t, p.follower.Err(), "entry 2 cannot be applied: panic: a bug")
	same(t, p.follower.Store().Applied().Index, 1)
}

func TestACommandThatIsSentAgainSaysSo(t *testing.T) {
	t.Parallel()
	leader, follower, _ := launch(t, 3).roles()
	var hangUp sync.Once
	leader.machine.onCommand(func([]byte) error {
		hangUp.Do(func() { leader.port.setDeaf(false) })
		return nil
	})
	result, err := follower.Propose(t.Context(), Command{Data: []byte("a=1")})
	check(t, err)
	same(t, result.Resent, true)
}
