package raftnode

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/raftlog"
	"github.com/keyload/keyload/snapshot"
)

// BackupInfo describes a backup of a stopped node.
type BackupInfo struct {
	snapshot.Info
	// Unconfirmed counts the entries included that the node did not know to be committed. Their
	// callers may never have got an answer.
	Unconfirmed uint64
	// Missing counts the entries that the node once held, and that damage to its log has cost.
	Missing uint64
}

// Backup writes a snapshot of a stopped node's state with its whole log applied. It works on a copy
// in the system's temporary folder, and leaves dir unchanged.
func Backup(w io.Writer, dir string, newMachine func(*store.Store) Machine) (info BackupInfo, err error) {
	scratch, err := os.MkdirTemp("", "keyload-backup-")
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	hasLog, err := copyFolder(dir, scratch)
	if err != nil {
		return info, err
	}
	s, err := store.Open(filepath.Join(scratch, stateFile), store.Options{})
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if hasLog {
		a := applier{store: s, machine: newMachine(s)}
		// INVARIANT(backup-takes-whole-log): An entry may be acknowledged before this node learns
		// that it is committed, so a backup leaves none out.
		salvaged, err := raftlog.Salvage(filepath.Join(scratch, logDir), position(s.Applied()), func(entry *raft.Log) error {
			_, err := a.apply(entry)
			return err
		})
		if err != nil {
			return info, err
		}
		info.Unconfirmed, info.Missing = salvaged.Unconfirmed, salvaged.Missing
	}
	view, err := s.View()
	if err != nil {
		return info, err
	}
	defer view.Close()
	info.Info, err = snapshot.Write(w, view)
	return info, err
}

func copyFolder(dir, scratch string) (hasLog bool, err error) {
	f, err := lockFolder(dir)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	who, err := f.readIdentity()
	if errors.Is(err, fs.ErrNotExist) || err == nil && who.ID == "" && !who.Restored {
		return false, fmt.Errorf("%s holds no keyload data; name the data folder of a stopped node", dir)
	} else if err != nil {
		return false, err
	}
	if err = copyFile(f.path(stateFile), filepath.Join(scratch, stateFile)); err == nil && !who.Restored {
		err = os.CopyFS(filepath.Join(scratch, logDir), os.DirFS(f.path(logDir)))
	}
	if err != nil {
		return false, fmt.Errorf("copy the data folder: %w; if there is no room, set TMPDIR to a folder that has some", err)
	}
	return !who.Restored, nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return errors.Join(err, source.Close())
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, source.Close(), target.Close())
}

// Restore makes dir, which must be empty or absent, the folder of a new one-node cluster, or else
// leaves it as it was. prepare changes the restored state at the time of the cut, and what it has not
// dropped is kept. It may also make the folder SecretsDir in stagingDir.
func Restore(r io.Reader, dir string, prepare func(tx *store.Txn, now time.Time, stagingDir string) error) (info snapshot.Info, err error) {
	_, absent := os.Lstat(dir)
	f, err := makeFolder(dir)
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	// INVARIANT(restore-needs-empty-folder): A restore overwrites nothing.
	if f.holdsOnly() != nil && !holdsKilledRestore(f) {
		return info, fmt.Errorf("%s is not empty; restore into an empty folder or a new one", dir)
	}
	if err := discardRestored(f); err != nil {
		return info, err
	}
	err = f.stage(r, func(staged snapshot.Info) error {
		info = staged
		if err := prepareStaged(f, prepare); err != nil {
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
	return info, err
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
func prepareStaged(f *folder, prepare func(tx *store.Txn, now time.Time, stagingDir string) error) error {
	s, err := store.Open(f.stagedPath(), store.Options{})
	if err != nil {
		return err
	}
	last := s.Applied()
	mark := store.Mark{Index: last.Index + 1, Term: max(last.Term, 1), Time: last.Time}
	tx, err := s.Begin()
	if err == nil {
		if err = prepare(tx, time.Unix(0, mark.Time).UTC(), f.path(incomingDir)); err == nil {
			tx.Keep()
			tx.Publish(mark)
		}
		tx.Abort()
	}
	if err := errors.Join(err, s.Checkpoint(), s.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.stagedPath(), f.path(stateFile)); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(f.path(incomingDir), SecretsDir), f.path(SecretsDir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
