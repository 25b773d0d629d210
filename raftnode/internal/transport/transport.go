// Package transport connects hashicorp/raft to the peer network, the log and the replica. All that
// relies on how v1.7.3 of that library works inside is here, so read it again before an upgrade.
package transport

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

const (
	// maxAppendEntries is how many entries Raft should put in one request.
	maxAppendEntries = 32
	// A message ends with the entry that brings it to messageBytes, and the request goes on in the next.
	messageBytes = 4 << 20
)

var (
	errNotLeading = errors.New("this node no longer leads")
	errStalled    = errors.New("this node's disk is stalled or full")
	errSilent     = errors.New("the follower does not answer")
	errStub       = errors.New("the entry to send is no longer in the log")
)

// Raft is what the transport needs to know of its node's *raft.Raft.
type Raft interface {
	State() raft.RaftState
	CurrentTerm() uint64
	CommitIndex() uint64
	LastIndex() uint64
	GetConfiguration() raft.ConfigurationFuture
}

// Log is what the transport needs to know of its node's *raftlog.Log.
type Log interface {
	Floor() raftlog.Position
	Load(*raft.Log) (*raft.Log, error)
	Stalled() (waited time.Duration, full bool)
	Synced(index uint64) error
	Err() error
}

// Config connects a transport to its node.
type Config struct {
	ID      raft.ServerID
	Network *peer.Network
	Log     Log
	// Locate says where a member is now.
	Locate func(raft.ServerID) peer.Target
	// AwaitApplied waits, for a short while at most, until the entry at index is applied.
	AwaitApplied func(index uint64)
	// Stage reads the stream of a snapshot of about so many bytes on disk, calls install once it is ready
	// to be adopted, and cleans up.
	Stage func(stream io.Reader, bytes int64, install func() error) error
	// TakesSnapshot reports whether a follower has said, since some time, that it can take one.
	TakesSnapshot func(id raft.ServerID, since time.Time) bool
}

// Transport implements raft.Transport and raft.WithPreVote.
type Transport struct {
	Config
	ctx     context.Context
	inbox   chan raft.RPC
	started chan struct{}
	raft    Raft // Set before started is closed.

	// SnapshotsSent counts those that this node has begun to send.
	SnapshotsSent atomic.Uint64

	leaderHeard instant
	notice      atomic.Pointer[raft.AppendEntriesRequest]

	mu        sync.Mutex
	followers map[raft.ServerID]*follower
}

var _ raft.WithPreVote = (*Transport)(nil)

// New returns a transport that works from Start until ctx ends.
func New(ctx context.Context, c Config) *Transport {
	return &Transport{Config: c, ctx: ctx, inbox: make(chan raft.RPC, 8), started: make(chan struct{}), followers: map[raft.ServerID]*follower{}}
}

// Start must be called before Handle.
func (t *Transport) Start(r Raft) {
	t.raft = r
	close(t.started)
}

// Consumer implements raft.Transport.
func (t *Transport) Consumer() <-chan raft.RPC { return t.inbox }

// LocalAddr implements raft.Transport. In messages, a node's address is its ID: addresses change
// hands, and Raft stores a vote by address.
func (t *Transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.ID) }

// EncodePeer implements raft.Transport.
func (*Transport) EncodePeer(id raft.ServerID, _ raft.ServerAddress) []byte { return []byte(id) }

// DecodePeer implements raft.Transport.
func (*Transport) DecodePeer(id []byte) raft.ServerAddress { return raft.ServerAddress(id) }

// SetHeartbeatHandler drops Raft's handler, which would change term and state off the main loop.
func (*Transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline implements raft.Transport.
func (*Transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	// INVARIANT(no-pipeline): Raft's pipelined replication can deadlock, so it is never offered.
	return nil, raft.ErrPipelineReplicationNotSupported
}

func header(id raft.ServerID) raft.RPCHeader {
	name := []byte(id)
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: name, Addr: name}
}

// stallLimit is how long a write may take before its node stops vouching for itself.
const stallLimit = 2 * time.Second

// healthy returns an error if this node should keep silent.
func (t *Transport) healthy() error {
	// INVARIANT(hung-leader-falls-silent): A node that cannot write sends and answers no
	// heartbeats, so that the others elect one that can.
	if waited, full := t.Log.Stalled(); waited > stallLimit || full {
		return errStalled
	}
	return t.Log.Err()
}

// ready is healthy for Raft's own goroutines, which may run before Start.
func (t *Transport) ready() error {
	select {
	case <-t.started:
		return t.healthy()
	case <-t.ctx.Done():
		return t.ctx.Err()
	}
}

var epoch = time.Now()

// instant is a moment on the monotonic clock, or never.
type instant struct{ sinceEpoch atomic.Int64 }

// Never is the age of something that has not happened.
const Never = time.Duration(1<<63 - 1)

func (i *instant) set() { i.sinceEpoch.Store(int64(time.Since(epoch))) }

func (i *instant) age() time.Duration {
	if at := i.sinceEpoch.Load(); at != 0 {
		return time.Since(epoch) - time.Duration(at)
	}
	return Never
}
