// Package membership knows who is in a node's cluster, where they are and who leads, and changes
// that. Cluster is the node's view, Gossip keeps it current, Joiner brings the node in, and Admin
// makes the changes that take a leader.
package membership

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/clock"
	"github.com/keyload/keyload/raftnode/internal/nodelog"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/transport"
)

const (
	// LeaderWait is how long a request waits when there is no leader, and AnswerWait in any case.
	LeaderWait = 2 * time.Second
	AnswerWait = 5 * time.Second
	// RetryPause comes between two tries of a request to the leader.
	RetryPause = 10 * time.Millisecond
)

// Config connects a Cluster to its node.
type Config struct {
	Self
	// Peers are the addresses that the operator gave, with or without this node's.
	Peers   []string
	Network *peer.Network
	Log     *raftlog.Log
	Clock   *clock.Clock
	Logger  *nodelog.Logger
	// Tasks counts the goroutines that must end before Raft shuts down.
	Tasks *sync.WaitGroup
	// Applied, Storage and Archive must not block.
	Applied func() store.AppliedState
	Storage func() Storage
	Archive func() *ArchiveProgress
}

// Cluster is what one node believes about the members and their leader.
type Cluster struct {
	Config
	Directory Directory
	// Raft and Transport are set by Start.
	Raft      *raft.Raft
	Transport *transport.Transport

	ctx         context.Context
	applied     atomic.Pointer[configuration]
	leaderMu    sync.Mutex
	leader      atomic.Pointer[LeaderView]
	changes     atomic.Uint64
	quorumHeard atomic.Pointer[time.Time]
	writing     chan struct{} // Held for each entry, and throughout a change of leader.
}

// configuration is a committed list of members.
type configuration struct {
	index uint64
	List
}

// New returns a view with no leader. All its work ends with ctx.
func New(ctx context.Context, cfg Config) *Cluster {
	c := &Cluster{Config: cfg, ctx: ctx, writing: make(chan struct{}, 1)}
	c.leader.Store(&LeaderView{Context: ctx, end: func() {}})
	return c
}

// Start follows a Raft that has just been made, and lets it send.
func (c *Cluster) Start(r *raft.Raft, t *transport.Transport) error {
	c.Raft, c.Transport = r, t
	r.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			c.noteLeader()
		}
		return false
	}))
	c.noteLeader()
	t.Start(r)
	if slices.Equal(c.Members().Voters(), []raft.ServerID{c.ID}) {
		return t.Campaign(c.ID) // There is no leader to wait for.
	}
	return nil
}

// Tick does what is due many times a second. It never waits, not even for the disk.
func (c *Cluster) Tick() {
	c.noteQuorum()
	c.leaderMu.Lock()
	c.paceElections()
	c.leaderMu.Unlock()
	c.CompareClocks()
}

// Members returns the latest list in the log, which may not be committed.
func (c *Cluster) Members() List {
	// INVARIANT(members-are-the-latest): The applied list stands in only while the log holds no later one.
	if c.Log.LastConfiguration() <= c.Applied().Index {
		return c.committed().List
	}
	return c.Raft.GetConfiguration().Configuration().Servers
}

func (c *Cluster) committed() *configuration {
	applied, known := c.Applied(), c.applied.Load()
	if known == nil || known.index != applied.ConfigIndex {
		known = &configuration{applied.ConfigIndex, decodeList(applied.Config)}
		c.applied.Store(known)
	}
	return known
}

// Locate prefers where a node last said it is to where the configuration has it: a node that has
// moved may be needed to commit that it has.
func (c *Cluster) Locate(id raft.ServerID) peer.Target {
	if r, ok := c.Directory.Get(id); ok {
		return peer.Target{ID: string(id), Addr: r.Addr}
	}
	s, _ := c.Members().find(id)
	return peer.Target{ID: string(id), Addr: Addr(s)}
}

// Report says how this node is.
func (c *Cluster) Report() Report {
	committed, stable := c.committed(), c.Log.Stable().Get()
	r := Report{
		Self: c.Self, Cluster: stable.Cluster, Empty: c.Raft.LastIndex() == 0, Term: c.Raft.CurrentTerm(),
		Applied: c.Applied().Index, Members: committed.List, ConfigIndex: committed.index,
		Clock: c.Clock.Wall(), Storage: c.Storage(), Diverged: stable.Divergence.Index, Archive: c.Archive(),
	}
	if leader := c.Leader().ID; leader == c.ID {
		r.Leader = peer.Target{ID: string(c.ID), Addr: c.Addr}
	} else if leader != "" {
		r.Leader = c.Locate(leader)
	}
	return r
}

// LastReport returns what a node, which may be this one, last said about itself.
func (c *Cluster) LastReport(id raft.ServerID) (*Heard, bool) {
	if id == c.ID {
		return &Heard{c.Report(), time.Now()}, true
	}
	return c.Directory.Get(id)
}

// otherPeers leaves out this node's address, if it is written as advertised.
func (c *Cluster) otherPeers() []string {
	return slices.DeleteFunc(slices.Clone(c.Peers), func(addr string) bool { return addr == c.Addr })
}
