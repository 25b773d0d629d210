package keyloadtest_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectReady(t *testing.T, queue *client.Queue[int], want uint64) {
	t.Helper()
	if info, err := queue.Info(t.Context()); err != nil || info.Ready != want {
		t.Fatalf("got %+v, %v; want %d ready", info, err, want)
	}
}

// atHalfPast moves the clock away from the ticks of an hourly schedule, whenever the test runs.
func atHalfPast(cluster *keyloadtest.Cluster) {
	now := cluster.Now()
	cluster.Advance(now.Truncate(time.Hour).Add(90 * time.Minute).Sub(now))
}

func TestAdvanceRunsEachTickButAnOutageMissesThem(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	atHalfPast(cluster)
	queue := client.NewQueue[int](cluster.Client(), "reports")
	check(t, queue.Schedule("hourly").Put(t.Context(), 1, client.ScheduleConfig{Cron: "@hourly"}))
	cluster.Advance(5 * time.Hour)
	expectReady(t, queue, 5)

	cluster.Stop(cluster.Leader())
	cluster.Advance(time.Hour)
	expectReady(t, queue, 6)

	for i := range cluster.Nodes {
		cluster.Stop(i)
	}
	cluster.Advance(5 * time.Hour)
	cluster.Restart(0, 1, 2)
	expectReady(t, queue, 7)
}

func TestAdvanceEndsDelaysLeasesAndRetention(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	c, ctx := cluster.Client(), t.Context()
	queue, topic := client.NewQueue[int](c, "timeouts"), &commands.Log{Topic: "news"}
	_, err := client.Call(ctx, c, commands.OpPutResource, &commands.PutResourceRequest{Kind: "topic", Name: "news", Settings: &commands.Settings{Retain: durationpb.New(36 * time.Hour)}})
	check(t, err)
	publish := &commands.Publish{Topic: "news", Events: []*commands.NewEvent{{Type: "T", Data: []byte("1")}}}
	_, err = c.Commit(ctx, "", queue.Enqueue(1, client.Delay(24*time.Hour)), client.Raw(&commands.Mutation{Publish: publish}))
	check(t, err)

	cluster.Advance(23 * time.Hour)
	expectReady(t, queue, 0)
	cluster.Advance(time.Hour)
	expectReady(t, queue, 1)
	_, err = client.Call(ctx, c, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "timeouts", Claiming: &commands.Claiming{Lease: durationpb.New(time.Hour)}})
	check(t, err)
	expectReady(t, queue, 0)
	cluster.Advance(13 * time.Hour)
	expectReady(t, queue, 1)
	if page, err := client.Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{Log: topic}); err != nil || len(page.Events) != 0 {
		t.Fatalf("past its retention, the topic gave %v, %v", page, err)
	}
}

func TestAdvanceWakesAWorker(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	atHalfPast(cluster)
	queue := client.NewQueue[int](cluster.Client(), "reports")
	check(t, queue.Schedule("hourly").Put(t.Context(), 1, client.ScheduleConfig{Cron: "@hourly"}))
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var tick time.Time
	stopped := make(chan error)
	go func() {
		stopped <- queue.Work(ctx, func(_ context.Context, job *client.Job[int]) error {
			tick = job.Tick()
			stop()
			return nil
		})
	}()
	cluster.Advance(time.Hour)
	if check(t, <-stopped); !tick.Equal(cluster.Now().Truncate(time.Hour)) {
		t.Fatalf("at %v, the worker got the tick %v", cluster.Now(), tick)
	}
}
