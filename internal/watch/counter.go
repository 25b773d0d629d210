package watch

import (
	"sync"
	"sync/atomic"
)

// Counter is a number that only grows, and that can be waited for. Its zero value is ready for use.
type Counter struct {
	value atomic.Uint64

	mu    sync.Mutex
	grown chan struct{} // Nil while nobody waits.
}

// Load returns the number.
func (c *Counter) Load() uint64 { return c.value.Load() }

// Set raises the number, and wakes all who wait.
func (c *Counter) Set(value uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value.Store(value)
	if c.grown != nil {
		close(c.grown)
		c.grown = nil
	}
}

// Below returns nil if the counter has reached value, or else a channel that closes when it grows.
func (c *Counter) Below(value uint64) <-chan struct{} {
	if c.Load() >= value {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Load() >= value {
		return nil
	}
	if c.grown == nil {
		c.grown = make(chan struct{})
	}
	return c.grown
}
