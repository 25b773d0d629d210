package store

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readAheadBytes = 1 << 20

// readAhead asks the kernel for the stretch of the file from a mapped value on. bbolt turns the
// kernel's own read-ahead off, which would make a backup of an uncached file wait for each page.
func (c *cursor) readAhead(value []byte) {
	start := unsafe.Pointer(unsafe.SliceData(value))
	if uintptr(start)-c.fetched < readAheadBytes/2 {
		return
	}
	c.fetched = uintptr(start)
	page := unsafe.Add(start, -int(c.fetched%uintptr(os.Getpagesize())))
	_ = unix.Madvise(unsafe.Slice((*byte)(page), readAheadBytes), unix.MADV_WILLNEED) // Only a hint.
}
