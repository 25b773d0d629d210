package segment

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/disk"
)

// file is a segment's file, which is open for reading only while it is in use.
type file struct {
	folder *Folder
	name   string
	used   atomic.Bool // Since the folder last looked for one to close.

	mu   sync.RWMutex // Shared by reads.
	open *descriptor  // Changed under the folder's lock too.
}

type descriptor struct {
	*os.File
	fd  int
	hot hotPages
}

func (d *descriptor) close() error {
	d.hot.close()
	return d.Close()
}

// read fills p. Unless it may wait, it reports false in place of waiting for the disk, which it sets to work.
func (f *file) read(p []byte, offset int64, wait bool) (done bool, err error) {
	for f.mu.RLock(); f.open == nil; f.mu.RLock() {
		f.mu.RUnlock()
		if err := f.folder.reopen(f); err != nil {
			return false, err
		}
	}
	defer f.mu.RUnlock()
	if !f.used.Load() {
		f.used.Store(true)
	}
	if f.open.hot.copy(p, f.open.File, offset) {
		return true, nil
	}
	if !wait {
		return disk.ReadCached(f.open.fd, p, offset), nil
	}
	for len(p) > 0 {
		switch n, err := unix.Pread(f.open.fd, p, offset); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return false, &fs.PathError{Op: "read", Path: f.open.Name(), Err: err}
		case n == 0:
			return false, Corrupt("segment %s is cut short", f.name)
		default:
			p, offset = p[n:], offset+int64(n)
		}
	}
	return true, nil
}

func (f *file) set(handle *os.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open = &descriptor{File: handle, fd: int(handle.Fd())}
}

// take waits for the reads under way, and returns the descriptor for the caller to close.
func (f *file) take() *descriptor {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.open
	f.open = nil
	return d
}

func (f *Folder) reopen(wanted *file) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if wanted.open != nil {
		return nil
	}
	if len(f.reading) >= maxReading {
		f.closeOne()
	}
	handle, err := f.openLocked(wanted.name, os.O_RDONLY)
	if err != nil {
		return err
	}
	wanted.set(handle)
	f.reading = append(f.reading, wanted)
	return nil
}

// closeOne closes a file that has not been read lately. The caller holds mu.
func (f *Folder) closeOne() {
	for tries := len(f.reading); ; f.hand, tries = f.hand+1, tries-1 {
		if f.hand %= len(f.reading); !f.reading[f.hand].used.Swap(false) || tries == 0 {
			_ = f.reading[f.hand].take().close() // It was only read.
			f.reading = slices.Delete(f.reading, f.hand, f.hand+1)
			return
		}
	}
}

func (f *Folder) openFile(name string, flags int) (*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.openLocked(name, flags)
}

// openLocked gives up descriptors of its own if the process has none left.
func (f *Folder) openLocked(name string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Openat(int(f.dir.Fd()), name, flags|unix.O_CLOEXEC, 0o600)
		switch {
		case err == nil:
			return os.NewFile(uintptr(fd), f.path(name)), nil
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.ENOENT):
			return nil, Corrupt("segment %s is missing", name)
		case disk.OutOfDescriptors(err) && len(f.reading) > 0:
			f.closeOne()
		default:
			return nil, &fs.PathError{Op: "open", Path: f.path(name), Err: err}
		}
	}
}

// create makes a segment's file, and returns it open for writing.
func (f *Folder) create(made *file) (*os.File, error) {
	if !f.scratch {
		return f.openFile(made.name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	}
	handle, err := disk.CreateNameless(os.TempDir())
	if err == nil {
		made.set(handle)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.nameless = append(f.nameless, made)
	}
	return handle, err
}

// remove deletes the file, and closes it so that its space comes back.
func (f *file) remove() error {
	folder := f.folder
	if folder.scratch {
		return nil
	}
	err := os.Remove(folder.path(f.name))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	folder.mu.Lock()
	i := slices.Index(folder.reading, f)
	if i < 0 {
		folder.mu.Unlock()
		return err
	}
	folder.reading = slices.Delete(folder.reading, i, i+1)
	d := f.take()
	folder.mu.Unlock()
	return errors.Join(err, d.close()) // This frees the blocks, which can take long.
}
