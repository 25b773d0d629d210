package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// An operation is what a caller does over and over. It gives how many items it dealt with.
type operation func(ctx context.Context, caller int) (items int, err error)

// errFinished ends a caller that has nothing left to do.
var errFinished = errors.New("finished")

// forever is the duration of a drive that goes on until its callers finish.
const forever = time.Duration(math.MaxInt64)

// A sample is what one drive saw.
type sample struct {
	items     int
	elapsed   time.Duration
	latencies []time.Duration
}

// drive runs op in each caller, at least once and until the time is up. Calls in flight are waited
// for and counted, so every write that was started has a known outcome. Any error ends the drive.
func drive(ctx context.Context, callers int, duration time.Duration, op operation) (sample, error) {
	samples := make([]sample, callers)
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for caller := range callers {
		group.Go(func() error {
			// Callers that waited on one context would all contend for its lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			var s sample
			defer func() { samples[caller] = s }()
			for before := time.Since(start); ctx.Err() == nil; {
				items, err := op(ctx, caller)
				if errors.Is(err, errFinished) {
					return nil
				} else if err != nil {
					return err
				}
				after := time.Since(start)
				s.items, s.latencies = s.items+items, append(s.latencies, after-before)
				if before = after; after >= duration {
					return nil
				}
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	all := sample{elapsed: time.Since(start)}
	for _, s := range samples {
		all.items, all.latencies = all.items+s.items, append(all.latencies, s.latencies...)
	}
	return all, err
}

// inParallel calls do for each of 0 to total, from this many goroutines.
func inParallel(ctx context.Context, total, callers int, do func(ctx context.Context, i int) error) error {
	var taken atomic.Int64
	return together(ctx, callers, func(ctx context.Context, _ int) (err error) {
		for i := int(taken.Add(1)); i <= total && err == nil; i = int(taken.Add(1)) {
			err = do(ctx, i-1)
		}
		return err
	})
}

// inBackground runs work until stop is called. If it ends sooner, so does the context returned,
// with work's error as its cause.
func inBackground(ctx context.Context, work func(context.Context) error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var working sync.WaitGroup
	working.Go(func() { cancel(work(ctx)) })
	return ctx, func() {
		cancel(nil)
		working.Wait()
	}
}

// together runs n copies of work, until all have ended or one fails.
func together(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error { return work(ctx, i) })
	}
	return group.Wait()
}

// eventually calls try until it succeeds. If ctx ends first, the error includes try's last one.
func eventually(ctx context.Context, pause time.Duration, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
		time.Sleep(pause)
	}
}

// reach waits until a count is at least want.
func reach(ctx context.Context, count *atomic.Int64, want int64) error {
	return eventually(ctx, time.Millisecond, func() error { return expect(nil, int(min(count.Load(), want)), int(want)) })
}

// expect fails a call that brought back less than it should, since that would pass for speed.
func expect(err error, got, want int) error {
	if err == nil && got != want {
		return fmt.Errorf("got %d items, not %d", got, want)
	}
	return err
}

// speed is a sample as it is printed.
type speed struct {
	OpsPerS float64 `json:"ops_per_s"`
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
}

func (s sample) add(other sample) sample {
	return sample{s.items + other.items, s.elapsed + other.elapsed, slices.Concat(s.latencies, other.latencies)}
}

func (s sample) rate() float64 { return round(float64(s.items) / s.elapsed.Seconds()) }

func (s sample) speed() speed {
	return speed{s.rate(), millis(quantile(s.latencies, 0.5)), millis(quantile(s.latencies, 0.99))}
}

// quantile gives the nearest rank, and sorts values.
func quantile[T float64 | time.Duration](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[max(0, int(math.Ceil(q*float64(len(values))))-1)]
}

func millis(d time.Duration) float64 { return round(d.Seconds() * 1000) }

// round keeps four digits, which is more than any run repeats.
func round(x float64) float64 {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 4, 64), 64)
	return x
}
