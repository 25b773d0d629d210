// Package raftnode replicates a state machine over a store with Raft. Any member takes commands
// and linearizable reads; commands and their outcomes are opaque bytes here.
package raftnode

import (
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/raftlog"
)

var (
	// ErrUnavailable means that a request certainly had no effect.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnknown means that a command may or may not have been applied.
	ErrUnknown = errors.New("the outcome is unknown")
	// ErrNoMember means that no member has the given name.
	ErrNoMember = errors.New("no such member")
	// ErrRefused means that a change of membership or leadership would do harm, or cannot be made.
	ErrRefused = errors.New("refused")
	// ErrDamaged is wrapped by the error of a node that stopped, or would not start, because its
	// files are damaged.
	ErrDamaged = raftlog.ErrDamaged
	// ErrRemoved is wrapped by the error of a node that stopped because it is no longer a member.
	ErrRemoved = errors.New("this node is no longer a member of its cluster")
)

// SecretsDir is the sub-folder of a data folder that may hold secrets before the first start.
const SecretsDir = "secrets"

// Machine is the deterministic state machine. Its methods are called from one goroutine at a time.
type Machine interface {
	// Apply runs the commands of one entry and returns one outcome for each, which the node then
	// owns. The commands are read-only, and valid only during the call. An error means damage or an
	// unknown format: nothing of the entry is stored, and the node stops.
	Apply(tx *store.Txn, entry logentry.Entry) (outcomes [][]byte, err error)
	// Published is called once the writes of the last Apply are visible.
	Published()
	// Replaced is called after a snapshot has replaced the store's whole content.
	Replaced()
}

// Config describes one member.
type Config struct {
	// Name is unique in the cluster. An empty node replaces any member of its name.
	Name string
	// Dir is the data folder. It is created if absent.
	Dir string
	// Listener takes connections from other members, and the node closes it. If it is nil, the
	// node listens on Bind.
	Listener net.Listener
	Bind     string
	// Advertise is the host:port that others dial. It defaults to the listener's address.
	Advertise string
	// Peers are Raft addresses of the members, with or without this node's. An empty node without
	// peers forms a cluster of one, unless a cluster calls it within half a second.
	Peers   []string
	Secrets *secrets.Secrets
	// GRPC, HTTP and Version are what Status and Leader report about this member.
	GRPC, HTTP, Version string
	// Format is the newest format of commands that this program can apply. Zero means 1.
	Format uint32
	// Logger defaults to one that discards.
	Logger *slog.Logger
	// Store tunes the store. The node sets OnFailure itself.
	Store store.Options
	// LogBytes is about how much log is kept for members that lag; one that lags further is sent a
	// snapshot. It defaults to 256 MiB.
	LogBytes int64
	// MinFreeBytes is the free space below which LowDisk is true. It defaults to 256 MiB.
	MinFreeBytes int64

	wall func() time.Time
}

// otherPeers returns the peers' addresses, less this node's if it is written as advertised.
func (c *Config) otherPeers() []string {
	return slices.DeleteFunc(slices.Clone(c.Peers), func(addr string) bool { return addr == c.Advertise })
}

// Member describes one member of the cluster.
type Member struct {
	Name  string
	Voter bool
	// Raft, GRPC and HTTP are advertised addresses. The last two, and Version, are empty for a
	// member that has not been heard from.
	Raft, GRPC, HTTP string
	Version          string
	// Reachable and Lag (entries not yet applied) are set by Status only.
	Reachable bool
	Lag       uint64
}

// Status is the cluster as one node finds it.
type Status struct {
	// Leader is a member's name, or empty when there is none.
	Leader  string
	Members []Member // In name order.
}

// Verification compares the replicas' logical content at one log entry.
type Verification struct {
	Index uint64
	// Consistent is true if every member gave a digest, and all are equal.
	Consistent bool
	Replicas   []Replica // In name order.
}

// Replica is one member's part in a Verification: a digest in hex, or why there is none.
type Replica struct{ Name, Digest, Error string }

// Stats holds figures for metrics.
type Stats struct {
	Leader                                     bool
	Term, LastIndex, CommitIndex, AppliedIndex uint64
	// LeaderChanges and SnapshotsInstalled count since this node started.
	LeaderChanges, SnapshotsInstalled uint64
	// WaitingBytes is the size of this node's unanswered commands.
	WaitingBytes, LogBytes, FreeBytes int64
}
