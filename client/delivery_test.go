package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func TestALastAttemptAfterALapseRunsAlone(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.QueueWorkOption{"by range": nil, "singly": {client.SingleClaims()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := keyloadtest.Start(t)
			queue := fill(t, c, 200, 0)
			check(t, queue.Configure(patient(t), &commands.Settings{Retry: &commands.Retry{MaxAttempts: new(uint32(2))}}))
			// A worker dies with these.
			_, err := client.Call(patient(t), c, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Max: 10, Lease: durationpb.New(time.Millisecond)}})
			check(t, err)
			awaitCounts(t, queue, "ready=200 scheduled=0 leased=0 dead=0")
			var suspects atomic.Int32
			startWorker(t, queue, func(ctx context.Context, job *client.Job[int]) error {
				if job.Attempt == 2 {
					suspects.Add(1)
					_, err := c.Commit(ctx, "", queue.Enqueue(0))
					time.Sleep(20 * time.Millisecond)
					if info, infoErr := queue.Info(ctx); info.Leased != 1 {
						t.Errorf("beside job %s, the queue is %+v: %v, %v", job.ID, info, err, infoErr)
					}
				}
				return nil
			}, options...)
			awaitCounts(t, queue, drained)
			same(t, suspects.Load(), 10)
		})
	}
}

func TestABusyWorkerMakesRoomForASuspect(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	queue := fill(t, c, 3, 0)
	check(t, queue.Configure(patient(t), &commands.Settings{Retry: &commands.Retry{MaxAttempts: new(uint32(2))}}))
	_, err := client.Call(patient(t), c, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Lease: durationpb.New(300 * time.Millisecond)}})
	check(t, err)
	var served atomic.Bool
	// Each job makes its successor well before it ends, so that the worker is never idle by itself.
	startWorker(t, queue, func(ctx context.Context, job *client.Job[int]) error {
		if job.ID == "1" {
			served.Store(true)
		}
		_, err := c.Commit(ctx, "", queue.Enqueue(0, client.Delay(10*time.Millisecond)))
		time.Sleep(200 * time.Millisecond)
		return err
	}, client.Concurrency(100))
	eventually(t, "the suspect is served", served.Load)
}

func TestUntilIdleWaitsOutLimits(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]client.QueueWorkOption{"here": nil, "everywhere": {client.AllPartitions()}, "singly": {client.SingleClaims()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			queue := fill(t, keyloadtest.Start(t), 12, 0)
			limits := &commands.Limits{PartitionRateLimit: &commands.RateLimit{Count: 4, Per: durationpb.New(200 * time.Millisecond)}}
			check(t, queue.Configure(patient(t), &commands.Settings{Limits: limits}))
			began := time.Now()
			check(t, queue.Work(patient(t), func(context.Context, *client.Job[int]) error { return nil }, append(options, client.UntilIdle())...))
			if same(t, counts(t, queue), drained); time.Since(began) < 300*time.Millisecond {
				t.Errorf("three windows' worth of jobs took %v", time.Since(began))
			}
		})
	}
}

func TestSnoozeInspectAndRetry(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	queue := client.NewQueue[int](c, "q")
	commit(t, c, queue.Enqueue(0, client.ID("timer"), client.Delay(time.Hour), client.Unique("u", client.Refuse)))
	commit(t, c, queue.Enqueue(1, client.ID("1"), client.Key("k"), client.Delay(-time.Hour), client.Unique("u", client.Replace)),
		queue.Enqueue(2, client.ID("2"), client.Key("k"), client.Priority(3)))
	var attempts []string
	work := func(outcome error) error {
		return queue.Work(ctx, func(_ context.Context, job *client.Job[int]) error {
			attempts = append(attempts, fmt.Sprint(job.ID, "#", job.Attempt, " ", len(job.IdempotencyKey)))
			return outcome
		}, client.UntilIdle(), quiet)
	}
	check(t, work(fmt.Errorf("busy: %w", client.Snooze(time.Hour))))
	first, err := queue.Inspect(ctx, "1")
	check(t, err)
	same(t, []string{first.State, first.UniqueKey, first.Errors[0].Error}, []string{"scheduled", "u", "busy: snoozed"})
	second, err := queue.Inspect(ctx, "2")
	check(t, err)
	same(t, fmt.Sprint(second.State, second.BlockedBy, second.Priority), "blocked13")
	for backlog, err := range c.Backlogs(ctx) {
		check(t, err)
		same(t, fmt.Sprint(backlog.Partition, backlog.Queue, backlog.Blocked, backlog.Scheduled), "defaultq1 1")
	}

	retried, err := queue.RetryNow(ctx, "1", "2")
	check(t, errors.Join(err, queue.Pause(ctx)))
	wantError(t, work(nil), commands.DispatchPaused)
	check(t, errors.Join(queue.Resume(ctx), work(nil)))
	same(t, retried, 1)
	same(t, attempts, []string{"1#1 32", "1#1 32", "2#1 32"})
}

// Each partition has the same keys and sequences, so that a worker that mixed them up would show it.
func TestWorkersOfAGroupOnAllPartitions(t *testing.T) {
	t.Parallel()
	const events, keys = 3000, 50
	c, ctx := keyloadtest.Start(t), patient(t)
	publish := func(partition string) {
		scoped := c.Partition(partition)
		for numbers := range slices.Chunk(upTo(events), commands.MaxMutations) {
			var mutations []client.Mutation
			for _, n := range numbers {
				event := client.RawEvent{Type: "T", JSON: []byte(fmt.Sprint(n))}
				mutations = append(mutations, client.NewTopic[client.RawEvent](scoped, "t").Publish(event, client.Key(fmt.Sprint(n%keys))))
			}
			commit(t, scoped, mutations...)
		}
	}
	publish("early")
	group := client.NewTopic[client.RawEvent](c, "t").Group("g")
	check(t, group.Create(ctx, client.GroupConfig{AllPartitions: true, Retry: &commands.Retry{Backoff: durationpb.New(time.Millisecond)}}))
	var done recorder
	var failed sync.Map
	for range 2 {
		start(t, func(ctx context.Context) error {
			return group.Work(ctx, func(_ context.Context, job *client.Job[client.RawEvent]) error {
				line, n := job.Client.Scope().Partition+"/"+job.Key, int(job.Event.Sequence)
				if _, again := failed.LoadOrStore(fmt.Sprint(line, " ", n), true); n%701 == 0 && !again {
					return errors.New("not yet")
				}
				done.note(line, n)
				return nil
			}, quiet)
		})
	}
	publish("late")
	eventually(t, "no backlog is left", func() bool {
		for _, err := range c.Backlogs(ctx) {
			check(t, err)
			return false
		}
		return true
	})
	done.mu.Lock()
	defer done.mu.Unlock()
	same(t, len(done.byKey), 2*keys)
	for line, numbers := range done.byKey {
		if len(numbers) != events/keys || !slices.IsSorted(numbers) {
			t.Errorf("%s was handled as %v", line, numbers)
		}
	}
}

func TestAStuckHandlerHoldsUpOnlyItsKey(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	set := client.NewSet[client.RawEvent](c, "s")
	thousand := slices.Repeat([]client.RawEvent{{Type: "T", JSON: []byte("1")}}, 1000)
	for _, stream := range []string{"quick", "stuck", "stuck", "stuck", "stuck", "stuck", "stuck", "last"} {
		commit(t, c, set.Stream(stream).AppendAll(thousand))
	}
	group, release := set.Group("g"), make(chan struct{})
	check(t, group.Create(ctx, client.GroupConfig{}))
	start(t, func(ctx context.Context) error {
		return group.Work(ctx, func(_ context.Context, job *client.Job[client.RawEvent]) error {
			if job.Key == "stuck" {
				<-release
			}
			return nil
		}, quiet)
	})
	awaitLag := func(lag uint64) {
		eventually(t, fmt.Sprint("the lag is ", lag), func() bool {
			info, err := group.Info(ctx)
			check(t, err)
			return info.Lag == lag
		})
	}
	awaitLag(6000)
	waiting, err := group.Inspect(ctx, 7000)
	close(release)
	check(t, err)
	same(t, fmt.Sprint(waiting.State, waiting.Behind), "ready1001")
	awaitLag(0)
}
