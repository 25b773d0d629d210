package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/commands"
)

const (
	// lookahead is how much work, by the handlers' recent pace, is claimed before a handler is free.
	// Quick handlers so get large batches, and slow ones leave the rest to other workers.
	lookahead = 50 * time.Millisecond
	// maxHeld bounds the jobs between their claim and their confirmed ack.
	maxHeld = 4 * commands.MaxPageItems
	// maxAheadBytes is the size of the held jobs past which none is claimed ahead.
	maxAheadBytes = 64 << 20
	// maxQueued is how long a run waits for handlers that have slowed, before others may have it.
	maxQueued = 2 * time.Second
	// settleTimeout is how long a stopping worker waits for the cluster.
	settleTimeout = 10 * time.Second
	shedEvery     = 100 * time.Millisecond
)

// A worker shares its handlers among lanes, one for each partition, which feed it runs of jobs.
type worker struct {
	workOptions
	source source
	task   task

	// A stop goes through these in turn.
	taking   context.Context
	handling context.Context
	settling context.Context
	stop     context.CancelFunc

	lanes, runners, runs sync.WaitGroup
	inHandlers           atomic.Int32
	stretchWarning       sync.Once
	// turns lets only a few lanes at a time claim a batch, or each would fill the same room.
	turns chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	queue   []*run // not started
	running int    // handlers
	waiting int    // jobs that are held and not started
	held    int
	bytes   int           // of the held jobs
	pace    time.Duration // of a job, as a moving average
	failure error
}

func work(ctx context.Context, c *Client, options workOptions, source source, task task) error {
	w := &worker{workOptions: options, source: source, task: task, turns: make(chan struct{}, 4)}
	// Until the handlers have shown their pace, nothing is claimed ahead.
	w.pace = w.byAllHandlers(lookahead)
	w.changed.L = &w.mu
	var stopHandling context.CancelCauseFunc
	var stopSettling context.CancelFunc
	w.taking, w.stop = context.WithCancel(ctx)
	w.handling, stopHandling = context.WithCancelCause(context.WithoutCancel(ctx))
	w.settling, stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	defer stopHandling(ErrStopped)
	defer stopSettling()

	if w.allPartitions {
		w.lanes.Go(func() { w.discover(c) })
	} else {
		w.openLane(c)
	}
	go func() {
		w.lanes.Wait()
		w.stop()
	}()
	ticker := time.Tick(shedEvery)
	for ; w.taking.Err() == nil; w.shed() {
		select {
		case <-ticker:
		case <-w.taking.Done():
		}
	}
	w.shed()

	defer time.AfterFunc(w.grace, func() { stopHandling(ErrStopped) }).Stop()
	for w.inHandlers.Load() > 0 {
		<-ticker
	}
	// INVARIANT(outbox-stop-settles): A stopping worker still acknowledges what was done, and
	// releases what was not started.
	defer time.AfterFunc(settleTimeout, stopSettling).Stop()
	w.runners.Wait()
	w.lanes.Wait()
	w.runs.Wait()
	return w.failure
}

// fail stops the worker, which returns the first such error.
func (w *worker) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = err
	}
	w.stop()
}

func (w *worker) perform(ctx context.Context, client *Client, c *claim) ([]Mutation, error) {
	w.inHandlers.Add(1)
	defer w.inHandlers.Add(-1)
	return w.task(ctx, client, c)
}

// byAllHandlers is how much work the handlers do together in d.
func (w *worker) byAllHandlers(d time.Duration) time.Duration {
	return d * time.Duration(min(w.concurrency, maxHeld))
}

// room waits until the worker can take jobs, and says how many. Zero means that it is stopping.
func (w *worker) room() uint32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; w.taking.Err() == nil; w.changed.Wait() {
		ahead := int(min(w.byAllHandlers(lookahead)/(w.pace+1), maxHeld))
		room := w.concurrency - w.running
		if w.bytes < maxAheadBytes {
			room += max(ahead-w.waiting, 0)
		}
		if room = min(room, commands.MaxPageItems, max(maxHeld, 2*w.concurrency)-w.held); room > 0 {
			return uint32(room)
		}
	}
	return 0
}

// add splits a haul into runs: the jobs of one key, in order, or one job without a key.
func (w *worker) add(l *lane, h haul) {
	runs := make([]*run, 0, len(h.claims))
	byKey, now := map[string]*run{}, time.Now()
	for i, c := range h.claims {
		// INVARIANT(worker-keeps-key-order): The jobs of one key go to one handler, in order.
		if r := byKey[c.key]; r != nil {
			r.claims = append(r.claims, c)
			continue
		}
		r := &run{lane: l, claims: h.claims[i : i+1 : i+1], lease: h.lease, since: h.since, arrived: now}
		r.users.Store(1)
		if runs = append(runs, r); c.key != "" {
			byKey[c.key] = r
		}
	}
	w.runs.Add(len(runs))
	w.mu.Lock()
	w.queue = append(w.queue, runs...)
	w.waiting, w.held, l.held = w.waiting+len(h.claims), w.held+len(h.claims), l.held+len(h.claims)
	w.bytes += sizeOf(h.claims)
	stopping := w.taking.Err() != nil
	for spare := len(runs); spare > 0 && w.running < w.concurrency && !stopping; spare-- {
		w.running++
		w.runners.Go(w.runQueue)
	}
	w.mu.Unlock()
	if stopping {
		w.shed()
	}
}

// runQueue is one handler's goroutine, for as long as there are runs.
func (w *worker) runQueue() {
	finished := false
	defer func() {
		if !finished { // A handler called runtime.Goexit.
			w.runners.Go(w.runQueue)
		}
	}()
	for r := w.next(); r != nil; r = w.next() {
		r.execute()
	}
	finished = true
}

func (w *worker) next() *run {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		w.running--
		w.changed.Broadcast()
		return nil
	}
	r := w.queue[0]
	w.queue[0], w.queue = nil, w.queue[1:]
	return r
}

// shed releases the runs that have waited too long to be started, or all if the worker is stopping.
func (w *worker) shed() {
	var stale []*run
	now := time.Now()
	w.mu.Lock()
	w.queue = slices.DeleteFunc(w.queue, func(r *run) bool {
		waited := now.Sub(r.arrived)
		if waited < maxQueued && r.mayStart(now) {
			return false
		}
		// The handlers are slower than their finished jobs have shown.
		w.pace = max(w.pace, w.byAllHandlers(waited))
		stale = append(stale, r)
		return true
	})
	w.changed.Broadcast()
	w.mu.Unlock()
	for _, r := range stale {
		r.close(0, true)
	}
}

// passed takes n jobs off those that wait.
func (w *worker) passed(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting -= n
	w.changed.Broadcast()
}

// timed notes how long a job took.
func (w *worker) timed(took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pace += (took - w.pace) / 4
}

// forget ends the worker's part in a run.
func (w *worker) forget(r *run) {
	w.mu.Lock()
	w.held, r.lane.held = w.held-len(r.claims), r.lane.held-len(r.claims)
	w.bytes -= sizeOf(r.claims)
	w.changed.Broadcast()
	w.mu.Unlock()
	w.runs.Done()
}

// unconfirmed reports a failure to ack, nack or release. A stale token is in the nature of leases.
func (w *worker) unconfirmed(r *run, err error) {
	switch {
	case errors.Is(err, commands.StaleLease), errors.Is(err, commands.TokenInvalidated), errors.Is(err, commands.RecoveryRequired):
		w.log.Warn("a job was cancelled, or has gone to another worker", "partition", r.lane.client.scope.normal().Partition, "error", err)
	default:
		w.fail(fmt.Errorf("settle a job, which may therefore be delivered again: %w", err))
	}
}
