// Package disk has the calls to the file system that package os lacks, or that differ between systems.
package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OutOfSpace reports whether an error passes once there is room.
func OutOfSpace(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG)
}

// OutOfDescriptors reports whether an error passes once a file or a connection is closed.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}

// FreeBytes returns how much an unprivileged user can still write to a file's disk.
func FreeBytes(f *os.File) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(f.Fd()), &stat)
	return freeBytes(&stat), err
}

// Sync makes a file's content, or the names in a folder, durable.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// CreateNameless makes a file on a folder's disk that the system deletes, however the process ends.
func CreateNameless(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "keyload-")
	if err != nil {
		return nil, err
	}
	// INVARIANT(scratch-has-no-name): A killed process leaves no copy of the data behind.
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
