package disk

import (
	"errors"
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
