package raftnode

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

func TestReadBarriersSeeEveryEarlierWriteAndWriteNothing(t *testing.T) {
	t.Parallel()
	c := launch(t, 5)
	for i := range 50 {
		key := fmt.Sprint("k", i)
		want := c.nodes[i%5].write(key + "=v")
		same(t, c.nodes[i/5%5].read(key), want)
	}
	eventually(t, "reads pass without an election", func() bool {
		leader := c.leader()
		before := leader.Stats()
		for _, m := range c.nodes {
			m.read("k0")
		}
		after := leader.Stats()
		if after.Term == before.Term {
			same(t, after.LastIndex, before.LastIndex)
		}
		return after.Term == before.Term
	})
}

func TestAReadBarrierWaitsForTheLocalMachine(t *testing.T) {
	t.Parallel()
	leader, slow, _ := launch(t, 3).roles()
	_, release := slow.machine.stall(t)
	leader.write("a=1")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := slow.ReadBarrier(ctx); err == nil {
		t.Fatal("the barrier passed an entry that is not applied")
	}
	release()
	same(t, slow.read("a"), "0:1")
}

func TestACutOffLeaderServesNoRead(t *testing.T) {
	t.Parallel()
	leader, second, third := launch(t, 3).roles()
	for _, m := range []*member{second, third, leader} {
		m.port.setDeaf(true)
	}
	_, err := leader.ReadBarrier(t.Context())
	is(t, err, ErrUnavailable)
}

func TestANonVoterConfirmsNoLeader(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	for _, m := range c.nodes {
		m.admin.Changing.Lock() // Nobody is promoted again.
		defer m.admin.Changing.Unlock()
	}
	learner := c.nodes[2]
	eventually(t, "it is demoted", func() bool { return c.leader().cluster.Raft.DemoteVoter(learner.cluster.ID, 0, 0).Error() == nil })
	eventually(t, "a voter leads", func() bool { return c.leader() != learner })
	leader, r := c.leader(), c.leader().cluster.Leader()
	c.nodes[0].port.setDeaf(true)
	c.nodes[1].port.setDeaf(true)
	_, ok := leader.barrier.confirm(r, learner.cluster.ID)
	same(t, ok, false)
}

func TestAVoterInALaterTermConfirmsNoLeader(t *testing.T) {
	t.Parallel()
	leader, follower, _ := launch(t, 3).roles()
	r := leader.cluster.Leader()
	reply, err := leader.barrier.answerReadIndex(peer.Request{From: string(follower.cluster.ID), Body: varint.Append(nil, r.Term+100)})
	check(t, err)
	same(t, len(reply), 0)
	same(t, leader.barrier.askVoter(&membership.LeaderView{Term: 1, Context: t.Context()}, follower.cluster.ID), "")
}

func TestANewLeaderServesNoReadBeforeItsFirstEntry(t *testing.T) {
	t.Parallel()
	_, next, _ := launch(t, 3).roles()
	next.cluster.LockWrites(t.Context())
	defer next.cluster.UnlockWrites()
	eventually(t, "it wins an election", func() bool {
		return next.cluster.Transport.Campaign(next.cluster.ID) == nil && watch.Poll(t.Context(), time.Second, func() bool {
			return next.IsLeader() && next.cluster.Leader().Term > next.store.Applied().Term
		})
	})
	_, ok := next.barrier.confirm(next.cluster.Leader(), "")
	same(t, ok, false)
}

func TestALateReadGetsARoundOfItsOwn(t *testing.T) {
	rs := rounds{wake: watch.NewSignal()}
	first, second := rs.join(), rs.join()
	same(t, rs.begin(), first)
	same(t, second, first)
	same(t, rs.join() == first, false)
}
