package store

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readAheadBytes = 4 << 20

// fetch asks the kernel for a stretch of the file from a mapped value on. bbolt turns the kernel's
// own read-ahead off, which would make a backup of an uncached file wait for each page.
func fetch(value []byte, size int) {
	start := unsafe.Pointer(unsafe.SliceData(value))
	page := unsafe.Add(start, -int(uintptr(start)%uintptr(os.Getpagesize())))
	_ = unix.Madvise(unsafe.Slice((*byte)(page), size), unix.MADV_WILLNEED) // Only a hint.
}

// readAhead keeps fetching well ahead of a reader that goes through the file in order.
func (d *disk) readAhead(value []byte) {
	start, last := uintptr(unsafe.Pointer(unsafe.SliceData(value))), d.fetched.Load()
	if max(start, last)-min(start, last) >= readAheadBytes/2 {
		d.fetched.Store(start)
		fetch(value, readAheadBytes)
	}
}
