package raftnode

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// counter is a number that only grows, and that can be waited for.
type counter struct {
	value atomic.Uint64

	mu    sync.Mutex
	grown chan struct{} // Nil while nobody waits.
}

func (c *counter) set(value uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value.Store(value)
	if c.grown != nil {
		close(c.grown)
		c.grown = nil
	}
}

// below returns nil if the counter has reached value, or else a channel that closes when it grows.
func (c *counter) below(value uint64) <-chan struct{} {
	if c.value.Load() >= value {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.value.Load() >= value {
		return nil
	}
	if c.grown == nil {
		c.grown = make(chan struct{})
	}
	return c.grown
}

// signal wakes the reader of a channel that has room for one signal.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// await polls for a condition, in work that is too rare to deserve a signal of its own.
func await(ctx context.Context, limit time.Duration, met func() bool) bool {
	for deadline := time.Now().Add(limit); !met(); {
		if time.Now().After(deadline) || !pause(ctx, 2*time.Millisecond) {
			return false
		}
	}
	return true
}
