package server

import (
	"cmp"
	"math"
	"syscall"

	"github.com/keyload/keyload/internal/store"
)

const (
	mebibyte = 1 << 20

	// reservedDescriptors are for the store, a snapshot that arrives, the log, and calls to other members.
	reservedDescriptors = store.MaxDescriptors + store.BuildDescriptors + 64 + 38
	// The bounds on the connections of one port.
	minConnections, maxConnections = 16, 4096
	// bytesPerConnection is the memory that a node needs for each connection that a client port may have.
	bytesPerConnection = 768 << 10
)

// shares divides what the process may use among the parts of a node. Zero is a part's own default.
type shares struct {
	clientConnections, raftConnections int // On each port.
	heldBytes                          int
	storeBytes                         int64
}

// divide gives about a quarter of the memory to buffers. The rest is for the copies that work makes of
// them, for connections, and for garbage.
func divide(memoryBytes int64, descriptors int) shares {
	spare := descriptors - reservedDescriptors
	s := shares{raftConnections: clamp(spare/8, minConnections, maxConnections)}
	s.clientConnections = clamp((spare-s.raftConnections)/2-1, minConnections, maxConnections)
	if memoryBytes > 0 {
		s.clientConnections = clamp(int(memoryBytes/bytesPerConnection), minConnections, s.clientConnections)
		// At the least, there is room for the largest command beside small ones.
		s.heldBytes = int(clamp(memoryBytes/10, 24*mebibyte, 128*mebibyte))
		s.storeBytes = memoryBytes / 6
	}
	return s
}

func clamp[T cmp.Ordered](value, least, most T) T { return max(least, min(value, most)) }

func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
