package raftnode

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/raftnode/internal/transport"
	"github.com/keyload/keyload/snapshot"
)

// puppet plays a leader for one real node, message by message.
type puppet struct {
	*transport.Transport
	transport.Raft
	t        *testing.T
	follower *member
	term     uint64
	config   []byte
}

func (*puppet) State() raft.RaftState { return raft.Leader }
func (p *puppet) CurrentTerm() uint64 { return p.term }
func (*puppet) CommitIndex() uint64   { return 0 }

func (*puppet) GetConfiguration() raft.ConfigurationFuture { return nobody{} }

type nobody struct{ raft.IndexFuture }

func (nobody) Configuration() raft.Configuration { return raft.Configuration{} }

// newPuppet gives the follower a first entry, in which it and "learner#1" have no vote.
func newPuppet(t *testing.T) *puppet {
	c := plan(t, 2)
	p := &puppet{t: t, follower: c.nodes[0], term: 1}
	check(t, p.follower.open())
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	network := peer.New("puppet#1", l, c.secrets.PeerTLS())
	t.Cleanup(network.Close)
	p.Transport = transport.New(t.Context(), transport.Config{ID: "puppet#1", Network: network, Log: p.follower.log, Locate: func(id raft.ServerID) peer.Target {
		return peer.Target{ID: string(id), Addr: c.addrs()[0]}
	}, TakesSnapshot: func(raft.ServerID, time.Time) bool { return true }})
	p.Start(p)
	absent := c.addrs()[1]
	list := membership.List{membership.Voter("puppet#1", absent), membership.Voter("learner#1", absent), membership.Voter(p.follower.cluster.ID, c.addrs()[0])}
	list[1].Suffrage, list[2].Suffrage = raft.Nonvoter, raft.Nonvoter
	p.config = raft.EncodeConfiguration(raft.Configuration{Servers: list})
	same(t, p.deliver(raftlog.Position{}, 1, &raft.Log{Term: 1, Type: raft.LogConfiguration, Data: p.config}), true)
	return p
}

func (p *puppet) deliver(prev raftlog.Position, commit uint64, entries ...*raft.Log) bool {
	p.t.Helper()
	var resp raft.AppendEntriesResponse
	req := raft.AppendEntriesRequest{Term: p.term, PrevLogEntry: prev.Index, PrevLogTerm: prev.Term, LeaderCommitIndex: commit, Entries: entries}
	eventually(p.t, "the follower answers", func() bool {
		return p.AppendEntries(p.follower.cluster.ID, "", &req, &resp) == nil || p.follower.Err() != nil
	})
	return resp.Success || p.follower.Err() != nil // An entry can stop it before it has answered.
}

// entryOf returns an entry with a time long past.
func entryOf(commands ...string) []byte {
	var items []replica.Item
	for _, command := range commands {
		items = append(items, replica.Item{Data: []byte(command)})
	}
	return new(replica.Codec).Encode(replica.Header{Version: 1, Time: 1}, items)
}

// append sends one entry of the puppet's term for each command.
func (p *puppet) append(prevIndex, prevTerm, commit uint64, commands ...string) bool {
	p.t.Helper()
	var entries []*raft.Log
	for _, command := range commands {
		entries = append(entries, &raft.Log{Term: p.term, Data: entryOf(command)})
	}
	return p.deliver(raftlog.Position{Index: prevIndex, Term: prevTerm}, commit, entries...)
}

// install sends a snapshot in which the key "snapshot" is set. during runs while it is on its way.
func (p *puppet) install(index, term uint64, during func()) error {
	s, err := store.Open(filepath.Join(p.t.TempDir(), folder.StateDir), store.Options{})
	check(p.t, err)
	defer s.Close()
	tx, err := s.Begin()
	check(p.t, err)
	tx.Put([]byte("snapshot"), []byte("installed"))
	tx.Keep()
	tx.Publish(store.AppliedState{Index: index, Term: term, ConfigIndex: 1, Config: p.config})
	view, err := s.View()
	check(p.t, err)
	req := raft.InstallSnapshotRequest{
		RPCHeader:       raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(p.ID), Addr: []byte(p.ID)},
		SnapshotVersion: 1, Term: p.term, LastLogIndex: index, LastLogTerm: term, Configuration: p.config, ConfigurationIndex: 1,
	}
	var resp raft.InstallSnapshotResponse
	if err = p.InstallSnapshot(p.follower.cluster.ID, "", &req, &resp, delayed{nil, view, during}); err == nil && !resp.Success {
		return errors.New("rejected")
	}
	return err
}

// delayed is a transport.Snapshot, as Raft hands it on.
type delayed struct {
	io.ReadCloser
	*store.View
	first func()
}

func (d delayed) WriteTo(w io.Writer) (int64, error) {
	d.first()
	return snapshot.Write(w, d.View)
}

func (d delayed) Close() error {
	d.View.Close()
	return nil
}

func (p *puppet) applied(index uint64) {
	p.t.Helper()
	check(p.t, p.follower.WaitApplied(p.t.Context(), index))
}

func TestAStaleEntryPastTheBatchIsNotCommitted(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.append(1, 1, 1, "a=1", "b=stale"), true)
	p.term = 2
	same(t, p.append(2, 1, 3), true)
	same(t, p.follower.Stats().CommitIndex, 2)
	same(t, p.append(2, 1, 3, "b=2"), true)
	p.applied(3)
	same(t, p.follower.peek("b"), "1:2")
}

func TestEntriesFromBeforeASnapshotAreAccepted(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	check(t, p.install(5, 1, func() {}))
	same(t, p.append(2, 1, 3, "old=1"), true)
	same(t, p.append(3, 1, 6, "old=1", "old=1", "a=1"), true)
	p.applied(6)
	same(t, p.follower.peek("snapshot")+p.follower.peek("old")+p.follower.peek("a"), "installed0:1")
	same(t, p.follower.machine.replaced.Load(), 1)
}

func TestASnapshotThatIsNotNeededIsNotSent(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.append(1, 1, 1, "a=1", "b=2"), true)
	check(t, p.install(2, 1, func() { t.Error("it was sent") }))
	same(t, p.follower.Stats().LastIndex, 3)
}

func TestAnOvertakenSnapshotDropsNoEntries(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	says(t, p.install(2, 1, func() { same(t, p.append(1, 1, 1, "a=1", "b=2"), true) }), "already has entry 2")
	same(t, p.append(3, 1, 3), true)
	p.applied(3)
	same(t, p.follower.peek("snapshot")+p.follower.peek("b"), "1:2")
}

func TestEntriesFollowASnapshotThatReplacedALongerLog(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.append(1, 1, 1, "a=stale", "b=stale", "c=stale", "d=stale"), true)
	p.term = 2
	check(t, p.install(3, 2, func() {}))
	same(t, p.append(3, 2, 4, "d=4"), true)
	p.applied(4)
	same(t, p.follower.peek("a")+p.follower.peek("d"), "0:4")
	same(t, p.follower.Stats().LastIndex, 4)
}

func TestANodeThatMissedAPromotionVotesForThePromoted(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	learner := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("learner#1"), Addr: []byte("learner#1")}
	var preVote raft.RequestPreVoteResponse
	var vote raft.RequestVoteResponse
	same(t, watch.Poll(t.Context(), patience/6, func() bool {
		_ = p.RequestPreVote(p.follower.cluster.ID, "", &raft.RequestPreVoteRequest{RPCHeader: learner, Term: 2, LastLogIndex: 2, LastLogTerm: 1}, &preVote)
		_ = p.RequestVote(p.follower.cluster.ID, "", &raft.RequestVoteRequest{RPCHeader: learner, Term: 2, LastLogIndex: 2, LastLogTerm: 1}, &vote)
		return preVote.Granted && vote.Granted
	}), true)
	rival := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("puppet#1"), Addr: []byte("puppet#1")}
	eventually(t, "the follower answers", func() bool {
		return p.RequestVote(p.follower.cluster.ID, "", &raft.RequestVoteRequest{RPCHeader: rival, Term: 2, LastLogIndex: 2, LastLogTerm: 1}, &vote) == nil
	})
	same(t, vote.Granted, false)
}

func TestAConfigurationCountsBeforeItIsCommitted(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	p.applied(1)
	voters := func() int { return len(p.follower.cluster.Members().Voters()) }
	absent := newPort(t).Addr().String()
	grown := membership.List{membership.Voter("puppet#1", absent), membership.Voter("learner#1", absent)}
	same(t, p.deliver(raftlog.Position{Index: 1, Term: 1}, 1, &raft.Log{Term: 1, Type: raft.LogConfiguration, Data: grown.Encode()}), true)
	same(t, voters(), 2)
	p.term = 2
	same(t, p.append(1, 1, 1, "a=1"), true)
	same(t, voters(), 1)
}
