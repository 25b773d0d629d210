package raftnode

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keyload/keyload/internal/store"
)

// A Preparation changes a restored state at the time of the cut, and what it has not dropped is
// kept. It may also make the folder SecretsDir in stagingDir.
type Preparation func(tx *store.Txn, now time.Time, stagingDir string) error

// Restore makes dir, which must be empty or absent, the folder of a new one-node cluster, or else
// leaves it as it was. It returns the mark that the node will start from.
func Restore(r io.Reader, dir string, prepare Preparation) (mark store.AppliedState, err error) {
	_, absent := os.Lstat(dir)
	f, err := makeFolder(dir)
	if err != nil {
		return mark, err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	// INVARIANT(restore-needs-empty-folder): A restore overwrites nothing.
	if f.holdsOnly() != nil && !holdsKilledRestore(f) {
		return mark, fmt.Errorf("%s is not empty; restore into an empty folder or a new one", dir)
	}
	if err := discardRestored(f); err != nil {
		return mark, err
	}
	err = f.stage(r, func() (err error) {
		if mark, err = prepareStaged(f, prepare); err != nil {
			return err
		}
		// The identity comes last: without it, no node takes the folder for its own.
		return f.writeIdentity(identity{Restored: true})
	})
	if err != nil {
		err = errors.Join(err, discardRestored(f))
		if absent != nil {
			err = errors.Join(err, os.Remove(dir))
		}
	}
	return mark, err
}

// holdsKilledRestore goes by incomingDir, which is there until the identity is written. The state
// moves out of it first, and the secrets after it.
func holdsKilledRestore(f *folder) bool {
	staging := &folder{dir: f.path(incomingDir)}
	if staging.holdsOnly(stateFile, stateFile+".part", SecretsDir) != nil {
		return false
	}
	_, err := os.Lstat(f.path(stateFile))
	return f.holdsOnly(incomingDir) == nil || err == nil && f.holdsOnly(incomingDir, stateFile, SecretsDir) == nil
}

func discardRestored(f *folder) (err error) {
	for _, name := range []string{identityFile, SecretsDir, stateFile} {
		err = errors.Join(err, os.RemoveAll(f.path(name)))
	}
	return err
}

// prepareStaged applies prepare as an entry of its own, and moves the result into place.
func prepareStaged(f *folder, prepare Preparation) (mark store.AppliedState, err error) {
	s, err := store.Open(f.stagedPath(), store.Options{})
	if err != nil {
		return mark, err
	}
	last := s.Applied()
	mark = store.AppliedState{Index: last.Index + 1, Term: max(last.Term, 1), Time: last.Time}
	tx, err := s.Begin()
	if err == nil {
		if err = prepare(tx, time.Unix(0, mark.Time).UTC(), f.path(incomingDir)); err == nil {
			tx.Keep()
			tx.Publish(mark)
		}
		tx.Abort()
	}
	if err := errors.Join(err, s.Checkpoint(), s.Close()); err != nil {
		return mark, err
	}
	if err := os.Rename(f.stagedPath(), f.path(stateFile)); err != nil {
		return mark, err
	}
	if err := os.Rename(filepath.Join(f.path(incomingDir), SecretsDir), f.path(SecretsDir)); !errors.Is(err, fs.ErrNotExist) {
		return mark, err
	}
	return mark, nil
}
