//go:build !linux

package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * int64(stat.Bsize) }

// ReadCached fills p if that takes no wait for the disk, which only Linux can tell.
func ReadCached(int, []byte, int64) bool { return false }

// StartWriting has the disk start on a stretch of a file, which only Linux can.
func StartWriting(*os.File, int64, int64) {}

// Allocate gives a file its size. Only Linux gives it its blocks too.
func Allocate(f *os.File, size int64) error { return f.Truncate(size) }

// SyncData makes a file's content durable. On macOS, Go flushes the drive's cache too.
func SyncData(f *os.File) error { return f.Sync() }

func createLinkable(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func link(*os.File, string) error { return errors.ErrUnsupported }

// Uncache drops a stretch of a file from the system's cache, which only Linux can.
func Uncache(*os.File, int64, int64) {}
