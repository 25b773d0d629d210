// Package folder looks after a node's data folder: its lock, its identity and which files it holds.
package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// What a data folder holds.
const (
	IdentityFile = "keyload.json"
	StateDir     = "state"
	LogDir       = "log"
	IncomingDir  = "incoming" // A snapshot or backup that is being read.
	SecretsDir   = "secrets"
	ScratchDir   = "scratch" // In IncomingDir, a second store that a restore needs for a while.

	format1State = "state.db"
)

// Folder is a data folder, locked against other processes.
type Folder struct {
	dir      string
	lock     *os.File
	identity Identity // As it was last claimed or written.
}

func lock(dir string) (*Folder, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = errors.New("it is in use by another keyload process; stop that one, or name another folder")
		}
		return nil, errors.Join(fmt.Errorf("lock the data folder %s: %w", dir, err), file.Close())
	}
	return &Folder{dir: dir, lock: file}, nil
}

// Open locks a folder, which it makes if it is absent.
func Open(dir string) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	// The parent may be closed to this user, who then cannot just have made the folder in it.
	if err := disk.Sync(filepath.Dir(filepath.Clean(dir))); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return lock(dir)
}

// Close unlocks the folder.
func (f *Folder) Close() error { return f.lock.Close() }

// Path returns the path of one of the things that the folder holds.
func (f *Folder) Path(name string) string { return filepath.Join(f.dir, name) }

// holdsOnly returns an error that names a file other than the given ones, if there is one.
func (f *Folder) holdsOnly(names ...string) error {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		unfinished := strings.HasPrefix(e.Name(), "."+IdentityFile)
		if !slices.Contains(names, e.Name()) && e.Name() != "lost+found" && !unfinished {
			return fmt.Errorf("%s holds %q", f.dir, e.Name())
		}
	}
	return nil
}

// logFiles returns the names of the log's files.
func (f *Folder) logFiles() ([]string, error) {
	entries, err := os.ReadDir(f.Path(LogDir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	var names []string
	for _, e := range entries {
		if !e.IsDir() {
			names = append(names, filepath.Join(LogDir, e.Name()))
		}
	}
	return names, err
}

// syncAll makes durable what a killed process wrote but did not sync. The node is about to count
// on it, and may acknowledge it without writing it again.
func (f *Folder) syncAll() error {
	names, err := f.logFiles()
	for _, name := range append(names, LogDir, ".") {
		if failure := disk.Sync(f.Path(name)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// FreeBytes is the free space on the folder's disk.
func (f *Folder) FreeBytes() (int64, error) { return disk.FreeBytes(f.lock) }

// StagedPath is where Stage builds a store.
func (f *Folder) StagedPath() string { return filepath.Join(f.Path(IncomingDir), StateDir) }

// Stage builds a store from a snapshot's stream, calls use, and removes what use has not moved away.
func (f *Folder) Stage(stream io.Reader, use func(store.AppliedState) error) error {
	return f.staging(func() error {
		info, err := snapshot.Restore(stream, f.StagedPath())
		if err != nil {
			return err
		}
		return use(info.AppliedState)
	})
}

// staging has an empty IncomingDir for as long as the work takes.
func (f *Folder) staging(work func() error) error {
	dir := f.Path(IncomingDir)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(work(), os.RemoveAll(dir))
}
