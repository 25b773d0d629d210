package api

import (
	"cmp"
	"time"
)

// Limits bound what callers can cost a node. A zero field takes its default.
type Limits struct {
	// HeldBytes is the size of all requests and replies that the node holds at once: 128 MiB.
	HeldBytes int
	// Stall is how long a request may take to arrive, and a reply to be taken: a minute.
	Stall time.Duration
	// Heartbeat is the pause after which an open stream shows that it is alive: 15 s.
	Heartbeat time.Duration
	// CutOff is how long a node may go without a leader before it refuses local reads and ends
	// streams and waits: 9 s, so that they have ended after 10.
	CutOff time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		HeldBytes: cmp.Or(l.HeldBytes, 128<<20),
		Stall:     cmp.Or(l.Stall, time.Minute),
		Heartbeat: cmp.Or(l.Heartbeat, 15*time.Second),
		CutOff:    cmp.Or(l.CutOff, 9*time.Second),
	}
}

// The bounds that both client ports share.
const (
	MaxHeaderBytes = 16 << 10
	HeaderTimeout  = 10 * time.Second // covers the TLS handshake too
	IdleTimeout    = 2 * time.Minute
)

const (
	// maxCatchUp is how long a read waits for min_position, and a receive searches past what it cannot take.
	maxCatchUp = 5 * time.Second
	// recheckInterval is how often a waiter checks that the node is not cut off.
	recheckInterval = 500 * time.Millisecond
)
