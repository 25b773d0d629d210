package raftnode

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/nodelog"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// Node is one running member. Its methods are safe for concurrent use.
type Node struct {
	cfg    Config
	logger *nodelog.Logger

	folder  *folder.Folder
	store   *store.Store
	log     *raftlog.Log
	replica *replica.Replica

	cluster *membership.Cluster
	gossip  *membership.Gossip
	admin   *membership.Admin
	joiner  *membership.Joiner

	proposer   *proposer
	barrier    *readBarrier
	disk       *diskKeeper
	divergence *divergenceCheck
	archive    archiveTracker
	captures   captures
	compacting sync.Mutex

	// A node ends in three steps. Done closes at a failure or at Close. Then it hands over
	// leadership, and ctx ends: it is silent. Close lastly releases the files.
	done      chan struct{}
	doneOnce  sync.Once
	failure   atomic.Pointer[error]
	ctx       context.Context
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// handle answers another node.
func (n *Node) handle(r peer.Request) ([]byte, error) {
	switch r.Kind {
	case peer.KindForward:
		return n.proposer.answerForward(r)
	case peer.KindReadIndex:
		return n.barrier.answerReadIndex(r)
	case peer.KindTerm:
		return varint.Append(nil, n.cluster.Raft.CurrentTerm()), nil
	case peer.KindReport:
		return peer.AnswerJSON(r, n.gossip.Answer)
	case peer.KindAdmin:
		return n.admin.Answer(r)
	case peer.KindChecksums:
		return n.divergence.answer(r)
	case peer.KindTask:
		return peer.AnswerJSON(r, n.perform)
	}
	return n.cluster.Transport.Handle(r)
}

// Store returns the node's store, for reading.
func (n *Node) Store() *store.Store { return n.store }

// Now estimates the cluster's time. It is never behind the last applied entry's.
func (n *Node) Now() time.Time { return time.Unix(0, n.cluster.Clock.Now()).UTC() }

// AdvanceClock moves the cluster's time forward for good. It is for tests.
func (n *Node) AdvanceClock(to time.Time) { n.cluster.Clock.Observe(to.UnixNano()) }

// Ready reports whether this node votes, has caught up since it started, hears from a leader, and has a sound state.
func (n *Node) Ready() bool {
	select {
	case <-n.done:
		return false
	default:
		return n.joiner.Ready() && !n.replica.Held() && n.CheckReplica() == nil
	}
}

// IsLeader reports whether this node believes that it leads.
func (n *Node) IsLeader() bool { return n.cluster.IsLeader() }

// Contact is the time since a leader, or on the leader a quorum, was last heard. If neither has
// been since the start, it is the longest duration there is.
func (n *Node) Contact() time.Duration { return n.cluster.Contact() }

// CheckpointsFail reports whether the last checkpoint failed, for a reason that may pass.
func (n *Node) CheckpointsFail() bool { return n.disk.failing.Load() }

// LowDisk reports whether this node or the leader is short of disk space.
func (n *Node) LowDisk() bool { return n.disk.low.Load() || n.disk.leaderLow.Load() }

// Transfer moves leadership to the named member, or to any other if name is empty.
func (n *Node) Transfer(ctx context.Context, name string) error { return n.admin.Transfer(ctx, name) }

// Remove retires a member, which stops when it learns of that. It is refused if those that remain
// could not go on.
func (n *Node) Remove(ctx context.Context, name string) error {
	if err := n.admin.Remove(ctx, name); err != nil {
		return err
	}
	if name != n.cfg.Name {
		_, _ = n.ReadBarrier(ctx) // So that this node's own Status shows it.
	}
	return nil
}
