package mcp

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// sessionHeader tells apart the clients of one key, whose request IDs are alike. A node makes up
	// a value for each client that initializes, and remembers none.
	sessionHeader = "Mcp-Session-Id"

	// A cancellation travels on another connection than its call, and can overtake it.
	earlyCancelLife = 10 * time.Second
	maxEarlyCancels = 4096
)

// callID names a call among all on a node.
type callID [sha256.Size]byte

func (p *post) callID(requestID gjson.Result) callID {
	return sha256.Sum256(fmt.Appendf(nil, "%s %q %d %s", p.caller.KeyID, p.session, requestID.Type, requestID.String()))
}

// openCalls lets notifications/cancelled end a call that waits. The SDK would do that only within a
// session of its own.
type openCalls struct {
	mu sync.Mutex
	// Clients without a session header can use one ID at once. Ending a wait in error loses nothing.
	open  map[callID][]*context.CancelFunc
	early map[callID]bool
}

func newOpenCalls() *openCalls {
	return &openCalls{open: map[callID][]*context.CancelFunc{}, early: map[callID]bool{}}
}

// enter returns the context of a post's call, which ends if that is cancelled.
func (c *openCalls) enter(ctx context.Context, p *post) (_ context.Context, leave func()) {
	id := p.callID(gjson.GetBytes(p.envelope, "id"))
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[id] = append(c.open[id], &cancel); c.early[id] {
		cancel()
	}
	return ctx, func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.open[id] = slices.DeleteFunc(c.open[id], func(other *context.CancelFunc) bool { return other == &cancel }); len(c.open[id]) == 0 {
			delete(c.open, id)
		}
	}
}

// cancel serves a post that is a notifications/cancelled.
func (c *openCalls) cancel(p *post) {
	id := p.callID(gjson.GetBytes(p.envelope, "params.requestId"))
	c.mu.Lock()
	defer c.mu.Unlock()
	// INVARIANT(cancelled-call-claims-nothing): A receive that its client has given up stops waiting for jobs.
	for _, cancel := range c.open[id] {
		(*cancel)()
	}
	// Only within a session is an ID never used again.
	if c.open[id] == nil && p.session != "" && !c.early[id] && len(c.early) < maxEarlyCancels {
		c.early[id] = true
		time.AfterFunc(earlyCancelLife, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.early, id)
		})
	}
}
