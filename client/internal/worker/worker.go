// Package worker runs handlers on the jobs of a queue or a group. It claims jobs, keeps each key's
// order, renews leases and settles the outcomes. It knows nothing of the jobs' types.
package worker

import (
	"cmp"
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
	maxHeld = 8 * commands.MaxPageItems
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

// A worker shares its handlers among the runs that its receives bring.
type worker struct {
	Config
	conn       *conn.Conn
	source     Source
	handlerFor func(partition *conn.Conn) Handler
	// batchHandler, unless nil, takes the place of those.
	batchHandler BatchHandler

	// A stop ends these in turn.
	receiving context.Context
	handling  context.Context
	settling  context.Context
	stop      context.CancelFunc

	receivers, handlers, claims sync.WaitGroup
	committing                  atomic.Int32 // handlers that wait for the cluster
	leaseWarning                sync.Once

	mu      sync.Mutex
	changed sync.Cond
	supply
	partitions  map[string]*partition // that have jobs here
	queue       []*run                // not started
	running     int                   // handlers
	waiting     int                   // jobs that are held and not started
	held        int
	bytes       int           // of the held jobs
	jobDuration time.Duration // a moving average
	failure     error
}

// Run works on the source's jobs until ctx ends or the cluster refuses it, and then settles what it
// holds. handlerFor gives the handler of the jobs of a partition.
func Run(ctx context.Context, c *conn.Conn, config Config, source Source, handlerFor func(partition *conn.Conn) Handler) error {
	w := &worker{Config: config, conn: c, source: source, handlerFor: handlerFor}
	return w.work(ctx)
}

func (w *worker) work(ctx context.Context) error {
	w.partitions = map[string]*partition{}
	// Until the handlers have shown their speed, nothing is claimed ahead.
	w.jobDuration, w.lease = w.timesConcurrency(prefetchWindow), w.Lease
	w.changed.L = &w.mu
	var stopHandling context.CancelCauseFunc
	var stopSettling context.CancelFunc
	w.receiving, w.stop = context.WithCancel(ctx)
	w.handling, stopHandling = context.WithCancelCause(context.WithoutCancel(ctx))
	w.settling, stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	defer stopHandling(ErrStopped)
	defer stopSettling()

	for i := range receivers {
		w.receivers.Go(func() { w.receive(i == 0) })
	}
	ticker := time.Tick(releaseEvery)
	for ; w.receiving.Err() == nil; w.releaseWaiting() {
		select {
		case <-ticker:
		case <-w.receiving.Done():
		}
	}
	w.releaseWaiting()

	defer time.AfterFunc(w.Grace, func() { stopHandling(ErrStopped) }).Stop()
	for w.inUserCode() {
		<-ticker
	}
	// INVARIANT(worker-stop-settles): A stopping worker still acknowledges what was done, and
	// releases what was not started.
	defer time.AfterFunc(settleTimeout, stopSettling).Stop()
	w.receivers.Wait()
	w.handlers.Wait()
	w.claims.Wait()
	return w.failure
}

func (w *worker) inUserCode() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running > int(w.committing.Load())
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

// add queues the runs of a claim. The caller holds the lock.
func (w *worker) add(c *claim) {
	name := c.runs[0].jobs[0].partition
	if c.partition = w.partitions[name]; c.partition == nil {
		scoped := *w.conn
		scoped.Scope.Partition = cmp.Or(name, scoped.Scope.Partition)
		c.partition = &partition{worker: w, name: name, conn: &scoped, handler: w.handlerFor(&scoped)}
		w.partitions[name] = c.partition
	}
	c.partition.claims++
	w.claims.Add(1)
	for i := range c.runs {
		r := &c.runs[i]
		w.queue = append(w.queue, r)
		w.waiting, w.held, w.bytes = w.waiting+len(r.jobs), w.held+len(r.jobs), w.bytes+sizeOf(r.jobs)
	}
	c.startClock()
	spare, handler := len(c.runs), w.runQueue
	if w.batchHandler != nil {
		spare, handler = 1, w.runBatches
	}
	for ; spare > 0 && w.running < w.Concurrency && w.receiving.Err() == nil; spare-- {
		w.running++
		w.handlers.Go(handler)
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
	// Reading the clock is a good part of a quick job's cost, so one job's end is the next one's start.
	var took time.Duration
	var now time.Time
	for r := w.next(0); r != nil; r = w.next(took) {
		if took == 0 {
			now = time.Now()
		}
		took, now = r.execute(now)
	}
	finished = true
}

// next notes how long the last job took, unless that is zero, and takes a run and its first job off
// those that wait.
func (w *worker) next(took time.Duration) *run {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		w.running--
		w.note(0, took)
		return nil
	}
	r := w.queue[0]
	w.queue[0], w.queue = nil, w.queue[1:]
	w.note(1, took)
	return r
}

// dequeued is note for a caller without the lock.
func (w *worker) dequeued(n int, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note(n, took)
}

// note takes n jobs off those that wait, and notes how long one took unless that is zero.
func (w *worker) note(n int, took time.Duration) {
	if w.waiting -= n; took > 0 {
		w.jobDuration += (took - w.jobDuration) / 4
	}
	if (w.plenty || w.underWay == 0) && w.capacity() > 0 {
		w.changed.Broadcast()
	}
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
		w.waiting -= len(r.jobs)
		stale = append(stale, r)
		return true
	})
	w.changed.Broadcast()
	w.mu.Unlock()
	for _, r := range stale {
		r.close(0, true)
	}
}

// finishRuns ends the worker's part in some runs.
func (w *worker) finishRuns(runs ...*run) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range runs {
		w.held, w.bytes = w.held-len(r.jobs), w.bytes-sizeOf(r.jobs)
		if r.finished++; r.finished < len(r.runs) {
			continue
		}
		r.clock.Stop()
		if r.partition.claims--; r.partition.claims == 0 {
			delete(w.partitions, r.partition.name)
		}
		w.claims.Done()
	}
	w.changed.Broadcast()
}

// settleFailed reports a failure to ack, nack or release. A stale token is in the nature of leases.
func (w *worker) settleFailed(r *run, err error) {
	switch {
	case errors.Is(err, commands.CommandExpired):
		w.Log.Warn("an outage hid whether a job was settled, so it may be delivered again", "error", err)
	case errors.Is(err, commands.StaleLease), errors.Is(err, commands.TokenInvalidated), errors.Is(err, commands.RecoveryRequired):
		w.Log.Warn("a job was cancelled, or has gone to another worker", "partition", r.partition.conn.Scope.OrDefault().Partition, "error", err)
	default:
		w.fail(fmt.Errorf("settle a job, which may therefore be delivered again: %w", err))
	}
}
