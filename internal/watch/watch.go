// Package watch wakes those who wait for something to change. Signals carry no data, coalesce,
// take bounded memory and never block the sender.
package watch

import (
	"context"
	"sync"
	"time"
)

// Topic is the hash of something that can change. Topics may share a slot, so a wake-up means
// only that it is worth looking again.
type Topic uint64

// Ticket is the moment of subscribing.
type Ticket uint64

const slots = 1 << 14

// Hub carries signals to waiters. Its zero value is ready for use.
type Hub struct {
	mu    sync.Mutex
	clock Ticket
	slots [slots]slot
}

type slot struct {
	signalled Ticket
	waiters   map[Signal]struct{}
}

// Subscribe starts to listen to every topic. Call it before looking, and then Wait for the topics
// that the look turned out to depend on.
func (h *Hub) Subscribe() Ticket {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.clock
}

// Signal wakes those who wait for any of the topics.
func (h *Hub) Signal(topics ...Topic) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	for _, topic := range topics {
		s := &h.slots[topic%slots]
		s.signalled = h.clock
		for waiter := range s.waiters {
			waiter.Notify()
		}
		clear(s.waiters)
	}
}

// Wait reports whether one of the topics was signalled since the ticket was taken. It gives up
// after the timeout, or when the context ends.
func (h *Hub) Wait(ctx context.Context, since Ticket, topics []Topic, timeout time.Duration) bool {
	woken := NewSignal()
	if !h.enlist(woken, since, topics) {
		return true
	}
	defer h.delist(woken, topics)
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-woken:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

func (h *Hub) enlist(waiter Signal, since Ticket, topics []Topic) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, topic := range topics {
		// INVARIANT(no-lost-wake-up): A signal between subscribing and waiting ends the wait at once.
		if h.slots[topic%slots].signalled > since {
			return false
		}
	}
	for _, topic := range topics {
		s := &h.slots[topic%slots]
		if s.waiters == nil {
			s.waiters = map[Signal]struct{}{}
		}
		s.waiters[waiter] = struct{}{}
	}
	return true
}

func (h *Hub) delist(waiter Signal, topics []Topic) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, topic := range topics {
		delete(h.slots[topic%slots].waiters, waiter)
	}
}
