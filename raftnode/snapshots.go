package raftnode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/raftlog"
	"github.com/keyload/keyload/snapshot"
)

// The IDs of the two snapshots that Raft can open.
const (
	currentSnapshot = "current"
	stagedSnapshot  = "staged"
)

// snapshots is the node as Raft's snapshot store. No snapshot is kept: the store is the latest
// one, a stream of it is made when a follower needs one, and one that arrives becomes a store.
type snapshots struct{ *Node }

func snapshotMeta(mark store.AppliedState) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: currentSnapshot, Index: mark.Index, Term: mark.Term,
		Configuration: raft.Configuration{Servers: decodeMembers(mark.Config)}, ConfigurationIndex: mark.ConfigIndex,
	}
}

func (n snapshots) List() ([]*raft.SnapshotMeta, error) {
	if mark := n.store.Applied(); mark.Index > 0 {
		return []*raft.SnapshotMeta{snapshotMeta(mark)}, nil
	}
	return nil, nil
}

func (n snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if id == stagedSnapshot { // Raft only logs what it is given here.
		return &raft.SnapshotMeta{ID: id}, io.NopCloser(bytes.NewReader(nil)), nil
	}
	view, err := n.store.View()
	if err != nil {
		return nil, nil, err
	}
	return snapshotMeta(view.Applied()), outgoing{n.Node, view}, nil
}

// outgoing is a transport.Snapshot.
type outgoing struct {
	node *Node
	view *store.View
}

func (outgoing) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (o outgoing) WriteTo(w io.Writer) (int64, error) {
	written, err := snapshot.Write(w, o.view)
	if errors.Is(err, store.ErrCorrupt) {
		o.node.fail(err) // A healthy leader must take over, or the follower never catches up.
	}
	return written, err
}

func (o outgoing) Close() error {
	o.view.Close()
	return nil
}

// Create runs on Raft's main loop, right before it installs the staged snapshot and drops the log.
func (n snapshots) Create(_ raft.SnapshotVersion, index, term uint64, _ raft.Configuration, _ uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	var held raft.Log
	// INVARIANT(old-snapshot-refused): An install never drops entries that follow on from it.
	if index <= n.store.Applied().Index || n.log.GetLog(index, &held) == nil && held.Term == term {
		return nil, fmt.Errorf("this node already has entry %d", index)
	}
	return stagedSink{io.Discard}, n.log.Err()
}

type stagedSink struct{ io.Writer }

func (stagedSink) ID() string    { return stagedSnapshot }
func (stagedSink) Close() error  { return nil }
func (stagedSink) Cancel() error { return nil }

func (f *folder) stagedPath() string { return filepath.Join(f.path(incomingDir), stateFile) }

// stage builds a store from a snapshot's stream, while Raft and the present store go on working.
func (f *folder) stage(stream io.Reader, use func() error) (err error) {
	dir := f.path(incomingDir)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if _, err := snapshot.Restore(stream, f.stagedPath()); err != nil {
		return err
	}
	return use()
}

func (n *Node) stageSnapshot(stream io.Reader, install func() error) error {
	n.staging.Lock()
	defer n.staging.Unlock()
	n.logger.Info("receiving a snapshot from the leader")
	err := n.folder.stage(stream, install)
	if err != nil && n.ctx.Err() == nil {
		n.warn("a snapshot was not installed; the leader will send another", "error", err)
	}
	return err
}

func (n *Node) adoptSnapshot() error {
	if err := errors.Join(n.Err(), n.ctx.Err()); err != nil {
		return err
	}
	if err := n.store.Adopt(n.folder.stagedPath()); err != nil {
		n.fail(fmt.Errorf("install a snapshot: %w", err))
		return err
	}
	fault.Point("during-install")
	mark := n.store.Applied()
	if err := n.log.Reset(position(mark)); err != nil {
		return err
	}
	n.applier.machine.Replaced()
	n.advance()
	n.installs.Add(1)
	n.logger.Info("installed a snapshot", "index", mark.Index)
	return nil
}

func position(mark store.AppliedState) raftlog.Position {
	return raftlog.Position{Index: mark.Index, Term: mark.Term}
}
