package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// A workload is the same work for each system that can do it, and a check of what it left.
type workload struct {
	name    string
	counts  string // What its rate is of.
	callers []int
	fixed   bool     // The number of callers is part of the workload.
	lacking []string // The systems that have no way to do it.
	run     func(ctx context.Context, t *trial, store eventStore) (speed, error)
}

var workloads = []workload{
	{name: "append", counts: "appends", callers: []int{1, 64, 512}, run: runAppend},
	{name: "commit", counts: "commits", callers: []int{64}, run: runCommit},
	{name: "read", counts: "streams", callers: []int{64}, run: runRead},
	{name: "catch-up", counts: "events", callers: []int{1}, fixed: true, run: runCatchUp},
	{name: "jobs", counts: "jobs", callers: []int{64}, lacking: []string{"etcd"}, run: runJobs},
	{name: "group", counts: "events", callers: []int{workers}, fixed: true, lacking: []string{"etcd"}, run: runGroup},
	{name: "wake", counts: "wake-ups", callers: []int{1}, fixed: true, lacking: []string{"etcd"}, run: runWake},
	{name: "append-http", counts: "appends", callers: []int{64}, run: runAppendHTTP},
	{name: "execute", counts: "decisions", callers: []int{64}, lacking: allButPostgres, run: runExecute},
	{name: "query", counts: "pages", callers: []int{64}, lacking: allButPostgres, run: runQuery},
	{name: "conditional", counts: "appends", callers: []int{64}, lacking: allButPostgres, run: runConditional},
	{name: "project", counts: "events", callers: []int{1}, fixed: true, lacking: allButPostgres, run: runProject},
	{name: "project-hot", counts: "events", callers: []int{1}, fixed: true, lacking: allButPostgres, run: runProjectHot},
	{name: "import", counts: "events", callers: []int{1}, fixed: true, lacking: allButPostgres, run: runImport},
}

var allButPostgres = []string{"nats", "nats-unsynced", "etcd"}

const eventsPerStream = 20

// writing makes each caller write events to its own streams, one at a time.
func writing(written streamHeads, callers int, write func(context.Context, event) error) operation {
	return func(ctx context.Context, caller int) (int, error) {
		return 1, write(ctx, written.next(caller, callers))
	}
}

func checkEvents(ctx context.Context, store eventStore, written streamHeads) error {
	seen := newReadCheck(len(written))
	seen.exact = true
	if err := store.scan(ctx, seen.see); err != nil {
		return fmt.Errorf("read back: %w", err)
	}
	return seen.matches(written)
}

func runWrites(ctx context.Context, t *trial, store eventStore, write func(context.Context, event) error) (speed, streamHeads, error) {
	written := make(streamHeads, streamCount)
	result, err := t.measure(ctx, writing(written, t.callers, write))
	if err != nil {
		return speed{}, nil, err
	}
	return result, written, checkEvents(ctx, store, written)
}

func runAppend(ctx context.Context, t *trial, store eventStore) (speed, error) {
	result, _, err := runWrites(ctx, t, store, store.append)
	return result, err
}

func runAppendHTTP(ctx context.Context, t *trial, store eventStore) (speed, error) {
	write := store.append
	if k, ok := store.(keyloadStore); ok {
		write = keyloadStore{k.cluster, k.cluster.overHTTP()}.append
	}
	result, _, err := runWrites(ctx, t, store, write)
	return result, err
}

func runCommit(ctx context.Context, t *trial, store eventStore) (speed, error) {
	result, written, err := runWrites(ctx, t, store, store.commit)
	if err != nil {
		return speed{}, err
	}
	documents, jobs, err := store.committed(ctx)
	if events, streams := written.total(); err == nil && (documents != streams || jobs != events) {
		err = fmt.Errorf("%d documents and %d jobs were acknowledged, and %d and %d are there", streams, events, documents, jobs)
	}
	return result, err
}

func preload(ctx context.Context, t *trial, store eventStore) (streamHeads, error) {
	written := make(streamHeads, t.storedStreams)
	return written, store.load(ctx, written.fill(eventsPerStream))
}

func runRead(ctx context.Context, t *trial, store eventStore) (speed, error) {
	written, err := preload(ctx, t, store)
	if err != nil {
		return speed{}, err
	}
	return t.measure(ctx, func(ctx context.Context, _ int) (int, error) {
		want, wrong := event{stream: rand.IntN(len(written))}, false
		err := store.read(ctx, want.stream, func(data []byte) {
			want.revision++
			got, _ := parseEvent(data)
			wrong = wrong || got != want
		})
		if err == nil && (wrong || want.revision != eventsPerStream) {
			err = fmt.Errorf("%s read back wrong, as %d events", want.name(), want.revision)
		}
		return 1, err
	})
}

func runCatchUp(ctx context.Context, t *trial, store eventStore) (speed, error) {
	written, err := preload(ctx, t, store)
	if err != nil {
		return speed{}, err
	}
	return t.measure(ctx, func(ctx context.Context, _ int) (int, error) {
		seen := newReadCheck(len(written))
		if err := store.scan(ctx, seen.see); err != nil {
			return 0, err
		}
		return int(seen.total.Load()), seen.matches(written)
	})
}

// consuming runs a consumer's workers beside do. A worker's failure ends do, and is the error.
func consuming(ctx context.Context, c consumer, handle visitor, do func(context.Context) error) error {
	ctx, stop := inBackground(ctx, func(ctx context.Context) error { return c.work(ctx, handle) })
	defer stop()
	if err := do(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// finished waits until this many items are handled, and the system holds them as acknowledged.
func finished(ctx context.Context, c consumer, handled *atomic.Int64, items int) error {
	if err := reach(ctx, handled, int64(items)); err != nil {
		return err
	}
	return eventually(ctx, time.Millisecond, func() error {
		left, err := c.unfinished(ctx)
		return expect(err, left, 0)
	})
}

// drained is finished for all that was written, which must have been handled once.
func drained(ctx context.Context, c consumer, seen *readCheck, written streamHeads) error {
	events, _ := written.total()
	return cmp.Or(finished(ctx, c, &seen.total, events), seen.matches(written))
}

// runQueue times enqueues until the last job is acknowledged. Latency is from the start of an
// enqueue to the job's handler. A low-latency queue gets one job at a time, when its worker is idle.
func runQueue(ctx context.Context, t *trial, store eventStore, lowLatency bool) (result speed, err error) {
	q, err := store.(broker).openQueue(ctx, lowLatency)
	if err != nil {
		return speed{}, err
	}
	written, seen := make(streamHeads, streamCount), newReadCheck(streamCount)
	seen.anyOrder = true
	var mu sync.Mutex
	var delays []time.Duration
	handle := func(data []byte) {
		e, _ := parseEvent(data)
		mu.Lock()
		delays = append(delays, time.Since(started)-e.sent)
		mu.Unlock()
		seen.see(data)
	}
	enqueue := q.enqueue
	if lowLatency {
		enqueue = func(ctx context.Context, e event) error {
			defer time.Sleep(10 * time.Millisecond)
			return q.enqueue(ctx, e)
		}
	}
	err = consuming(ctx, q, handle, func(ctx context.Context) (err error) {
		result, err = t.warmed(ctx, func(duration time.Duration) (sample, error) {
			start := time.Now()
			s, err := drive(ctx, t.callers, duration, writing(written, t.callers, enqueue))
			if err == nil {
				err = drained(ctx, q, seen, written)
			}
			mu.Lock()
			defer mu.Unlock()
			s.elapsed, s.latencies, delays = time.Since(start), delays, nil
			return s, err
		})
		return err
	})
	return result, err
}

func runJobs(ctx context.Context, t *trial, store eventStore) (speed, error) {
	return runQueue(ctx, t, store, false)
}

func runWake(ctx context.Context, t *trial, store eventStore) (speed, error) {
	result, err := runQueue(ctx, t, store, true)
	result.OpsPerS = round(1000 / result.P50) // The real rate would only measure the pauses.
	return result, err
}

func runGroup(ctx context.Context, t *trial, store eventStore) (speed, error) {
	written, err := preload(ctx, t, store)
	if err != nil {
		return speed{}, err
	}
	group, err := store.(broker).openGroup(ctx)
	if err != nil {
		return speed{}, err
	}
	seen := newReadCheck(len(written))
	return t.once(ctx, len(written)*eventsPerStream, func(ctx context.Context) error {
		return consuming(ctx, group, seen.see, func(ctx context.Context) error { return drained(ctx, group, seen, written) })
	})
}

func runImport(ctx context.Context, t *trial, store eventStore) (speed, error) {
	target, written, path := store.(importer), make(streamHeads, streamCount), filepath.Join(t.dir, "events")
	events := written.fill(eventsPerStream)
	if err := os.WriteFile(path, importLines(target, events), 0o600); err != nil {
		return speed{}, err
	}
	result, err := t.once(ctx, len(events), func(ctx context.Context) error { return target.importFile(ctx, path) })
	if err != nil {
		return speed{}, err
	}
	return result, checkEvents(ctx, store, written)
}
