package worker

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

const (
	// firstWait is how long a receive waits until a reply has shown the lease.
	firstWait = time.Second
	// pausedRetry is how often a paused queue, group or cluster is asked again.
	pausedRetry = time.Second
	// leaseMargin lets a lengthened lease outlast a renewal that is slower than the receives were.
	leaseMargin = time.Second
	// receivers is how many receives are under way at once while each comes back as full as a reply can be.
	receivers = 5
	// firstDrain is how long a worker first takes nothing new, so as to be free for a job that must run alone.
	firstDrain = 2 * time.Second
)

// supply is what a worker's receives share. The worker's lock guards it.
type supply struct {
	underWay int // receives
	asked    int // the jobs that they may bring
	// exclusive is set from a receive that may bring a job to run alone, until that is settled.
	exclusive bool
	// plenty is set while replies are full.
	plenty bool
	// restUntil puts off the next receive for a batch handler, unless a batch ends sooner.
	restUntil time.Time

	// The worker drains until drainUntil. If a long job is in the way, it works for as long again, and
	// then tries for twice as long.
	drainUntil, workUntil time.Time
	drainFor              time.Duration

	lease       time.Duration // the usual one, once it is known
	lastLatency time.Duration // of the latest receive that brought jobs
	longerLease time.Duration // the lease to ask for, while the usual one is too short
}

// receive keeps the worker supplied. Only the first receiver waits for jobs; the others help with a backlog.
func (w *worker) receive(first bool) {
	for limited := false; ; {
		claiming, held := w.nextReceive(first, first && (limited || !w.UntilIdle))
		if claiming == nil {
			return
		}
		// The receive outlives the stop, so that what it has claimed can be released.
		b, err := w.source(w.settling, w.conn, claiming, w.receiving)
		w.received(claiming, b)
		limited = b.limited
		switch idle := first && w.UntilIdle && len(b.jobs) == 0 && !b.more && !b.limited; {
		case err != nil:
			w.handleError(err)
		case idle && !claiming.Busy:
			w.stop()
		case idle:
			w.awaitFewerThan(held)
		}
	}
}

// handleError waits out a pause, and stops the worker over any other error.
func (w *worker) handleError(err error) {
	paused := errors.Is(err, commands.DispatchPaused) || errors.Is(err, commands.RecoveryRequired)
	switch {
	case w.receiving.Err() != nil:
	case errors.Is(err, commands.CommandExpired): // A long outage hid its answer. Whatever it claimed will lapse.
	case paused && !w.UntilIdle:
		_ = w.conn.Sleep(w.receiving, pausedRetry, nil) // The next call meets the same error.
	default:
		w.fail(err)
	}
}

// nextReceive waits until the worker should ask for jobs, and says how. Nil means that it is stopping.
func (w *worker) nextReceive(first, waits bool) (claiming *commands.Claiming, held int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.mayReceive(first) {
		if w.receiving.Err() != nil {
			return nil, 0
		}
		w.changed.Wait()
	}
	claiming = &commands.Claiming{Max: uint32(max(w.capacity(), 1)), AllPartitions: w.AllPartitions, Busy: !w.idle()}
	w.underWay, w.asked, w.exclusive = w.underWay+1, w.asked+int(claiming.Max), !claiming.Busy
	if asked := cmp.Or(w.longerLease, w.Lease); asked > 0 {
		claiming.Lease = durationpb.New(asked)
	}
	if waits {
		// A lease is counted from when the receive was sent, so the wait must be a small part of it.
		claiming.Wait = durationpb.New(cmp.Or(min(w.lease/5, commands.MaxWait), firstWait))
	}
	return claiming, w.held
}

func (w *worker) idle() bool { return w.held == 0 && w.underWay == 0 }

func (w *worker) mayReceive(first bool) bool {
	if w.receiving.Err() != nil || !first && !w.plenty {
		return false
	}
	if w.idle() {
		w.drainUntil, w.drainFor = time.Time{}, 0
		return true
	}
	if w.batchHandler != nil && !w.mayReceiveBatch() {
		return false
	}
	// INVARIANT(worker-runs-suspects-alone): While a job that may kill the process runs, the worker holds no other.
	return !w.exclusive && !w.draining() && w.capacity() > 0
}

func (w *worker) draining() bool {
	if w.drainUntil.IsZero() {
		return false
	}
	now := time.Now()
	if now.After(w.drainUntil) {
		w.drainUntil, w.workUntil = time.Time{}, now.Add(w.drainFor)
	}
	return !w.drainUntil.IsZero()
}

// capacity is how many jobs to ask for now.
func (w *worker) capacity() int {
	ahead := int(min(w.timesConcurrency(prefetchWindow)/(w.jobDuration+1), maxHeld))
	wanted := w.Concurrency - w.running
	if w.bytes < maxPrefetchBytes {
		wanted += max(ahead-w.waiting, 0)
	}
	wanted = min(wanted-w.asked, commands.MaxPageItems, max(maxHeld, 2*w.Concurrency)-w.held-w.asked)
	// While runs wait for handlers, or are on their way, a small receive would only cost more.
	if len(w.queue)+w.asked > 0 && wanted < min(ahead/2, commands.MaxPageItems) {
		return 0
	}
	return wanted
}

// received takes what a receive brought.
func (w *worker) received(claiming *commands.Claiming, b batch) {
	claims := splitClaims(b)
	w.mu.Lock()
	w.underWay, w.asked = w.underWay-1, w.asked-int(claiming.Max)
	w.exclusive, w.plenty = b.alone && len(b.jobs) > 0, len(b.jobs) == commands.MaxPageItems
	if b.aloneWaiting && w.drainUntil.IsZero() && time.Now().After(w.workUntil) {
		w.drainFor = max(2*w.drainFor, firstDrain)
		w.drainUntil = time.Now().Add(w.drainFor)
	}
	if b.lease > 0 && w.longerLease == 0 && claiming.Lease.AsDuration() == w.Lease {
		w.lease = b.lease
	}
	if len(b.jobs) > 0 {
		w.adaptLease(time.Since(b.since))
	}
	if w.batchHandler != nil && len(claims) == 1 && claims[0].repeatsItsKeys(b.jobs) {
		w.restUntil = time.Now().Add(prefetchWindow)
	}
	// Go runs next the goroutine that was readied last. That should be a handler, ahead of any further receive.
	w.changed.Broadcast()
	for _, c := range claims {
		w.add(c)
	}
	if w.mu.Unlock(); len(claims) > 0 && len(b.jobs) < commands.MaxPageItems {
		runtime.Gosched()
	}
	if w.receiving.Err() != nil {
		w.releaseWaiting()
	}
}

// adaptLease asks for longer leases while receives take over a third of the usual one. Jobs would
// otherwise come too late to be started or renewed, and be released for ever. One slow receive, as
// in a failover, changes nothing.
func (w *worker) adaptLease(took time.Duration) {
	latency := min(took, w.lastLatency, time.Hour)
	w.lastLatency, w.longerLease = took, 0
	if 3*latency > w.lease {
		w.longerLease = 3*latency + leaseMargin
		w.leaseWarning.Do(func() {
			w.Log.Warn("receives are too slow for the lease, so the worker asks for longer ones; set a longer lease", "lease", w.lease, "receive", latency)
		})
	}
}

// awaitFewerThan waits until the worker holds fewer jobs, or none.
func (w *worker) awaitFewerThan(held int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.held >= held && !w.idle() && w.receiving.Err() == nil {
		w.changed.Wait()
	}
}
