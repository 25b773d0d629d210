// Package worker runs handlers on the jobs of a queue or a group. It claims jobs, keeps each key's
// order, renews leases and settles the outcomes. It knows nothing of the jobs' types.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

const (
	// prefetchWindow is how much work, at the handlers' recent speed, is claimed before a handler is free.
	// Quick handlers so get large batches, and slow ones leave the rest to other workers.
	prefetchWindow = 50 * time.Millisecond
	// maxHeld bounds the jobs between their claim and their confirmed ack.
	maxHeld = 4 * commands.MaxPageItems
	// maxPrefetchBytes is the size of the held jobs past which none is claimed ahead.
	maxPrefetchBytes = 64 << 20
	// maxQueued is how long a run waits for handlers that have slowed, before others may have it.
	maxQueued = 2 * time.Second
	// settleTimeout is how long a stopping worker waits for the cluster.
	settleTimeout = 10 * time.Second
	releaseEvery  = 100 * time.Millisecond
)

// Config is what the client's work options set. They are documented there.
type Config struct {
	Concurrency              int
	Lease, Grace             time.Duration
	Log                      *slog.Logger
	AllPartitions, UntilIdle bool
}

// A worker shares its handlers among pollers, one for each partition, which supply runs of jobs.
type worker struct {
	Config
	source     Source
	handlerFor func(partition *conn.Conn) Handler

	// A stop ends these in turn.
	receiving context.Context
	handling  context.Context
	settling  context.Context
	stop      context.CancelFunc

	pollers, handlers, runs sync.WaitGroup
	inUserCode              atomic.Int32
	leaseWarning            sync.Once
	// receiveSlots lets only a few pollers at a time claim a batch, or each would fill the same capacity.
	receiveSlots chan struct{}

	mu          sync.Mutex
	changed     sync.Cond
	queue       []*run // not started
	running     int    // handlers
	waiting     int    // jobs that are held and not started
	held        int
	bytes       int           // of the held jobs
	jobDuration time.Duration // a moving average
	failure     error
}

// Run works on the source's jobs until ctx ends or the cluster refuses it, and then settles what it
// holds. It asks handlerFor once for each partition.
func Run(ctx context.Context, c *conn.Conn, config Config, source Source, handlerFor func(partition *conn.Conn) Handler) error {
	w := &worker{Config: config, source: source, handlerFor: handlerFor, receiveSlots: make(chan struct{}, 4)}
	// Until the handlers have shown their speed, nothing is claimed ahead.
	w.jobDuration = w.timesConcurrency(prefetchWindow)
	w.changed.L = &w.mu
	var stopHandling context.CancelCauseFunc
	var stopSettling context.CancelFunc
	w.receiving, w.stop = context.WithCancel(ctx)
	w.handling, stopHandling = context.WithCancelCause(context.WithoutCancel(ctx))
	w.settling, stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	defer stopHandling(ErrStopped)
	defer stopSettling()

	if w.AllPartitions {
		w.pollers.Go(func() { w.pollAllPartitions(c) })
	} else {
		w.startPoller(c)
	}
	go func() {
		w.pollers.Wait()
		w.stop()
	}()
	ticker := time.Tick(releaseEvery)
	for ; w.receiving.Err() == nil; w.releaseWaiting() {
		select {
		case <-ticker:
		case <-w.receiving.Done():
		}
	}
	w.releaseWaiting()

	defer time.AfterFunc(w.Grace, func() { stopHandling(ErrStopped) }).Stop()
	for w.inUserCode.Load() > 0 {
		<-ticker
	}
	// INVARIANT(worker-stop-settles): A stopping worker still acknowledges what was done, and
	// releases what was not started.
	defer time.AfterFunc(settleTimeout, stopSettling).Stop()
	w.handlers.Wait()
	w.pollers.Wait()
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

// timesConcurrency is how much work the handlers do together in d.
func (w *worker) timesConcurrency(d time.Duration) time.Duration {
	return d * time.Duration(min(w.Concurrency, maxHeld))
}

// capacity waits until the worker can take jobs, and says how many. Zero means that it is stopping.
func (w *worker) capacity() uint32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; w.receiving.Err() == nil; w.changed.Wait() {
		ahead := int(min(w.timesConcurrency(prefetchWindow)/(w.jobDuration+1), maxHeld))
		capacity := w.Concurrency - w.running
		if w.bytes < maxPrefetchBytes {
			capacity += max(ahead-w.waiting, 0)
		}
		if capacity = min(capacity, commands.MaxPageItems, max(maxHeld, 2*w.Concurrency)-w.held); capacity > 0 {
			return uint32(capacity)
		}
	}
	return 0
}

// add splits a batch into runs: the jobs of one key, in order, or one job without a key.
func (w *worker) add(p *partitionPoller, b batch) {
	runs := make([]*run, 0, len(b.jobs))
	byKey, now := map[string]*run{}, time.Now()
	for i, job := range b.jobs {
		// INVARIANT(worker-keeps-key-order): The jobs of one key go to one handler, in order.
		if r := byKey[job.Key]; r != nil {
			r.jobs = append(r.jobs, job)
			continue
		}
		r := &run{poller: p, jobs: b.jobs[i : i+1 : i+1], lease: b.lease, since: b.since, arrived: now}
		r.refs.Store(1)
		if runs = append(runs, r); job.Key != "" {
			byKey[job.Key] = r
		}
	}
	w.runs.Add(len(runs))
	w.mu.Lock()
	w.queue = append(w.queue, runs...)
	w.waiting, w.held, p.held = w.waiting+len(b.jobs), w.held+len(b.jobs), p.held+len(b.jobs)
	w.bytes += sizeOf(b.jobs)
	stopping := w.receiving.Err() != nil
	for spare := len(runs); spare > 0 && w.running < w.Concurrency && !stopping; spare-- {
		w.running++
		w.handlers.Go(w.runQueue)
	}
	w.mu.Unlock()
	if stopping {
		w.releaseWaiting()
	}
}

// runQueue is one handler's goroutine, for as long as there are runs.
func (w *worker) runQueue() {
	finished := false
	defer func() {
		if !finished { // A handler called runtime.Goexit.
			w.handlers.Go(w.runQueue)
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

// releaseWaiting releases the runs that have waited too long to be started, or all if the worker is stopping.
func (w *worker) releaseWaiting() {
	var stale []*run
	now := time.Now()
	w.mu.Lock()
	w.queue = slices.DeleteFunc(w.queue, func(r *run) bool {
		waited := now.Sub(r.arrived)
		if waited < maxQueued && r.mayStart(now) {
			return false
		}
		// The handlers are slower than their finished jobs have shown.
		w.jobDuration = max(w.jobDuration, w.timesConcurrency(waited))
		stale = append(stale, r)
		return true
	})
	w.changed.Broadcast()
	w.mu.Unlock()
	for _, r := range stale {
		r.close(0, true)
	}
}

// dequeued takes n jobs off those that wait.
func (w *worker) dequeued(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting -= n
	w.changed.Broadcast()
}

// recordDuration notes how long a job took.
func (w *worker) recordDuration(took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobDuration += (took - w.jobDuration) / 4
}

// finishRun ends the worker's part in a run.
func (w *worker) finishRun(r *run) {
	w.mu.Lock()
	w.held, r.poller.held = w.held-len(r.jobs), r.poller.held-len(r.jobs)
	w.bytes -= sizeOf(r.jobs)
	w.changed.Broadcast()
	w.mu.Unlock()
	w.runs.Done()
}

// settleFailed reports a failure to ack, nack or release. A stale token is in the nature of leases.
func (w *worker) settleFailed(r *run, err error) {
	switch {
	case errors.Is(err, commands.StaleLease), errors.Is(err, commands.TokenInvalidated), errors.Is(err, commands.RecoveryRequired):
		w.Log.Warn("a job was cancelled, or has gone to another worker", "partition", r.poller.conn.Scope.OrDefault().Partition, "error", err)
	default:
		w.fail(fmt.Errorf("settle a job, which may therefore be delivered again: %w", err))
	}
}
