package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keyload/keyload/internal/store"
)

// Restore makes dir, which must be empty or absent, hold the store that build makes at statePath, or else
// leaves it as it was. build may also make SecretsDir in stagingDir.
func Restore(dir string, build func(statePath, stagingDir string) error) (err error) {
	_, absent := os.Lstat(dir)
	f, err := Open(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	// INVARIANT(restore-needs-empty-folder): A restore overwrites nothing.
	if f.holdsOnly() != nil && !f.holdsKilledRestore() {
		return fmt.Errorf("%s is not empty; restore into an empty folder or a new one", dir)
	}
	if err := f.discardRestored(); err != nil {
		return err
	}
	err = f.staging(func() error {
		if err := build(f.StagedPath(), f.Path(IncomingDir)); err != nil {
			return err
		}
		return f.adoptRestored()
	})
	if err != nil {
		err = errors.Join(err, f.discardRestored())
		if absent != nil {
			err = errors.Join(err, os.Remove(dir))
		}
	}
	return err
}

func (f *Folder) adoptRestored() error {
	if err := os.Rename(f.StagedPath(), f.Path(StateDir)); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(f.Path(IncomingDir), SecretsDir), f.Path(SecretsDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The identity comes last: without it, no node takes the folder for its own.
	return f.WriteIdentity(Identity{Restored: true})
}

// holdsKilledRestore goes by IncomingDir, which is there until the identity is written. The state
// moves out of it first, and the secrets after it.
func (f *Folder) holdsKilledRestore() bool {
	staging := &Folder{dir: f.Path(IncomingDir)}
	if staging.holdsOnly(StateDir, StateDir+store.PartSuffix, ScratchDir, ScratchDir+store.PartSuffix, SecretsDir) != nil {
		return false
	}
	_, err := os.Lstat(f.Path(StateDir))
	return f.holdsOnly(IncomingDir) == nil || err == nil && f.holdsOnly(IncomingDir, StateDir, SecretsDir) == nil
}

func (f *Folder) discardRestored() (err error) {
	for _, name := range []string{IdentityFile, SecretsDir, StateDir} {
		err = errors.Join(err, os.RemoveAll(f.Path(name)))
	}
	return err
}
