package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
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
	*claim
	jobs []Job
	// refs counts the run's handler and its settlements that are under way.
	refs     atomic.Int32
	refusals atomic.Int32

	mu      sync.Mutex
	since   time.Time // the lease began no earlier than this
	reached stage
	renewal *time.Timer
	// cause is why the handler's context has ended, and ctx is that context once it is made.
	cause  error
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// A stage is a point in a run's life. The first two come in either order.
type stage uint8

const (
	started stage = 1 << iota
	renewalDue
	closed
)

// reach begins to renew the lease of a run that has started, once that is due.
func (r *run) reach(s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reached |= s; r.reached == started|renewalDue {
		r.renewal = time.AfterFunc(0, r.renew)
	}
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
	return now.Before(r.startBy()) && r.cause == nil && r.partition.worker.receiving.Err() == nil
}

var errExited = errors.New("the handler ended its goroutine")

// execute handles the run's jobs in order, from now, up to the first that fails. If none is left, it returns
// how long the last took and when it ended, and else no duration.
func (r *run) execute(now time.Time) (took time.Duration, ended time.Time) {
	w := r.partition.worker
	r.reach(started)
	begun, release := 0, true
	defer func() {
		if unstarted := len(r.jobs) - max(begun, 1); unstarted > 0 {
			w.dequeued(unstarted, took)
			took = 0
		}
		r.close(begun, release)
	}()
	for ; begun < len(r.jobs) && r.mayStart(now); now = now.Add(took) {
		if begun > 0 {
			w.dequeued(1, took)
		}
		begun, release = begun+1, false
		// INVARIANT(worker-abandons-run): No job of a run is started after one that has failed.
		if release = r.handle(&r.jobs[begun-1]); !release {
			return 0, now
		}
		took = max(time.Since(now), 1)
	}
	return took, now
}

// handle runs one job and settles it. It reports whether the job is done.
func (r *run) handle(job *Job) (done bool) {
	p, w := r.partition, r.partition.worker
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			w.Log.Error("a handler panicked", "id", job.id(), "stack", string(debug.Stack()))
		}
		if err != nil {
			p.settle(settlement{run: r, job: job, mutation: r.nack(job, err)})
		}
	}()
	job.run = r
	switch err = p.handler(runContext{r}, job); {
	case errors.Is(err, errAckFailed):
		err = nil
		return false
	case err == nil && !job.acked:
		p.settle(settlement{run: r, job: job})
	}
	return err == nil
}

// errAckFailed says that a job is no longer this worker's to settle.
var errAckFailed = errors.New("the job's ack failed")

// Commit commits effects with the job's ack. The handler must then return its error, unless that is a
// refusal and it tries again. A refusal counts mutations from the first effect.
func (j *Job) Commit(effects *commands.CommitRequest, options conn.CallOptions) error {
	r, p, w := j.run, j.run.partition, j.run.partition.worker
	// INVARIANT(effects-commit-with-ack): A job's effects and its ack are one command.
	mutations := append([]*commands.Mutation{j.ack()}, effects.Mutations...)
	w.committing.Add(1)
	defer w.committing.Add(-1)
	if r.refs.Load() > 1 {
		_ = p.await(r, nil) // If an earlier ack has failed, so will this one.
	}
	_, err := conn.Call(w.settling, p.conn, commands.OpCommit, &commands.CommitRequest{Meta: effects.Meta, Mutations: mutations}, options)
	switch problem := commands.AsProblem(err); {
	case err == nil:
		j.acked = true
	case !conn.IsRefusal(err) || problem.Mutation != nil && *problem.Mutation == 0:
		w.settleFailed(r, err)
		r.releaseAfter(j)
		return errAckFailed
	case problem.Mutation != nil:
		*problem.Mutation--
	}
	return err
}

func (r *run) nack(job *Job, err error) *commands.Mutation {
	log, ctx, mutation := r.partition.worker.Log, runContext{r}, job.release()
	if errors.Is(context.Cause(ctx), ErrLeaseLost) {
		log.Warn("a job was interrupted, since its lease could not be renewed in time", "id", job.id(), "lease", r.lease)
	}
	if ctx.Err() != nil || errors.Is(err, ErrStopped) {
		return mutation
	}
	nack, text := mutation.Nack, strings.ToValidUTF8(err.Error(), "?")
	nack.Error, nack.Release = strings.ToValidUTF8(text[:min(len(text), commands.MaxTextBytes)], ""), false
	if failure, ok := errors.AsType[*Failure](err); ok && failure.Final {
		nack.Final = true
	} else if ok {
		nack.Delay, nack.Release = durationpb.New(failure.Delay), failure.Snooze
	}
	if !nack.Release {
		// The error's text can quote the job, so it is stored with the job and never logged.
		log.Warn("a job failed; its error is listed with it", "id", job.id(), "attempt", job.Attempt)
	}
	return mutation
}

// close ends a run of which some jobs were begun. Releasing the next hands back all the rest,
// as a nack has already.
func (r *run) close(begun int, release bool) {
	r.mu.Lock()
	r.interrupt(context.Canceled)
	if r.reached |= closed; r.renewal != nil {
		r.renewal.Stop()
	}
	r.mu.Unlock()
	if begun < len(r.jobs) && release {
		r.release(&r.jobs[begun])
	}
	r.unref()
}

func (r *run) release(job *Job) {
	r.partition.settle(settlement{run: r, job: job, mutation: job.release()})
}

// releaseAfter hands back the rest of the run when the nack or ack that would have done so was
// refused, as it is for a cancelled message.
func (r *run) releaseAfter(job *Job) {
	for i := range r.jobs[1:] {
		if &r.jobs[i] == job && r.refusals.Add(1) <= maxRefusals {
			r.release(&r.jobs[i+1])
		}
	}
}

func (r *run) unref() {
	if r.refs.Add(-1) == 0 {
		r.partition.worker.finishRuns(r)
	}
}

// renew extends the lease. Any token of a run does that for all of it, and the last stays good longest.
func (r *run) renew() {
	r.mu.Lock()
	if r.reached&closed != 0 {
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
	if r.partition.await(r, r.jobs[len(r.jobs)-1].extend(r.lease)) != nil {
		r.cancelHandler()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since = sent; r.reached&closed == 0 {
		r.renewal.Reset(time.Until(r.renewAt()))
	}
}
