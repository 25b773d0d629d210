package raftnode

import (
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/snapshot"
)

// A Preparation changes a restored state as of the backup's time, and what it has not dropped is
// kept. It may also make the folder SecretsDir in stagingDir.
type Preparation func(tx *store.Txn, now time.Time, stagingDir string) error

// A Source builds a closed store at a path where there is nothing yet. It may build a second at scratchPath.
type Source func(statePath, scratchPath string) error

// FromSnapshot is the source of a snapshot's state.
func FromSnapshot(r io.Reader) Source {
	return func(statePath, _ string) error {
		_, err := snapshot.Restore(r, statePath)
		return err
	}
}

// Restore makes dir, which must be empty or absent, the folder of a new one-node cluster, or else
// leaves it as it was. It returns the state that the node will start from.
func Restore(build Source, dir string, prepare Preparation) (applied store.AppliedState, err error) {
	err = folder.Restore(dir, func(statePath, stagingDir string) error {
		if err := build(statePath, filepath.Join(stagingDir, folder.ScratchDir)); err != nil {
			return err
		}
		s, err := store.Open(statePath, store.Options{})
		if err != nil {
			return err
		}
		err = prepare.apply(s, stagingDir)
		applied = s.Applied()
		return errors.Join(err, s.Checkpoint(), s.Close())
	})
	return applied, err
}

// apply runs the preparation as an entry of its own, which leaves the old members behind.
func (prepare Preparation) apply(s *store.Store, stagingDir string) error {
	last := s.Applied()
	tx, err := s.Begin()
	if err != nil {
		return err
	}
	defer tx.Abort()
	if err := prepare(tx, time.Unix(0, last.Time).UTC(), stagingDir); err != nil {
		return err
	}
	tx.Keep()
	// INVARIANT(restore-keeps-the-version): Data never comes under the rules of an earlier version.
	tx.Publish(store.AppliedState{Index: last.Index + 1, Term: max(last.Term, 1), Time: last.Time, Version: last.Version})
	return nil
}
