package peer

import (
	"crypto/rand"
	"strings"

	"github.com/hashicorp/raft"
)

// Kind says what a frame is for. Members of different releases talk to each other, so a number
// never changes its meaning.
type Kind byte

// Once is added to a Kind whose caller must learn of every try that may have arrived.
const Once Kind = 128

// The frames of a connection itself.
const (
	kindHello Kind = iota
	kindReply
	kindError
	kindChunk
)

// Raft's requests.
const (
	KindAppend Kind = 16 + iota
	KindVote
	KindPreVote
	KindTimeoutNow
	KindSnapshot
)

// The node's own requests.
const (
	KindReadIndex Kind = 21
	KindTerm      Kind = 22
	KindReport    Kind = 23
	KindTask      Kind = 24
	KindForward        = 25 + Once
	KindAdmin          = 26 + Once
	KindChecksums Kind = 27
)

// NewID returns an ID that no earlier bearer of the name had.
func NewID(name string) raft.ServerID { return raft.ServerID(name + "#" + rand.Text()[:12]) }

// Name returns the name that an ID was made from.
func Name(id raft.ServerID) string {
	return string(id[:max(0, strings.LastIndexByte(string(id), '#'))])
}
