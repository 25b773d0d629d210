package raftnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

func (c *cluster) awaitRoster(want string, nodes ...*member) {
	c.t.Helper()
	for _, m := range nodes {
		eventually(c.t, fmt.Sprintf("%s lists %s", m.config.Name, want), func() bool { return m.roster() == want })
	}
}

func TestAClusterFormsOnlyWhenAllPeersAreUp(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	check(t, errors.Join(c.nodes[0].open(), c.nodes[1].open()))
	never(t, "two of three formed a cluster", func() bool { return c.nodes[0].roster()+c.nodes[1].roster() != "" })
	c.start(c.nodes[2])
	c.awaitRoster("n1* n2* n3*", c.nodes...)
}

func TestAFoundingThatWasCutShortIsRepeated(t *testing.T) {
	t.Parallel()
	c := plan(t, 1)
	m := c.nodes[0]
	m.config.Peers = []string{newPort(t).Addr().String()} // It waits for that one, and stays empty.
	check(t, m.open())
	m.log.Stable().Update(func(r *raftlog.Record) { r.Term = 1 })
	m.stop()
	m.config.Peers = c.addrs()
	check(t, m.open())
	same(t, watch.Poll(t.Context(), patience/2, m.Ready), true)
	same(t, m.write("a=1"), "0:1")
}

func TestTwoEmptiedNodesFormNoSecondCluster(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	c.nodes[0].write("a=1")
	c.nodes[0].wipe()
	c.nodes[1].wipe()
	check(t, errors.Join(c.nodes[0].open(), c.nodes[1].open()))
	never(t, "an emptied node took part in a cluster", func() bool {
		return c.nodes[0].Stats().LastIndex+c.nodes[1].Stats().LastIndex > 0
	})
}

func TestANodeWithOtherPeersJoinsOnceTheClusterHasFormed(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	late := c.add("a0")
	late.config.Peers = c.addrs()[:1]
	c.start(late, c.nodes[0], c.nodes[1], c.nodes[2])
	c.awaitRoster("a0* n1* n2* n3*", c.nodes...)
}

func TestEachNodeInTurnIsEmptiedAndReplaced(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	for _, m := range c.nodes {
		m.write(m.config.Name + "=v")
		m.kill()
		m.wipe()
		c.start(m)
	}
	same(t, c.nodes[0].read("n1")+c.nodes[0].read("n3"), "0:v2:v")
	c.awaitRoster("n1* n2* n3*", c.nodes...)
	same(t, c.nodes[1].verify().Consistent, true)
}

func TestAnEmptiedNodeWithoutPeersWaitsToBeCalled(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	first := c.nodes[0]
	first.write("a=1")
	first.config.Peers = nil
	for range 3 { // A starved machine can make the others call too late.
		first.wipe()
		if c.start(first); first.read("a") != "" {
			break
		}
	}
	same(t, first.read("a"), "0:1")
	same(t, first.roster(), "n1* n2* n3*")
}

func TestAnEmptiedNodeElectsNobody(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, emptied, lagging := c.roles()
	lagging.stop()
	leader.write("a=1")
	leader.kill()
	emptied.wipe()
	check(t, errors.Join(emptied.open(), lagging.open()))
	never(t, "a node that lacks an acknowledged write was elected", lagging.IsLeader)
	c.start(leader)
	same(t, lagging.read("a"), "0:1")
}

func TestANewcomerVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	t.Parallel()
	c := launch(t, 1)
	first, newcomer := c.nodes[0], c.add("n2")
	first.write("a=1")
	machine := &register{}
	_, release := machine.stall(t)
	check(t, newcomer.openWith(machine))
	eventually(t, "it has joined", func() bool { return first.roster() != "n1*" })
	never(t, "it votes without the data", func() bool { return first.roster() != "n1* n2" || newcomer.Ready() })
	release()
	eventually(t, "it is ready", newcomer.Ready)
	same(t, first.roster(), "n1* n2*")
}

func TestAReplacedNodeStops(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	old := c.leader()
	old.write("a=1")
	successor := c.add(old.config.Name)
	c.start(successor)
	is(t, old.failure(), ErrRemoved)
	old.stop()
	check(t, old.open())
	is(t, old.failure(), ErrRemoved)
	same(t, successor.read("a"), "0:1")
	same(t, successor.roster(), "n1* n2* n3*")
}

// remove repeats a removal that may have been made already, or refused while a voter was slow.
func (m *member) remove(name string) {
	m.t.Helper()
	eventually(m.t, name+" is removed", func() bool {
		err := m.Remove(m.t.Context(), name)
		return err == nil || errors.Is(err, ErrNoMember)
	})
}

func TestRemovingMembersDownToOne(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, second, last := c.roles()
	last.remove(leader.config.Name)
	is(t, leader.failure(), ErrRemoved)
	last.remove(second.config.Name)
	is(t, second.failure(), ErrRemoved)
	same(t, last.write("a=1"), "0:1")
	same(t, last.roster(), last.config.Name+"*")
	is(t, last.Remove(t.Context(), last.config.Name), ErrRefused)
	is(t, last.Remove(t.Context(), "n9"), ErrNoMember)
}

func TestARemovalThatWouldLoseTheQuorumIsRefused(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, healthy, down := c.roles()
	id := down.cluster.ID
	down.stop()
	eventually(t, "the node is missed", func() bool { return c.leader().cluster.Transport.Progress(id).Silence > membership.FreshFor })
	retry(t, func() error {
		err := healthy.Remove(t.Context(), healthy.config.Name)
		if errors.Is(err, ErrUnavailable) {
			return err
		}
		is(t, err, ErrRefused)
		return nil
	})
	healthy.remove(down.config.Name)
	same(t, leader.write("a=1"), "0:1")
}

func TestNodesAreFoundAtNewAddresses(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	c.nodes[0].write("a=1")
	for _, m := range c.nodes {
		m.stop()
	}
	// Two swap their addresses, and the third takes a new one.
	c.nodes[0].port, c.nodes[1].port, c.nodes[2].port = c.nodes[1].port, c.nodes[0].port, newPort(t)
	c.start(c.nodes...)
	same(t, c.nodes[2].read("a"), "0:1")
	eventually(t, "the configuration has the new addresses", func() bool {
		return slices.EqualFunc(c.nodes[0].cluster.Report().Members.ByName(), c.addrs(), func(s raft.Server, addr string) bool { return membership.Addr(s) == addr })
	})
}

func TestANodeWithOtherSecretsCannotJoin(t *testing.T) {
	t.Parallel()
	c := launch(t, 1)
	stranger := c.add("n2")
	stranger.config.Secrets = newSecrets(t)
	check(t, stranger.open())
	never(t, "it joined", func() bool { return c.nodes[0].roster()+stranger.roster() != "n1*" })
}

func TestLeadershipMovesOnRequestAndAtClose(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	for _, m := range c.nodes {
		m.lead()
		eventually(t, "all know the leader", func() bool {
			leader, _ := c.nodes[0].Leader()
			return leader == c.leader().config.Name+":7400"
		})
	}
	eventually(t, "a closing leader has a successor", func() bool {
		leader, second, third := c.roles()
		leader.stop()
		defer c.start(leader)
		return second.IsLeader() || third.IsLeader()
	})
}

func TestWritesGoOnAfterAFailedTransfer(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, target, _ := c.roles()
	eventually(t, "the target has every entry", func() bool {
		return !leader.IsLeader() || leader.cluster.Transport.Progress(target.cluster.ID).Matched == leader.Stats().LastIndex
	})
	target.port.setDeaf(true)
	leader.port.setDeaf(true)
	if leader.cluster.HandOver(func(id raft.ServerID) bool { return id == target.cluster.ID }) == nil {
		t.Fatal("a node that cannot be reached took over")
	}
	target.port.setDeaf(false)
	leader.port.setDeaf(false)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	same(t, leader.cluster.LockWrites(ctx), true)
	leader.cluster.UnlockWrites()
	same(t, leader.write("a=1"), "0:1")
}

func TestFailedElectionsGetMoreTimeUntilThereIsALeader(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	alone := c.nodes[0]
	timeout := func() time.Duration { return alone.cluster.Raft.ReloadableConfig().ElectionTimeout }
	c.nodes[1].kill()
	c.nodes[2].kill()
	eventually(t, "the timeout has grown", func() bool {
		third := raft.RequestVoteRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: alone.Stats().Term + 3}
		_ = alone.cluster.Transport.RequestVote(alone.cluster.ID, "", &third, &raft.RequestVoteResponse{})
		return watch.Poll(t.Context(), 200*time.Millisecond, func() bool { return timeout() >= time.Second })
	})
	c.start(c.nodes[1:]...)
	eventually(t, "the timeout is back", func() bool { return timeout() == 250*time.Millisecond })
}

func TestStatusShowsWhoIsReachableAndHowFarBehind(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	c.nodes[2].stop()
	c.nodes[0].fill("k", 3)
	c.nodes[0].read("")
	eventually(t, "the status settles", func() bool {
		status, err := c.nodes[0].Status(t.Context())
		check(t, err)
		down := status.Members[2]
		return status.Leader != "" && !down.Reachable && down.Lag >= 3 &&
			status.Members[1] == Member{Name: "n2", Voter: true, Raft: c.addrs()[1], GRPC: "n2:7400", HTTP: "n2:7401", Release: "v1", MaxVersion: 2, Reachable: true}
	})
}

func TestALeadersLowDiskIsKnownToItsFollowers(t *testing.T) {
	t.Parallel()
	c := plan(t, 3)
	low, other := c.nodes[0], c.nodes[1]
	low.config.MinFreeBytes = 1 << 62
	c.start(c.nodes...)
	same(t, low.LowDisk(), true)
	for leader, want := range map[*member]bool{low: true, other: false} {
		eventually(t, "the other node knows", func() bool {
			leader.lead()
			return other.LowDisk() == want
		})
	}
}
