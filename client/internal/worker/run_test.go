package worker

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// cutOffRun is a run of two jobs under a lease of 10 s, whose poller never reaches the cluster.
func cutOffRun(t *testing.T, handle func(context.Context) error) *run {
	w := &worker{receiving: t.Context(), handling: t.Context(), Config: Config{Log: slog.New(slog.DiscardHandler)}}
	handler := func(ctx context.Context, _ *Job) ([]*commands.Mutation, error) { return nil, handle(ctx) }
	r := &run{poller: &partitionPoller{worker: w, handler: handler, flushing: true}, jobs: []Job{{token: "1"}, {token: "2"}}, lease: 10 * time.Second, since: time.Now()}
	r.refs.Store(1)
	t.Cleanup(func() {
		for _, s := range r.poller.backlog {
			if s.done != nil {
				s.done <- conn.ErrClosed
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
		r.poller.worker.Log = slog.New(slog.NewTextHandler(&log, nil))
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
		if last := r.poller.backlog[len(r.poller.backlog)-1].mutation.GetNack(); started != 1 || last.GetToken() != "2" || !last.Release {
			t.Errorf("%d jobs were started, and the last nack is %v", started, last)
		}
	})
}
