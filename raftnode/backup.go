package raftnode

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/raftlog"
	"github.com/keyload/keyload/snapshot"
)

// Backup writes a snapshot of a stopped node's state with its whole log applied, and says how that
// may differ from what the cluster acknowledged. It works on a copy in the system's temporary
// folder, and leaves dir unchanged.
func Backup(w io.Writer, dir string, newMachine func(*store.Store) Machine) (raftlog.Salvaged, error) {
	view, salvaged, err := replayCopy(dir, newMachine)
	if view != nil {
		defer view.Close()
	}
	if err == nil {
		_, err = snapshot.Write(w, view)
	}
	return salvaged, err
}

// replayCopy applies a folder's log to a copy of its state. Only the view keeps that copy alive.
func replayCopy(dir string, newMachine func(*store.Store) Machine) (view *store.View, salvaged raftlog.Salvaged, err error) {
	var c folderCopy
	if c.dir, err = os.MkdirTemp("", "keyload-backup-"); err != nil {
		return nil, salvaged, err
	}
	defer func() { err = errors.Join(err, c.discard()) }()
	hasLog, err := c.fill(dir)
	if err != nil {
		return nil, salvaged, err
	}
	s, err := store.Open(filepath.Join(c.dir, stateFile), store.Options{})
	if err != nil {
		return nil, salvaged, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if hasLog {
		a := applier{store: s, machine: newMachine(s)}
		// INVARIANT(backup-takes-whole-log): An entry may be acknowledged before this node learns
		// that it is committed, so a backup leaves none out.
		salvaged, err = raftlog.Salvage(filepath.Join(c.dir, logDir), position(s.Applied()), func(entry *raft.Log) error {
			_, err := a.apply(entry)
			return err
		})
		if err != nil {
			return nil, salvaged, err
		}
	}
	view, err = s.View()
	return view, salvaged, err
}

// folderCopy is a scratch copy of a data folder. Its files have no names: the folder holds links to
// their descriptors, for the libraries that open files by name.
type folderCopy struct {
	dir   string
	files []*os.File
}

func (c *folderCopy) fill(dir string) (hasLog bool, err error) {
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
	names, err := f.dataFiles()
	if err := errors.Join(err, os.Mkdir(filepath.Join(c.dir, logDir), 0o700)); err != nil {
		return false, err
	}
	for _, name := range names {
		if err := c.add(f, name); err != nil {
			return false, fmt.Errorf("copy the data folder: %w; if there is no room, set TMPDIR to a folder that has some", err)
		}
	}
	return !who.Restored, nil
}

func (c *folderCopy) add(from *folder, name string) error {
	source, err := os.Open(from.path(name))
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.CreateTemp(c.dir, "")
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	// INVARIANT(backup-copy-has-no-name): The system deletes the copy, however the process ends.
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if _, err := io.Copy(file, source); err != nil {
		return err
	}
	_, err = file.Seek(0, io.SeekStart) // On macOS, whoever opens the link shares this offset.
	return errors.Join(err, os.Symlink(fmt.Sprint("/dev/fd/", file.Fd()), filepath.Join(c.dir, name)))
}

func (c *folderCopy) discard() error {
	err := os.RemoveAll(c.dir)
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
