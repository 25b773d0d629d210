package api

import (
	"context"
	"sync"
	"time"

	"github.com/keyload/keyload/raftnode"
)

// rollCall asks the members how they are. Any key can cause one, so those who ask at once share it.
type rollCall struct {
	mu     sync.Mutex
	began  time.Time
	status raftnode.Status
	err    error
}

// take returns the result of a roll call that began after this call did.
func (c *rollCall) take(node *raftnode.Node) (raftnode.Status, error) {
	arrived := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.began.After(arrived) {
		c.began = time.Now()
		c.status, c.err = node.Status(context.Background())
	}
	return c.status, c.err
}
