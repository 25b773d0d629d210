package disk

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	if free := freeBytes(&unix.Statfs_t{Bavail: 10, Bfree: 12, Frsize: 4096, Bsize: 1 << 20}); free != 40960 {
		t.Errorf("%d bytes are free", free)
	}
}
