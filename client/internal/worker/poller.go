package worker

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

const (
	// firstWait is how long a receive waits until a reply has shown the lease.
	firstWait = time.Second
	// pausedRetry is how often a paused group or cluster is asked again.
	pausedRetry = time.Second
	// discoverEvery is how often AllPartitions looks for new partitions.
	discoverEvery = time.Second
	// leaseMargin lets a lengthened lease outlast a renewal that is slower than the receives were.
	leaseMargin = time.Second
)

// A partitionPoller receives a worker's jobs from one partition, and settles them there.
type partitionPoller struct {
	worker  *worker
	conn    *conn.Conn
	handler Handler
	held    int // guarded by the worker's lock

	// These belong to poll.
	lastLatency time.Duration // of the latest receive that brought jobs
	longerLease time.Duration // the lease to ask for, while the usual one is too short

	mu       sync.Mutex
	backlog  []settlement
	flushing bool
}

func (w *worker) startPoller(c *conn.Conn) {
	w.pollers.Go((&partitionPoller{worker: w, conn: c, handler: w.handlerFor(c)}).poll)
}

// pollAllPartitions starts a poller for each partition, as they appear.
func (w *worker) pollAllPartitions(c *conn.Conn) {
	known := map[string]bool{}
	for {
		for page, err := range conn.Pages(w.receiving, c, commands.OpListPartitions, &commands.ListRequest{Paging: &commands.Paging{Limit: commands.MaxPageItems}}) {
			if err != nil {
				w.handleError(c, err)
			}
			for _, listed := range page.GetPartitions() {
				if !known[listed.Partition] {
					known[listed.Partition] = true
					partition := *c
					partition.Scope.Partition = listed.Partition
					w.startPoller(&partition)
				}
			}
		}
		// Many partitions take longer to list, and so are listed less often.
		pause := discoverEvery * time.Duration(1+len(known)/commands.MaxPageItems)
		if w.UntilIdle || c.Sleep(w.receiving, pause, nil) != nil && w.receiving.Err() != nil {
			return
		}
	}
}

// handleError waits out a pause of the group or the cluster, and stops the worker over any other error.
func (w *worker) handleError(c *conn.Conn, err error) {
	paused := errors.Is(err, commands.DispatchPaused) || errors.Is(err, commands.RecoveryRequired)
	switch {
	case w.receiving.Err() != nil:
	case paused && !w.UntilIdle:
		_ = c.Sleep(w.receiving, pausedRetry, nil) // The next call meets the same error.
	default:
		w.fail(err)
	}
}

// poll keeps the worker supplied, with one receive at a time.
func (p *partitionPoller) poll() {
	w := p.worker
	for lease, empty := w.Lease, false; w.receiving.Err() == nil; {
		held := p.heldJobs()
		b, err := p.receive(lease, empty)
		if b.lease > 0 && p.longerLease == 0 {
			lease = b.lease
		}
		if len(b.jobs) > 0 {
			p.adaptLease(lease, time.Since(b.since))
		}
		empty = len(b.jobs) == 0 && !b.more
		switch {
		case err != nil:
			w.handleError(p.conn, err)
		case empty && w.UntilIdle && held == 0:
			return
		case empty && w.UntilIdle:
			p.awaitFewerThan(held)
		}
	}
}

// adaptLease asks for longer leases while receives take over a third of the usual one. Jobs would
// otherwise come too late to be started or renewed, and be released for ever. One slow receive, as
// in a failover, changes nothing.
func (p *partitionPoller) adaptLease(lease, took time.Duration) {
	latency := min(took, p.lastLatency, time.Hour)
	p.lastLatency, p.longerLease = took, 0
	if 3*latency > lease {
		p.longerLease = 3*latency + leaseMargin
		p.worker.leaseWarning.Do(func() {
			p.worker.Log.Warn("receives are too slow for the lease, so the worker asks for longer ones; set a longer lease", "lease", lease, "receive", latency)
		})
	}
}

func (p *partitionPoller) receive(lease time.Duration, idle bool) (batch, error) {
	w := p.worker
	claiming := &commands.Claiming{Max: 1}
	if asked := cmp.Or(p.longerLease, w.Lease); asked > 0 {
		claiming.Lease = durationpb.New(asked)
	}
	// A lease is counted from when the receive was sent, so the wait must be a small part of it.
	wait := firstWait
	if lease > 0 {
		wait = min(lease/5, commands.MaxWait)
	}
	switch {
	case w.UntilIdle || w.AllPartitions && !idle:
		w.receiveSlots <- struct{}{}
		defer func() { <-w.receiveSlots }()
		claiming.Max = w.capacity()
	case w.AllPartitions:
		claiming.Wait = durationpb.New(wait)
	default:
		claiming.Wait, claiming.Max = durationpb.New(wait), w.capacity()
	}
	if claiming.Max == 0 {
		return batch{}, w.receiving.Err()
	}
	// The receive outlives the stop, so that what it has claimed can be released.
	b, err := w.source(w.settling, p.conn, claiming, w.receiving)
	if len(b.jobs) > 0 {
		w.add(p, b)
	}
	return b, err
}

func (p *partitionPoller) heldJobs() int {
	p.worker.mu.Lock()
	defer p.worker.mu.Unlock()
	return p.held
}

func (p *partitionPoller) awaitFewerThan(held int) {
	w := p.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	for p.held >= held && w.receiving.Err() == nil {
		w.changed.Wait()
	}
}
