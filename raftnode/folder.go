package raftnode

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/raftnode/raftlog"
)

// What a data folder holds.
const (
	identityFile = "keyload.json"
	stateFile    = "state.db"
	logDir       = "log"
	incomingDir  = "incoming" // A snapshot or backup that is being read.
)

const folderFormat = 1

// identity is the content of identityFile.
type identity struct {
	Format int `json:"format"`
	// ID is set once all other files exist. From then on, one that is missing is damage.
	ID raft.ServerID `json:"id,omitempty"`
	// Restored says that the state came from a backup, and has not been served yet.
	Restored bool `json:"restored,omitempty"`
	// Check repeats ID, so that a damaged one is not taken for another node's.
	Check raft.ServerID `json:"check,omitempty"`
}

// newID returns a Raft ID that no earlier bearer of the name had.
func newID(name string) raft.ServerID { return raft.ServerID(name + "#" + rand.Text()[:12]) }

func nameOf(id raft.ServerID) string {
	return string(id[:max(0, strings.LastIndexByte(string(id), '#'))])
}

// folder is a data folder, locked against other processes.
type folder struct {
	dir  string
	lock *os.File
}

func lockFolder(dir string) (*folder, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = errors.New("it is in use by another keyload process; stop that one, or name another folder")
		}
		return nil, errors.Join(fmt.Errorf("lock the data folder %s: %w", dir, err), lock.Close())
	}
	return &folder{dir, lock}, nil
}

func makeFolder(dir string) (*folder, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	// The parent may be closed to this user, who then cannot just have made the folder in it.
	if err := raftlog.Sync(filepath.Dir(filepath.Clean(dir))); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return lockFolder(dir)
}

func (f *folder) close() error { return f.lock.Close() }

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

// holdsOnly returns an error that names a file other than the given ones, if there is one.
func (f *folder) holdsOnly(names ...string) error {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		unfinished := strings.HasPrefix(e.Name(), "."+identityFile)
		if !slices.Contains(names, e.Name()) && e.Name() != "lost+found" && !unfinished {
			return fmt.Errorf("%s holds %q", f.dir, e.Name())
		}
	}
	return nil
}

func (f *folder) readIdentity() (identity, error) {
	var who identity
	content, err := os.ReadFile(f.path(identityFile))
	if err != nil {
		return who, err
	}
	if json.Unmarshal(content, &who) != nil || who.Format == 0 {
		return who, fmt.Errorf("%w: %s cannot be read", ErrDamaged, f.path(identityFile))
	}
	if who.Format != folderFormat {
		return who, fmt.Errorf("the data folder %s has format %d, and this keyload knows only format %d; run the version that wrote it, or a newer one", f.dir, who.Format, folderFormat)
	}
	if who.Check != who.ID {
		return who, fmt.Errorf("%w: %s contradicts itself", ErrDamaged, f.path(identityFile))
	}
	if who.ID != "" || who.Restored {
		if info, err := os.Stat(f.path(stateFile)); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
			return who, fmt.Errorf("%w: %s is missing or empty", ErrDamaged, f.path(stateFile))
		}
	}
	return who, nil
}

func (f *folder) writeIdentity(who identity) error {
	who.Format, who.Check = folderFormat, who.ID
	content, err := json.Marshal(who)
	if err != nil {
		return err
	}
	if err := f.lock.Sync(); err != nil { // The files that the identity vouches for come first.
		return err
	}
	if err := renameio.WriteFile(f.path(identityFile), append(content, '\n'), 0o600, renameio.WithTempDir(f.dir)); err != nil {
		return err
	}
	return f.lock.Sync()
}

// claim returns the identity of the folder, after making sure that the named node may use it.
func (f *folder) claim(name string) (identity, error) {
	who, err := f.readIdentity()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// INVARIANT(foreign-folder-untouched): A folder with other content is never written to.
		if err := f.holdsOnly(SecretsDir); err != nil {
			return who, fmt.Errorf("%w but no %s, so it is not a keyload data folder; name an empty folder or a new one", err, identityFile)
		}
		return who, f.writeIdentity(who)
	case err != nil:
		return who, err
	case who.ID != "" && nameOf(who.ID) != name:
		return who, fmt.Errorf("the data folder %s belongs to the node %q, not %q; start it under that name, or name another folder", f.dir, nameOf(who.ID), name)
	case who.ID == "" && !who.Restored: // A first start was cut short.
		err = os.RemoveAll(f.path(stateFile))
	}
	return who, errors.Join(err, os.RemoveAll(f.path(incomingDir)), f.syncAll())
}

// dataFiles returns the names of the state's file and the log's.
func (f *folder) dataFiles() ([]string, error) {
	entries, err := os.ReadDir(f.path(logDir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	names := []string{stateFile}
	for _, e := range entries {
		if !e.IsDir() {
			names = append(names, filepath.Join(logDir, e.Name()))
		}
	}
	return names, err
}

// syncAll makes durable what a killed process wrote but did not sync. The node is about to count
// on it, and may acknowledge it without writing it again.
func (f *folder) syncAll() error {
	names, err := f.dataFiles()
	for _, name := range append(names, logDir, ".") {
		if failure := raftlog.Sync(f.path(name)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (f *folder) freeBytes() (int64, error) {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(f.lock.Fd()), &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // The types differ between systems.
}
