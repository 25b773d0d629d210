package raftlog

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// reserve gives a new file its size, and its blocks where the file system can do that.
func reserve(f *os.File, size int64) error {
	err := unix.Fallocate(int(f.Fd()), 0, 0, size)
	if errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EINTR) {
		return f.Truncate(size)
	}
	return err
}

// syncData makes a file's content durable, and spares the write of its times.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }
