// Package turns lets the transactions of one program that keep spoiling each other's reads go one
// after another, oldest first. It only saves work: the cluster's checks keep them right.
package turns

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// lapse is how long a turn can hold up the next.
const lapse = time.Second

// Queues has a queue for each key that is contended. The zero value is ready.
type Queues struct {
	tickets atomic.Uint64
	queued  atomic.Int64

	mu    sync.Mutex
	byKey map[string][]*turn // In the order of their tickets.
}

type turn struct {
	ticket uint64
	keys   []string
	ended  chan struct{}
}

// A Contender is one transaction, through all its tries. It waits only for older ones, so none
// starves and none deadlocks.
type Contender struct {
	queues *Queues
	ticket uint64
	turn   *turn
	timer  *time.Timer
}

// Contender starts a transaction, which must Leave.
func (q *Queues) Contender() Contender { return Contender{queues: q, ticket: q.tickets.Add(1)} }

// Contended reports whether any key has a queue.
func (c *Contender) Contended() bool { return c.queues.queued.Load() > 0 }

// Behind reports whether an older transaction is queued for a key.
func (c *Contender) Behind(key string) bool {
	c.queues.mu.Lock()
	defer c.queues.mu.Unlock()
	return c.queues.place(key, c.ticket) > 0
}

// Wait queues for a key, and for those of its earlier calls, until no older transaction is left there.
func (c *Contender) Wait(ctx context.Context, key string) error {
	next := &turn{ticket: c.ticket, keys: []string{key}, ended: make(chan struct{})}
	if c.turn != nil {
		next.keys = append(slices.DeleteFunc(slices.Clone(c.turn.keys), func(k string) bool { return k == key }), key)
	}
	q := c.queues
	q.begin(next)
	c.Leave()
	c.turn = next
	for ahead := q.ahead(next); ahead != nil; ahead = q.ahead(next) {
		select {
		case <-ahead.ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	c.timer = time.AfterFunc(lapse, func() { q.end(next) })
	return nil
}

// Leave lets the next transactions go.
func (c *Contender) Leave() {
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.turn != nil {
		c.queues.end(c.turn)
	}
}

// place counts the turns for a key that are older than a ticket.
func (q *Queues) place(key string, ticket uint64) int {
	i, _ := slices.BinarySearchFunc(q.byKey[key], ticket, func(t *turn, ticket uint64) int { return cmp.Compare(t.ticket, ticket) })
	return i
}

func (q *Queues) begin(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byKey == nil {
		q.byKey = map[string][]*turn{}
	}
	q.queued.Add(1)
	for _, key := range t.keys {
		q.byKey[key] = slices.Insert(q.byKey[key], q.place(key, t.ticket), t)
	}
}

// ahead returns the turn just before t in one of its queues, if there is any.
func (q *Queues) ahead(t *turn) *turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range t.keys {
		if i := q.place(key, t.ticket); i > 0 {
			return q.byKey[key][i-1]
		}
	}
	return nil
}

func (q *Queues) end(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-t.ended:
		return
	default:
	}
	close(t.ended)
	q.queued.Add(-1)
	for _, key := range t.keys {
		if q.byKey[key] = slices.DeleteFunc(q.byKey[key], func(other *turn) bool { return other == t }); len(q.byKey[key]) == 0 {
			delete(q.byKey, key)
		}
	}
}
