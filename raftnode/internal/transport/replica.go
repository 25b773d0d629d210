package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
)

// Replica is the state that Raft's entries are applied to. It checkpoints itself, so no snapshot is
// kept: one is made when a follower needs it, and one that arrives is staged and then installed.
type Replica interface {
	Applied() store.AppliedState
	// Apply is given committed commands and configurations, and returns the response of each.
	// The log is committed up to the given index, which may lie further on.
	Apply(entries []*raft.Log, committed uint64) []any
	Snapshot() (Snapshot, error)
	// Install replaces the state by the snapshot of Config.Stage, and empties the log.
	Install() error
}

// Snapshot is a state to send. Its bytes are made as they are sent, so neither side needs their
// number or a file to hold them.
type Snapshot interface {
	Applied() store.AppliedState
	// Bytes is about how much space it takes once it is installed.
	Bytes() int64
	io.WriterTo
	io.Closer // May be called twice.
}

// snapshotRequest comes before a snapshot's stream.
type snapshotRequest struct {
	raft.InstallSnapshotRequest
	Bytes int64 `json:",omitzero"` // The first release leaves it out.
}

// stateMachine is a replica as a raft.BatchingFSM, which unlike a plain one is given configurations.
type stateMachine struct {
	transport *Transport
	replica   Replica
	log       *logStore
}

func (m stateMachine) ApplyBatch(entries []*raft.Log) []any {
	select {
	case <-m.transport.started:
		return m.replica.Apply(entries, m.transport.raft.CommitIndex())
	case <-m.transport.ctx.Done():
		return make([]any, len(entries))
	}
}

func (m stateMachine) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

// Snapshot is never called: the node cuts the log itself.
func (stateMachine) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (m stateMachine) Restore(io.ReadCloser) error {
	m.log.forgotten.Store(max(m.log.Last(), m.log.forgotten.Load()))
	return m.replica.Install()
}

// The IDs of the two snapshots that Raft can open.
const (
	currentSnapshot = "current"
	stagedSnapshot  = "staged"
)

// snapshotStore is a replica as a raft.SnapshotStore.
type snapshotStore struct {
	replica Replica
	log     *logStore
}

func snapshotMeta(applied store.AppliedState) *raft.SnapshotMeta {
	meta := &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: currentSnapshot, Index: applied.Index, Term: applied.Term, ConfigurationIndex: applied.ConfigIndex,
	}
	if len(applied.Config) > 0 {
		meta.Configuration = raft.DecodeConfiguration(applied.Config)
	}
	return meta
}

func (s snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	if applied := s.replica.Applied(); applied.Index > 0 {
		return []*raft.SnapshotMeta{snapshotMeta(applied)}, nil
	}
	return nil, nil
}

func (s snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if id == stagedSnapshot { // Raft only logs what it is given here.
		return &raft.SnapshotMeta{ID: id}, io.NopCloser(bytes.NewReader(nil)), nil
	}
	snapshot, err := s.replica.Snapshot()
	if err != nil {
		return nil, nil, err
	}
	return snapshotMeta(snapshot.Applied()), unread{snapshot}, nil
}

// unread lets a snapshot pass through Raft, which hands it to InstallSnapshot without reading it.
type unread struct{ Snapshot }

func (unread) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

// Create runs on Raft's main loop, right before it installs the staged snapshot and drops the log.
func (s snapshotStore) Create(_ raft.SnapshotVersion, index, term uint64, _ raft.Configuration, _ uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	var held raft.Log
	// INVARIANT(old-snapshot-refused): An install never drops entries that follow on from it.
	if index <= s.replica.Applied().Index || s.log.GetLog(index, &held) == nil && held.Term == term {
		return nil, fmt.Errorf("this node already has entry %d", index)
	}
	return stagedSink{io.Discard}, s.log.Err()
}

type stagedSink struct{ io.Writer }

func (stagedSink) ID() string    { return stagedSnapshot }
func (stagedSink) Close() error  { return nil }
func (stagedSink) Cancel() error { return nil }
