package raftnode

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// Node is one running member. Its methods are safe for concurrent use.
type Node struct{}

// Open starts a member, without waiting for a cluster: see Ready.
func Open(cfg Config, newMachine func(*store.Store) Machine) (*Node, error) {
	return nil, errors.ErrUnsupported
}

// Submit sends a command to the leader and calls done exactly once, perhaps before it returns. done
// must not block. The node owns command from now on. The error matches ErrUnavailable or ErrUnknown.
// On a follower, the entry at index may not be applied locally yet: see WaitApplied.
func (n *Node) Submit(command []byte, done func(outcome []byte, index uint64, err error)) {}

// Propose is Submit that waits.
func (n *Node) Propose(ctx context.Context, command []byte) (outcome []byte, index uint64, err error) {
	return
}

// Fence returns, with the leader's time, once this node has applied all that was committed before the call.
func (n *Node) Fence(ctx context.Context) (leaderNow time.Time, err error) { return }

// WaitApplied returns once this node has applied the entry at index.
func (n *Node) WaitApplied(ctx context.Context, index uint64) error { return nil }

// Now estimates the cluster's time. It is never behind the last applied stamp.
func (n *Node) Now() time.Time { return time.Time{} }

// Contact is the time since a leader, or on the leader a quorum, was last heard.
func (n *Node) Contact() time.Duration { return 0 }

// IsLeader reports whether this node believes that it leads.
func (n *Node) IsLeader() bool { return false }

// Leader returns the member that this node believes to lead.
func (n *Node) Leader() (Member, bool) { return Member{}, false }

// Ready reports whether this node votes and can serve.
func (n *Node) Ready() bool { return false }

// Done is closed when the node has failed or was closed. Call Close in either case.
func (n *Node) Done() <-chan struct{} { return nil }

// Err says why the node failed, and how to mend it. It is nil otherwise.
func (n *Node) Err() error { return nil }

// Close hands over leadership, stops the node and closes its store.
func (n *Node) Close() error { return nil }

// Store returns the node's store, for reading.
func (n *Node) Store() *store.Store { return nil }

// Stats returns figures for metrics.
func (n *Node) Stats() Stats { return Stats{} }

// Format is the newest format of commands that every member can apply.
func (n *Node) Format() uint32 { return 1 }

// LowDisk reports whether this node or the leader is short of disk space.
func (n *Node) LowDisk() bool { return false }

// Status asks every member how it is. It works without a leader.
func (n *Node) Status(ctx context.Context) (Status, error) { return Status{}, nil }

// Remove retires a member.
func (n *Node) Remove(ctx context.Context, name string) error { return nil }

// Transfer moves leadership to the named member, or to any other if name is empty.
func (n *Node) Transfer(ctx context.Context, name string) error { return nil }

// Verify compares all replicas at one log entry.
func (n *Node) Verify(ctx context.Context) (Verification, error) { return Verification{}, nil }

// Compact has every member rewrite its files without dead bytes, and names those that did not.
func (n *Node) Compact(ctx context.Context) (missed []string, err error) { return }

// BackupInfo describes a backup of a stopped node.
type BackupInfo struct {
	snapshot.Info
	// Unconfirmed counts the entries included that this node did not know to be committed.
	Unconfirmed uint64
}

// Backup writes a snapshot of a stopped node's state and whole log, and leaves dir unchanged.
func Backup(w io.Writer, dir string, newMachine func(*store.Store) Machine) (BackupInfo, error) {
	return BackupInfo{}, errors.ErrUnsupported
}

// Restore makes dir, which must be empty or absent, the folder of a new one-node cluster.
// prepare changes the restored state, and may write into stagingDir/SecretsDir.
func Restore(r io.Reader, dir string, prepare func(tx *store.Txn, now time.Time, stagingDir string) error) (snapshot.Info, error) {
	return snapshot.Info{}, errors.ErrUnsupported
}
