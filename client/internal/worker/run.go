package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// A run is the jobs of one key that one receive brought, under one lease.
type run struct {
	poller  *partitionPoller
	jobs    []Job
	lease   time.Duration
	arrived time.Time
	// refs counts the run's handler and its settlements that are under way.
	refs     atomic.Int32
	refusals atomic.Int32

	mu      sync.Mutex
	since   time.Time // the lease began no earlier than this
	renewal *time.Timer
	cancel  context.CancelCauseFunc
	closed  bool
}

// The life of a lease, in the parts of it that have passed.
func (r *run) renewAt() time.Time  { return r.since.Add(r.lease / 3) }
func (r *run) startBy() time.Time  { return r.since.Add(r.lease * 2 / 3) }
func (r *run) giveUpAt() time.Time { return r.since.Add(r.lease * 9 / 10) }

// INVARIANT(worker-starts-within-lease): No job is started under a lease that is about to lapse,
// however long it has waited or this process was paused.
func (r *run) mayStart(now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return now.Before(r.startBy()) && r.poller.worker.receiving.Err() == nil
}

var errExited = errors.New("the handler ended its goroutine")

// execute handles the run's jobs in order, up to the first that fails.
func (r *run) execute() {
	w := r.poller.worker
	ctx, cancel := context.WithCancelCause(w.handling)
	defer cancel(nil)
	r.mu.Lock()
	r.cancel, r.renewal = cancel, time.AfterFunc(time.Until(r.renewAt()), r.renew)
	r.mu.Unlock()

	started, release := 0, true
	defer func() { r.close(started, release) }()
	for now := time.Now(); started < len(r.jobs) && ctx.Err() == nil && r.mayStart(now); {
		job, began := &r.jobs[started], now
		started, release = started+1, false
		w.dequeued(1)
		// INVARIANT(worker-abandons-run): No job of a run is started after one that has failed.
		if release = r.handle(ctx, job); !release {
			return
		}
		now = time.Now()
		w.recordDuration(now.Sub(began))
	}
}

// handle runs one job and settles it. It reports whether the job is done.
func (r *run) handle(ctx context.Context, job *Job) (done bool) {
	w := r.poller.worker
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			w.Log.Error("a handler panicked", "id", job.ID, "stack", string(debug.Stack()))
		}
		if err != nil {
			r.poller.settle(r, r.nack(ctx, job, err), nil)
		}
	}()
	effects, err := r.poller.callHandler(ctx, job)
	if err != nil {
		return false
	}
	ack := &commands.Mutation{Ack: &commands.Ack{Token: job.token}}
	if len(effects) == 0 {
		r.poller.settle(r, ack, nil)
		return true
	}
	// INVARIANT(effects-commit-with-ack): A job's effects and its ack are one command.
	mutations := append([]*commands.Mutation{ack}, effects...)
	if r.refs.Load() > 1 {
		_ = r.poller.await(r, nil) // If an earlier ack has failed, so will this one.
	}
	_, err = r.poller.conn.Commit(w.settling, "", mutations...)
	if problem := commands.AsProblem(err); err != nil && (!conn.IsRefusal(err) || problem.Mutation != nil && *problem.Mutation == 0) {
		w.settleFailed(r, err)
		r.releaseAfter(job.token)
		err = nil
		return false
	}
	return err == nil
}

func (p *partitionPoller) callHandler(ctx context.Context, job *Job) ([]*commands.Mutation, error) {
	p.worker.inUserCode.Add(1)
	defer p.worker.inUserCode.Add(-1)
	return p.handler(ctx, job)
}

func (r *run) nack(ctx context.Context, job *Job, err error) *commands.Mutation {
	if errors.Is(context.Cause(ctx), ErrLeaseLost) {
		r.poller.worker.Log.Warn("a job was interrupted, since its lease could not be renewed in time", "id", job.ID, "lease", r.lease)
	}
	if ctx.Err() != nil || errors.Is(err, ErrStopped) {
		return releaseOf(job)
	}
	// The error's text can quote the job, so it is stored with the job and never logged.
	r.poller.worker.Log.Warn("a job failed; its error is listed with it", "id", job.ID, "attempt", job.Attempt)
	text := strings.ToValidUTF8(err.Error(), "?")
	nack := &commands.Nack{Token: job.token, Error: strings.ToValidUTF8(text[:min(len(text), commands.MaxTextBytes)], "")}
	if failure, ok := errors.AsType[*Failure](err); ok && failure.Final {
		nack.Final = true
	} else if ok {
		nack.Delay = durationpb.New(failure.Delay)
	}
	return &commands.Mutation{Nack: nack}
}

func releaseOf(job *Job) *commands.Mutation {
	return &commands.Mutation{Nack: &commands.Nack{Token: job.token, Release: true}}
}

// close ends a run of which some jobs were started. Releasing the next hands back all the rest,
// as a nack has already.
func (r *run) close(started int, release bool) {
	r.mu.Lock()
	if r.closed = true; r.renewal != nil {
		r.renewal.Stop()
	}
	r.mu.Unlock()
	if rest := r.jobs[started:]; len(rest) > 0 {
		if release {
			r.poller.settle(r, releaseOf(&rest[0]), nil)
		}
		r.poller.worker.dequeued(len(rest))
	}
	r.unref()
}

// releaseAfter hands back the rest of the run when the nack or ack that would have done so was
// refused, as it is for a cancelled message.
func (r *run) releaseAfter(token string) {
	next := slices.IndexFunc(r.jobs, func(job Job) bool { return job.token == token }) + 1
	if next < len(r.jobs) && r.refusals.Add(1) <= maxRefusals {
		r.poller.settle(r, releaseOf(&r.jobs[next]), nil)
	}
}

func (r *run) unref() {
	if r.refs.Add(-1) == 0 {
		r.poller.worker.finishRun(r)
	}
}

// renew extends the lease. Any token of a run does that for all of it, and the last stays good longest.
func (r *run) renew() {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return
	}
	r.refs.Add(1)
	defer r.unref()
	// INVARIANT(worker-cancels-before-lapse): A handler whose lease cannot be renewed is cancelled
	// while the lease still holds.
	lapse := time.AfterFunc(time.Until(r.giveUpAt()), r.cancelHandler)
	defer lapse.Stop()
	r.mu.Unlock()

	sent := time.Now()
	// INVARIANT(worker-renews-lease): A lease is renewed for as long as its handler runs.
	extend := &commands.Extend{Token: r.jobs[len(r.jobs)-1].token, Lease: durationpb.New(r.lease)}
	if r.poller.await(r, &commands.Mutation{Extend: extend}) != nil {
		r.cancelHandler()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since = sent; !r.closed {
		r.renewal.Reset(time.Until(r.renewAt()))
	}
}

// cancelHandler cancels the run's handler.
func (r *run) cancelHandler() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancel != nil {
		r.cancel(ErrLeaseLost)
	}
}
