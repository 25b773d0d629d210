package client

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

	"github.com/keyload/keyload/commands"
)

// A run is the jobs of one key that one receive brought, under one lease.
type run struct {
	lane    *lane
	claims  []claim
	lease   time.Duration
	arrived time.Time
	// users counts the run's handler and its settlements that are under way.
	users    atomic.Int32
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

// INVARIANT(outbox-starts-within-lease): No job is started under a lease that is about to lapse,
// however long it has waited or this process was paused.
func (r *run) mayStart(now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return now.Before(r.startBy()) && r.lane.worker.taking.Err() == nil
}

var errExited = errors.New("the handler ended its goroutine")

// execute handles the run's jobs in order, up to the first that fails.
func (r *run) execute() {
	w := r.lane.worker
	ctx, cancel := context.WithCancelCause(w.handling)
	defer cancel(nil)
	r.mu.Lock()
	r.cancel, r.renewal = cancel, time.AfterFunc(time.Until(r.renewAt()), r.renew)
	r.mu.Unlock()

	started, release := 0, true
	defer func() { r.close(started, release) }()
	for now := time.Now(); started < len(r.claims) && ctx.Err() == nil && r.mayStart(now); {
		c, began := &r.claims[started], now
		started, release = started+1, false
		w.passed(1)
		// INVARIANT(worker-abandons-run): No job of a run is started after one that has failed.
		if release = r.handle(ctx, c); !release {
			return
		}
		now = time.Now()
		w.timed(now.Sub(began))
	}
}

// handle runs one job and settles it. It reports whether the job is done.
func (r *run) handle(ctx context.Context, c *claim) (done bool) {
	w := r.lane.worker
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			w.log.Error("a handler panicked", "id", c.id, "stack", string(debug.Stack()))
		}
		if err != nil {
			r.lane.settle(r, r.nack(ctx, c, err), nil)
		}
	}()
	effects, err := w.perform(ctx, r.lane.client, c)
	if err != nil {
		return false
	}
	ack := &commands.Mutation{Ack: &commands.Ack{Token: c.token}}
	if len(effects) == 0 {
		r.lane.settle(r, ack, nil)
		return true
	}
	// INVARIANT(effects-commit-with-ack): A job's effects and its ack are one command.
	mutations, err := r.lane.client.unwrap([]*commands.Mutation{ack}, effects)
	if err != nil {
		return false
	}
	if r.users.Load() > 1 {
		_ = r.lane.await(r, nil) // If an earlier ack has failed, so will this one.
	}
	_, err = r.lane.client.commit(w.settling, "", mutations...)
	if problem := commands.AsProblem(err); err != nil && (!isRefusal(err) || problem.Mutation != nil && *problem.Mutation == 0) {
		w.unconfirmed(r, err)
		r.releaseAfter(c.token)
		err = nil
		return false
	}
	return err == nil
}

func (r *run) nack(ctx context.Context, c *claim, err error) *commands.Mutation {
	if errors.Is(context.Cause(ctx), ErrLeaseLost) {
		r.lane.worker.log.Warn("a job was interrupted, since its lease could not be renewed in time", "id", c.id, "lease", r.lease)
	}
	if ctx.Err() != nil || errors.Is(err, ErrStopped) {
		return releaseOf(c)
	}
	// The error's text can quote the job, so it goes to the row and not to the log.
	r.lane.worker.log.Warn("a job failed; its error is listed with it", "id", c.id, "attempt", c.attempt)
	text := strings.ToValidUTF8(err.Error(), "?")
	nack := &commands.Nack{Token: c.token, Error: strings.ToValidUTF8(text[:min(len(text), commands.MaxTextBytes)], "")}
	if wish, ok := errors.AsType[*jobError](err); ok && wish.final {
		nack.Final = true
	} else if ok {
		nack.Delay = durationpb.New(wish.delay)
	}
	return &commands.Mutation{Nack: nack}
}

func releaseOf(c *claim) *commands.Mutation {
	return &commands.Mutation{Nack: &commands.Nack{Token: c.token, Release: true}}
}

// close ends a run of which some jobs were started. Releasing the next hands back all the rest,
// as a nack has already.
func (r *run) close(started int, release bool) {
	r.mu.Lock()
	if r.closed = true; r.renewal != nil {
		r.renewal.Stop()
	}
	r.mu.Unlock()
	if rest := r.claims[started:]; len(rest) > 0 {
		if release {
			r.lane.settle(r, releaseOf(&rest[0]), nil)
		}
		r.lane.worker.passed(len(rest))
	}
	r.leave()
}

// releaseAfter hands back the rest of the run when the nack or ack that would have done so was
// refused, as it is for a cancelled message.
func (r *run) releaseAfter(token string) {
	next := slices.IndexFunc(r.claims, func(c claim) bool { return c.token == token }) + 1
	if next < len(r.claims) && r.refusals.Add(1) <= maxRefusals {
		r.lane.settle(r, releaseOf(&r.claims[next]), nil)
	}
}

func (r *run) leave() {
	if r.users.Add(-1) == 0 {
		r.lane.worker.forget(r)
	}
}

// renew extends the lease. Any token of a run does that for all of it, and the last stays good longest.
func (r *run) renew() {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return
	}
	r.users.Add(1)
	defer r.leave()
	// INVARIANT(outbox-cancels-before-lapse): A handler whose lease cannot be renewed is cancelled
	// while the lease still holds.
	lapse := time.AfterFunc(time.Until(r.giveUpAt()), r.lose)
	defer lapse.Stop()
	r.mu.Unlock()

	sent := time.Now()
	// INVARIANT(outbox-extends-slow-publish): A lease is renewed for as long as its handler runs.
	extend := &commands.Extend{Token: r.claims[len(r.claims)-1].token, Lease: durationpb.New(r.lease)}
	if r.lane.await(r, &commands.Mutation{Extend: extend}) != nil {
		r.lose()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since = sent; !r.closed {
		r.renewal.Reset(time.Until(r.renewAt()))
	}
}

// lose cancels the run's handler.
func (r *run) lose() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancel != nil {
		r.cancel(ErrLeaseLost)
	}
}
