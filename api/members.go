package api

import (
	"context"
	"sync"
	"time"

	"github.com/keyload/keyload/raftnode"
)

// memberPoll asks the members how they are. Any key can cause one, so those who ask at once share it.
type memberPoll struct {
	mu     sync.Mutex
	began  time.Time
	result raftnode.Status
	err    error
}

// status returns the result of a poll that began after this call did.
func (c *memberPoll) status(node *raftnode.Node) (raftnode.Status, error) {
	arrived := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.began.After(arrived) {
		c.began = time.Now()
		c.result, c.err = node.Status(context.Background())
	}
	return c.result, c.err
}
