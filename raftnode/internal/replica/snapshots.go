package replica

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/transport"
	"github.com/keyload/keyload/snapshot"
)

// Snapshot returns the present state, for a follower.
func (r *Replica) Snapshot() (transport.Snapshot, error) {
	view, err := r.Store.SavedView()
	if err != nil {
		return nil, err
	}
	return outgoing{view, r.Fail}, nil
}

type outgoing struct {
	*store.View
	fail func(error)
}

func (o outgoing) WriteTo(w io.Writer) (int64, error) {
	written, err := snapshot.Write(w, o.View)
	if errors.Is(err, store.ErrCorrupt) {
		o.fail(err) // A healthy leader must take over, or the follower never catches up.
	}
	return written, err
}

func (o outgoing) Close() error {
	o.View.Close()
	return nil
}

// Stage reads a leader's snapshot, while Raft and the present store go on working, and then calls install.
func (r *Replica) Stage(stream io.Reader, bytes int64, install func() error) error {
	r.Staging.Lock()
	defer r.Staging.Unlock()
	if cause := r.Refusal(); cause != "" {
		return errors.New(cause)
	}
	free, err := r.Folder.FreeBytes()
	if needed := bytes + bytes/32 + r.SpareBytes; err == nil && free < needed {
		return r.refuse(errNoRoom, needed)
	}
	r.Logger.Info("receiving a snapshot from the leader")
	source, installing := &failureWatch{Reader: stream}, false
	err = r.Folder.Stage(source, func(staged store.AppliedState) error {
		if err := CheckVersion(staged, r.MaxVersion); err != nil {
			return err
		}
		installing = true
		return install()
	})
	switch {
	case err == nil || r.ctx.Err() != nil:
		r.refusal.Store(nil)
	case source.failed || installing || errors.Is(err, snapshot.ErrTruncated):
		r.Logger.Lasting(slog.LevelWarn, "a snapshot was not installed; the leader will send another", "error", err)
	default:
		return r.refuse(err, 0)
	}
	return err
}

// failureWatch tells a stream that broke from a snapshot that this node could not take.
type failureWatch struct {
	io.Reader
	failed bool
}

func (w *failureWatch) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.failed = w.failed || err != nil && !errors.Is(err, io.EOF)
	return n, err
}

// Install adopts the staged snapshot.
func (r *Replica) Install() error {
	if err := errors.Join(r.Failure(), r.ctx.Err()); err != nil {
		return err
	}
	if err := r.Store.Adopt(r.Folder.StagedPath()); err != nil {
		r.Fail(fmt.Errorf("install a snapshot: %w", err))
		return err
	}
	fault.Point("during-install")
	applied := r.Store.Applied()
	if err := r.Log.Reset(Position(applied)); err != nil {
		return err
	}
	// INVARIANT(install-clears-the-past): What was decided, skipped or held here has been replaced.
	r.Log.Stable().Update(func(past *raftlog.Record) {
		past.Installed, past.Skipped, past.Divergence = applied.Index, nil, raftlog.Divergence{}
	})
	r.hold.Store(nil)
	r.Checksums.restart(applied.Index)
	r.Machine.Replaced()
	r.advance()
	r.installs.Add(1)
	r.Logger.Info("installed a snapshot", "index", applied.Index)
	return nil
}

// Installs counts the snapshots installed since the node started.
func (r *Replica) Installs() uint64 { return r.installs.Load() }

// Compact rewrites the store's segments that have dead bytes.
func (r *Replica) Compact() error {
	r.Staging.Lock() // A snapshot on its way in may be from before the call.
	defer r.Staging.Unlock()
	return r.Store.Compact(r.ctx)
}
