package client

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// cutOffRun is a run of two jobs under a lease of 10 s, whose lane never reaches the cluster.
func cutOffRun(t *testing.T, handle func(context.Context) error) *run {
	w := &worker{taking: t.Context(), handling: t.Context(), workOptions: workOptions{log: slog.New(slog.DiscardHandler)}}
	w.task = func(ctx context.Context, _ *Client, _ *claim) ([]Mutation, error) { return nil, handle(ctx) }
	r := &run{lane: &lane{worker: w, flushing: true}, claims: []claim{{token: "1"}, {token: "2"}}, lease: 10 * time.Second, since: time.Now()}
	r.users.Store(1)
	t.Cleanup(func() {
		for _, s := range r.lane.backlog {
			if s.done != nil {
				s.done <- ErrClosed
			}
		}
	})
	w.runs.Add(1)
	return r
}

func TestHandlerIsCancelledBeforeItsLeaseLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		r := cutOffRun(t, func(ctx context.Context) error {
			select {
			case <-ctx.Done():
			case <-time.After(time.Minute):
			}
			if took, cause := time.Since(start), context.Cause(ctx); took != 9*time.Second || !errors.Is(cause, ErrLeaseLost) {
				t.Errorf("after %v, the cause is %v", took, cause)
			}
			return ctx.Err()
		})
		var log strings.Builder
		r.lane.worker.log = slog.New(slog.NewTextHandler(&log, nil))
		if r.execute(); !strings.Contains(log.String(), "could not be renewed") {
			t.Errorf("the log has %q", log.String())
		}
	})
}

func TestNoJobStartsLateInItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := 0
		r := cutOffRun(t, func(context.Context) error {
			started++
			time.Sleep(7 * time.Second)
			return nil
		})
		r.execute()
		if last := r.lane.backlog[len(r.lane.backlog)-1].mutation.GetNack(); started != 1 || last.GetToken() != "2" || !last.Release {
			t.Errorf("%d jobs were started, and the last nack is %v", started, last)
		}
	})
}
