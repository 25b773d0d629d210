// Package waitqueue keeps many idle receivers from all racing for one message. Those of a queue or
// a group wait in order, and only the first watches for work. Each one that gets work unparks two
// more, so a burst reaches a thousand in ten round trips, and the proposals that come too late are
// never more than those that got something.
package waitqueue

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// Set has a wait queue for each key that has waiters. Its zero value is ready.
type Set[K comparable] struct {
	mu     sync.Mutex
	queues map[K]*queue[K]
}

type queue[K comparable] struct {
	key      K
	watching int
	parked   list.List // Of *Waiter. While any are parked, at least one watches.
}

// Waiter either watches or is parked.
type Waiter[K comparable] struct {
	set      *Set[K]
	queue    *queue[K]
	parked   *list.Element
	unparked chan struct{}
}

// Join returns a waiter that watches. The set keeps the key until its last waiter has left.
func (s *Set[K]) Join(key K) *Waiter[K] {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[key]
	if q == nil {
		if s.queues == nil {
			s.queues = map[K]*queue[K]{}
		}
		q = &queue[K]{key: key}
		s.queues[key] = q
	}
	q.watching++
	return &Waiter[K]{set: s, queue: q, unparked: make(chan struct{}, 1)}
}

// Park waits until it is this waiter's turn to watch. It returns at once if no other watches.
func (w *Waiter[K]) Park(ctx context.Context, deadline time.Time) {
	w.set.mu.Lock()
	// INVARIANT(one-receiver-watches): A message wakes a few of the idle receivers, however many wait.
	park := w.parked == nil && w.queue.watching > 1
	if park {
		w.queue.watching--
		w.parked = w.queue.parked.PushBack(w)
	}
	w.set.mu.Unlock()
	if !park {
		return
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-w.unparked:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// Leave ends the wait. served says whether the waiter got work.
func (w *Waiter[K]) Leave(served bool) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	q := w.queue
	if w.parked != nil {
		q.parked.Remove(w.parked)
	} else {
		q.watching--
	}
	if served {
		q.unparkFirst()
		q.unparkFirst()
	}
	if q.watching == 0 {
		q.unparkFirst()
	}
	if q.watching == 0 {
		delete(w.set.queues, q.key)
	}
}

func (q *queue[K]) unparkFirst() {
	if first := q.parked.Front(); first != nil {
		w := q.parked.Remove(first).(*Waiter[K])
		w.parked = nil
		q.watching++
		w.unparked <- struct{}{}
	}
}
