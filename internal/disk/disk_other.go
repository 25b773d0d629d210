//go:build !linux

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * int64(stat.Bsize) }

// ReadCached fills p if that takes no wait for the disk, which only Linux can tell.
func ReadCached(int, []byte, int64) bool { return false }

// StartWriting has the disk start on a stretch of a file, which only Linux can.
func StartWriting(*os.File, int64, int64) {}
