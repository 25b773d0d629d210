//go:build !linux

package raftlog

import "os"

// reserve gives a new file its size. A write that then finds no space waits for some.
func reserve(f *os.File, size int64) error { return f.Truncate(size) }

// syncData makes a file's content durable. On macOS, Go flushes the drive's cache too.
func syncData(f *os.File) error { return f.Sync() }
