package disk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Blocks are counted in Frsize. Bsize is only a good size for a write, and far larger on NFS and virtiofs.
func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * stat.Frsize }

// ReadCached fills p if that takes no wait for the disk. Otherwise it has the disk start on it.
func ReadCached(fd int, p []byte, offset int64) bool {
	n, err := unix.Preadv2(fd, [][]byte{p}, offset, unix.RWF_NOWAIT)
	if n != len(p) && !errors.Is(err, unix.EOPNOTSUPP) {
		_ = unix.Fadvise(fd, offset, int64(len(p)), unix.FADV_WILLNEED) // Only a hint.
	}
	return n == len(p)
}

// StartWriting has the disk start on a stretch of a file. It promises nothing.
func StartWriting(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// Allocate gives a file its size, and its blocks where the file system can do that.
func Allocate(f *os.File, size int64) error {
	err := unix.Fallocate(int(f.Fd()), 0, 0, size)
	if errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EINTR) {
		return f.Truncate(size)
	}
	return err
}

// SyncData makes a file's content durable, and spares the write of its times.
func SyncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

func createLinkable(dir string) (*os.File, error) {
	return os.OpenFile(dir, unix.O_TMPFILE|os.O_WRONLY, 0o600)
}

func link(f *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}

// Uncache drops a stretch of a file from the system's cache, as far as the disk has it.
func Uncache(f *os.File, offset, length int64) {
	_ = unix.Fadvise(int(f.Fd()), offset, length, unix.FADV_DONTNEED) // Only a hint.
}
