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
)

// cutOffRun is a run of two jobs under a lease of 10 s, whose worker never reaches the cluster.
func cutOffRun(t *testing.T, handle func(context.Context) error) *run {
	w := &worker{receiving: t.Context(), handling: t.Context(), Config: Config{Log: slog.New(slog.DiscardHandler)}}
	handler := func(ctx context.Context, _ *Job) error { return handle(ctx) }
	c := splitClaims(batch{jobs: []Job{{Key: "k", token: "1"}, {Key: "k", token: "2"}}, lease: 10 * time.Second, since: time.Now()})[0]
	c.partition = &partition{worker: w, handler: handler, flushing: true}
	c.startClock()
	r := &c.runs[0]
	t.Cleanup(func() {
		for _, s := range r.partition.backlog {
			if s.done != nil {
				s.done <- conn.ErrClosed
			}
		}
	})
	w.claims.Add(1)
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
		r.partition.worker.Log = slog.New(slog.NewTextHandler(&log, nil))
		if r.execute(time.Now()); !strings.Contains(log.String(), "could not be renewed") {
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
		r.execute(time.Now())
		if last := r.partition.backlog[len(r.partition.backlog)-1].mutation.GetNack(); started != 1 || last.GetToken() != "2" || !last.Release {
			t.Errorf("%d jobs were started, and the last nack is %v", started, last)
		}
	})
}
