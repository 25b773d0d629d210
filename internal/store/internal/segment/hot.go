package segment

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/memfault"
)

const (
	// mappedBytes covers a segment of the usual size, and its last frame.
	mappedBytes = 33 << 20
	hotBytes    = 16 << 10
)

// hotPages spares small reads their system call, by copying from a map of the file. It serves only
// pages that were read lately, since a fault that waits for the disk holds up a core, and the collector.
type hotPages struct {
	seen    [mappedBytes / pageBytes / 64]atomic.Uint64
	mapping sync.Once
	mapped  []byte
}

// mayMap is false if a map could take address space that the heap needs.
var mayMap = sync.OnceValue(func() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil && limit.Cur == unix.RLIM_INFINITY
})

// copy reports whether it has filled p. If not, it expects the caller to read the pages.
func (h *hotPages) copy(p []byte, f *os.File, offset int64) bool {
	end := offset + int64(len(p))
	if len(p) > hotBytes || end > mappedBytes || !mayMap() {
		return false
	}
	hot := true
	for page := offset / pageBytes; page*pageBytes < end; page++ {
		if word, bit := &h.seen[page/64], uint64(1)<<(page%64); word.Load()&bit == 0 {
			word.Or(bit)
			hot = false
		}
	}
	if !hot {
		return false
	}
	h.mapping.Do(func() {
		if h.mapped, _ = unix.Mmap(int(f.Fd()), 0, mappedBytes, unix.PROT_READ, unix.MAP_SHARED); h.mapped != nil { // Reads do without.
			_ = unix.Madvise(h.mapped, unix.MADV_RANDOM) // Only a hint.
		}
	})
	// After a fault, the caller's read finds its cause.
	return h.mapped != nil && memfault.Guard(ErrCorrupt, func() error {
		copy(p, h.mapped[offset:end])
		return nil
	}) == nil
}

func (h *hotPages) close() {
	if h.mapped != nil {
		_ = unix.Munmap(h.mapped)
	}
}

// Cool forgets which pages were read, since the system may drop them from its cache. Call it every few seconds.
func (f *Folder) Cool() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range f.reading {
		for i := range file.open.hot.seen {
			file.open.hot.seen[i].Store(0)
		}
	}
}
