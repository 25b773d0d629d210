// Package segment keeps bytes in a folder of segments: files that are written once, from front to
// back. A manifest names the segments that count, and replacing it is what commits a write.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/disk"
)

const (
	manifestName = "manifest"
	draftName    = manifestName + ".new"
	suffix       = ".seg"

	// maxReading is how many segments are kept open for reading.
	maxReading = 192
	// MaxDescriptors bounds the descriptors of a Folder and its one Writer.
	MaxDescriptors = maxReading + int(classes) + 4

	lockTimeout = 200 * time.Millisecond
)

var (
	// ErrCorrupt is wrapped by every error that comes from damaged data.
	ErrCorrupt = errors.New("stored data is damaged")
	// ErrLocked means that the folder is already open.
	ErrLocked = errors.New("store is in use by another process")
)

// Corrupt describes damage.
func Corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// Folder is a folder of segments, locked against other processes.
type Folder struct {
	dir     *os.File
	scratch bool

	mu       sync.Mutex
	reading  []*file // Those with a descriptor.
	hand     int     // The next of them to consider closing.
	nameless []*file
}

// Open locks a folder that exists.
func Open(path string) (*Folder, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(lockTimeout / 10) {
		switch err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			return &Folder{dir: dir}, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(err, dir.Close())
		case time.Now().After(deadline):
			return nil, errors.Join(ErrLocked, dir.Close())
		}
	}
}

// OpenScratch is Open for a folder that must stay as it is. New segments are files without names in
// the system's temporary folder, and nothing is synced or committed. An empty path is no folder.
func OpenScratch(path string) (f *Folder, err error) {
	if f = new(Folder); path != "" {
		if f, err = Open(path); err != nil {
			return nil, err
		}
	}
	f.scratch = true
	return f, nil
}

// Scratch reports whether the folder was opened by OpenScratch.
func (f *Folder) Scratch() bool { return f.scratch }

func (f *Folder) path(name string) string { return filepath.Join(f.dir.Name(), name) }

// Close reports no error: all that counts was synced, so closing cannot lose anything.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range slices.Concat(f.reading, f.nameless) {
		_ = file.take().close()
	}
	f.reading, f.nameless = nil, nil
	_ = f.dir.Close()
}

// Sync makes the folder's names durable.
func (f *Folder) Sync() error {
	if f.scratch {
		return nil
	}
	return f.dir.Sync()
}

// Manifest returns what was last given to ReplaceManifest.
func (f *Folder) Manifest() ([]byte, error) {
	content, err := os.ReadFile(f.path(manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		err = Corrupt("the manifest is missing")
	}
	return content, err
}

// ReplaceManifest changes nothing if it fails. The new manifest is durable after the next Sync.
func (f *Folder) ReplaceManifest(content []byte) error {
	if f.scratch {
		return nil
	}
	draft, err := f.openFile(draftName, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = draft.WriteAt(content, 0); err == nil {
		// INVARIANT(manifest-is-synced): A manifest is on the disk before it has its name.
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(f.path(draftName), f.path(manifestName))
	}
	return err
}

// Tidy removes what a crash left: segments that the set does not name, and the ends of those that it does.
func (f *Folder) Tidy(s *Set) error {
	// A killed process may have left its last manifest's name in the page cache only.
	if err := f.Sync(); err != nil {
		return err
	}
	sizes := map[string]int64{}
	for _, u := range s.segments {
		sizes[u.file.name] = u.Size
	}
	entries, err := os.ReadDir(f.dir.Name())
	for _, e := range entries {
		size, named := sizes[e.Name()]
		// INVARIANT(leftovers-are-removed): No byte that a manifest does not cover outlives a start.
		if !named && (strings.HasSuffix(e.Name(), suffix) || e.Name() == draftName) {
			err = errors.Join(err, os.Remove(f.path(e.Name())))
		} else if info, _ := e.Info(); named && info != nil && info.Size() > size {
			err = errors.Join(err, os.Truncate(f.path(e.Name()), size))
		}
	}
	return err
}

// Take moves a set's segments here from their own folder, and then its manifest. It changes nothing
// here if it fails. The change is durable after the next Sync.
func (f *Folder) Take(s *Set) (err error) {
	from, moved := s.folder, 0
	for ; err == nil && moved < len(s.segments); moved++ {
		name := s.segments[moved].file.name
		err = os.Rename(from.path(name), f.path(name))
	}
	if err == nil {
		err = f.Sync()
	}
	if err == nil {
		err = os.Rename(from.path(manifestName), f.path(manifestName))
	}
	if err != nil {
		for _, u := range s.segments[:moved] {
			_ = os.Remove(f.path(u.file.name)) // Or else at the next start.
		}
		return err
	}
	from.Close()
	s.folder = f
	for _, u := range s.segments {
		u.file.folder = f
	}
	return nil
}

// FreeBytes returns how much can still be written to the folder's disk.
func (f *Folder) FreeBytes() (int64, error) { return disk.FreeBytes(f.dir) }
