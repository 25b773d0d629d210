package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

var quiet = client.Logger(slog.New(slog.DiscardHandler))

// startWorker returns a function that stops the worker and waits for it.
func startWorker[T any](t *testing.T, queue *client.Queue[T], handle client.Handler[T], options ...client.QueueWorkOption) (stop func()) {
	return start(t, func(ctx context.Context) error { return queue.Work(ctx, handle, append(options, quiet)...) })
}

func start(t *testing.T, work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- work(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("the worker ended with %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// fill enqueues 1 to n, with the IDs "1" to "n", spread over this many keys.
func fill(t *testing.T, c *client.Client, n, keys int) *client.Queue[int] {
	queue := client.NewQueue[int](c, "q")
	check(t, queue.Configure(patient(t), &commands.Settings{Retry: &commands.Retry{Backoff: durationpb.New(time.Millisecond)}}))
	for numbers := range slices.Chunk(upTo(n), commands.MaxMutations) {
		var mutations []client.Mutation
		for _, i := range numbers {
			options := []client.EnqueueOption{client.ID(fmt.Sprint(i))}
			if keys > 0 {
				options = append(options, client.Key(fmt.Sprint(i%keys)))
			}
			mutations = append(mutations, queue.Enqueue(i, options...))
		}
		commit(t, c, mutations...)
	}
	return queue
}

func counts(t *testing.T, queue *client.Queue[int]) string {
	info, err := queue.Info(patient(t))
	check(t, err)
	return fmt.Sprintf("ready=%d scheduled=%d leased=%d dead=%d", info.Ready, info.Scheduled, info.Leased, info.Dead)
}

const drained = "ready=0 scheduled=0 leased=0 dead=0"

func awaitCounts(t *testing.T, queue *client.Queue[int], want string) {
	t.Helper()
	eventually(t, "the queue has "+want, func() bool { return counts(t, queue) == want })
}

// A recorder notes what handlers saw.
type recorder struct {
	mu    sync.Mutex
	byKey map[string][]int
}

func (d *recorder) note(key string, n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byKey == nil {
		d.byKey = map[string][]int{}
	}
	d.byKey[key] = append(d.byKey[key], n)
}

func TestWorkerBatchesAndKeepsToItsConcurrency(t *testing.T) {
	t.Parallel()
	const jobs = 3000
	c := keyloadtest.Start(t)
	queue := fill(t, c, jobs, 0)
	var seen recorder
	var running atomic.Int32
	var together sync.WaitGroup
	together.Add(8)
	check(t, queue.Work(patient(t), func(_ context.Context, job *client.Job[int]) error {
		defer running.Add(-1)
		if n := running.Add(1); n > 8 {
			t.Errorf("%d handlers run at once", n)
		}
		if job.Data <= 8 {
			together.Done()
			together.Wait()
		}
		seen.note("", job.Data)
		return nil
	}, client.Concurrency(8), client.UntilIdle()))
	same(t, slices.Sorted(slices.Values(seen.byKey[""])), upTo(jobs))
	same(t, counts(t, queue), drained)
	if position := commit(t, c, client.Inbox("c", "m")).Stamp.Position; position > jobs {
		t.Errorf("%d jobs took %d commands", jobs, position)
	}
}

func TestWorkerKeepsKeyOrderThroughFailures(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.QueueWorkOption{"by range": nil, "singly": {client.SingleClaims()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			queue := fill(t, keyloadtest.Start(t), 120, 3)
			var done recorder
			for range 2 {
				startWorker(t, queue, func(_ context.Context, job *client.Job[int]) error {
					if job.Data%25 == 1 && job.Attempt == 1 {
						time.Sleep(20 * time.Millisecond)
						return errors.New("not yet")
					}
					done.note(job.Key, job.Data)
					return nil
				}, options...)
			}
			awaitCounts(t, queue, drained)
			done.mu.Lock()
			defer done.mu.Unlock()
			for key := range 3 {
				same(t, done.byKey[fmt.Sprint(key)], slices.DeleteFunc(upTo(120), func(n int) bool { return n%3 != key }))
			}
		})
	}
}

func TestFailuresBecomeNacks(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	queue := fill(t, c, 7, 0)
	check(t, queue.Configure(ctx, &commands.Settings{Retry: &commands.Retry{MaxAttempts: new(uint32(2))}}))
	commit(t, c, client.NewQueue[string](c, "q").Enqueue("no number", client.ID("8")))
	stop := startWorker(t, queue, func(_ context.Context, job *client.Job[int]) error {
		switch job.Data {
		case 1:
			panic("boom")
		case 2:
			runtime.Goexit()
		case 3:
			return fmt.Errorf("wrapped: %w", client.Permanent(errors.New("hopeless")))
		case 4:
			return client.RetryAfter(time.Hour, errors.New("busy"))
		case 5:
			return errors.New("\xff" + strings.Repeat("é", commands.MaxTextBytes))
		case 6:
			job.WithAck(client.NewCollection[int](c, "c").Put("d", 1, client.Expect(9)))
		}
		return nil
	}, client.Concurrency(1))
	awaitCounts(t, queue, "ready=0 scheduled=1 leased=0 dead=6")
	stop()
	same(t, slices.Sorted(slices.Values(collect(t, queue.List(ctx, "dead"), func(m client.Message[int]) string {
		return fmt.Sprintf("%s %d %.17s", m.ID, m.Attempt, m.Error)
	}))), []string{
		"1 2 panic: boom", "2 2 the handler ended", "3 1 wrapped: hopeless",
		"5 2 ?éééééééééééééééé", "6 2 RevisionConflict:", "8 2 FormatUnsupported",
	})
	redriven, err := queue.RedriveAll(ctx)
	check(t, err)
	same(t, redriven, 6)
}

func TestStaleTokenSparesTheOtherAcks(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{0, 2} {
		c := keyloadtest.Start(t)
		queue := fill(t, c, 200, keys)
		var claimed sync.Once
		var seen recorder
		check(t, queue.Work(patient(t), func(_ context.Context, job *client.Job[int]) error {
			claimed.Do(func() { commit(t, c, queue.Cancel("3"), queue.Cancel("20"), queue.Cancel("199")) })
			seen.note(job.ID, int(job.Attempt))
			return nil
		}, client.Concurrency(200), client.Lease(time.Hour), client.UntilIdle(), quiet))
		same(t, counts(t, queue), drained)
		for _, n := range upTo(200) {
			if n != 3 && n != 20 && n != 199 {
				same(t, seen.byKey[fmt.Sprint(n)], []int{1})
			}
		}
	}
}

func TestEffectsHappenOnlyWithTheAck(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	queue, sums := fill(t, c, 30, 1), client.NewCollection[int](c, "sums")
	check(t, queue.Work(ctx, func(ctx context.Context, job *client.Job[int]) error {
		if job.Data%3 == 0 {
			return nil
		} else if job.Data == 10 || job.Data == 20 {
			commit(t, c, queue.Cancel(job.ID))
		}
		if job.Data == 20 {
			return errors.New("its nack is refused")
		}
		sum, _ := sums.Get(ctx, "sum")
		job.WithAck(sums.Put("sum", sum.Data+job.Data))
		return nil
	}, client.UntilIdle(), client.Lease(time.Hour), quiet))
	same(t, counts(t, queue), drained)
	sum, err := sums.Get(ctx, "sum")
	check(t, err)
	same(t, sum.Data, 270)
}

func TestStopInterruptsHandlersAfterTheGrace(t *testing.T) {
	t.Parallel()
	queue := fill(t, keyloadtest.Start(t), 5, 1)
	started := make(chan struct{})
	stop := startWorker(t, queue, func(ctx context.Context, job *client.Job[int]) error {
		if job.Data == 2 {
			close(started)
			<-ctx.Done()
		}
		if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, client.ErrStopped) {
			t.Errorf("the cause is %v", cause)
		}
		return ctx.Err()
	}, client.Grace(10*time.Millisecond))
	<-started
	stop()
	left := collect(t, queue.List(patient(t), "ready"), func(m client.Message[int]) string { return fmt.Sprint(m.ID, ":", m.Attempt) })
	same(t, slices.Sorted(slices.Values(left)), []string{"2:0", "3:0", "4:0", "5:0"})
}

func TestSlowHandlerLeavesWaitingJobsToOthers(t *testing.T) {
	t.Parallel()
	queue := fill(t, keyloadtest.Start(t), 300, 0)
	stuck, unblock := make(chan struct{}), make(chan struct{})
	defer close(unblock)
	var handled atomic.Int32
	startWorker(t, queue, func(context.Context, *client.Job[int]) error {
		if handled.Add(1) == 100 { // By now it has claimed far ahead.
			close(stuck)
			<-unblock
		}
		return nil
	}, client.Concurrency(1), client.Lease(time.Hour))
	<-stuck
	var firstAttempts atomic.Int32
	startWorker(t, queue, func(_ context.Context, job *client.Job[int]) error {
		if job.Attempt == 1 {
			firstAttempts.Add(1)
		}
		return nil
	})
	awaitCounts(t, queue, "ready=0 scheduled=0 leased=1 dead=0")
	same(t, firstAttempts.Load(), 200)
}

func TestALeaseShorterThanAReceiveIsStretched(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.QueueWorkOption{
		"the queue's": nil, "the worker's": {client.Lease(time.Microsecond)}, "singly": {client.SingleClaims()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			queue := fill(t, keyloadtest.Start(t), 40, 3)
			check(t, queue.Configure(patient(t), &commands.Settings{Retry: &commands.Retry{Lease: durationpb.New(time.Microsecond)}}))
			var log strings.Builder
			check(t, queue.Work(patient(t), func(context.Context, *client.Job[int]) error { return nil },
				append(options, client.UntilIdle(), client.Logger(slog.New(slog.NewTextHandler(&log, nil))))...))
			same(t, counts(t, queue), drained)
			same(t, strings.Count(log.String(), "set a longer lease"), 1)
		})
	}
}

func TestGroupWorker(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	group := accountsIn(c).Group("g")
	var seen recorder
	handle := func(_ context.Context, job *client.Job[accountEvent]) error {
		seen.note(job.Key, job.Data.(deposited).Amount)
		return nil
	}
	wantError(t, group.Work(ctx, handle), commands.NotFound)

	check(t, group.Create(ctx, client.GroupConfig{Types: []string{"Deposited"}}))
	_, err := client.Call(ctx, c, commands.OpPauseGroup, &commands.GroupRequest{Group: "g"})
	check(t, err)
	stop := start(t, func(ctx context.Context) error { return group.Work(ctx, handle, quiet) })
	deposit(t, c, "a", 300)
	commit(t, c, accountsIn(c).Stream("a").Append(withdrawn{1}))
	deposit(t, c, "b", 200)
	_, err = client.Call(ctx, c, commands.OpResumeGroup, &commands.GroupRequest{Group: "g"})
	check(t, err)
	eventually(t, "the group has finished", func() bool {
		info, err := group.Info(ctx)
		check(t, err)
		return info.Checkpoint == 501
	})
	stop()
	same(t, seen.byKey, map[string][]int{"a": upTo(300), "b": upTo(200)})
}

func TestIdleWorkerWritesNothing(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	before := commit(t, c, client.Inbox("c", "1")).Stamp.Position
	stop := startWorker(t, client.NewQueue[int](c, "q"), func(context.Context, *client.Job[int]) error { return nil }, client.Lease(100*time.Millisecond))
	time.Sleep(200 * time.Millisecond)
	stop()
	same(t, commit(t, c, client.Inbox("c", "2")).Stamp.Position, before+1)
}
