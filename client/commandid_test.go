package client_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

func lifetimeOf(t *testing.T, id string, now time.Time) time.Duration {
	t.Helper()
	deadline, expires := commands.DeadlineOf(id)
	same(t, expires, true)
	return deadline.Sub(now).Round(10 * time.Minute)
}

func expiredAt(now time.Time) *wire.Answer {
	answer := refusal(commands.CommandExpired)
	answer.Problem.Time = timestamppb.New(now)
	return answer
}

func TestOwnIDsCountFromTheClustersTime(t *testing.T) {
	for _, wrongBy := range []time.Duration{-10000 * time.Hour, 0, 10000 * time.Hour} {
		node := (&fakeNode{now: time.Now().Add(wrongBy)}).start(t)
		answeredBy(t, connect(t, client.Config{}, node), "")
		same(t, len(node.ids()), 1)
		same(t, lifetimeOf(t, node.ids()[0], node.now), time.Hour)
	}
}

func TestAnOwnIDIsReplacedOnlyIfEveryAttemptWasAnswered(t *testing.T) {
	later := time.Now().Add(48 * time.Hour)
	for first, wantIDs := range map[commands.Code]int{commands.Unavailable: 3, commands.UnknownWriteOutcome: 2} {
		answers := make(chan *wire.Answer, 3)
		answers <- refusal(first)
		answers <- expiredAt(later)
		answers <- receiptFrom("node")
		node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer { return <-answers }}).start(t)
		_, err := connect(t, client.Config{}, node).Commit(patient(t), "", client.Inbox("c", "m"))
		ids := node.ids()
		same(t, len(ids), wantIDs)
		if same(t, ids[1], ids[0]); first == commands.Unavailable {
			check(t, err)
			same(t, lifetimeOf(t, ids[2], later), time.Hour)
		} else {
			wantError(t, err, commands.UnknownWriteOutcome, commands.CommandExpired)
			same(t, commands.AsProblem(err).CommandId, ids[0])
		}
	}
}

// The first try's lost attempt could still arrive, so the second try needs the same ID.
func TestADecisionKeepsAnIDThatIsInDoubt(t *testing.T) {
	lostRace := refusal(commands.RevisionConflict)
	answers := make(chan *wire.Answer, 4)
	for _, answer := range []*wire.Answer{refusal(commands.UnknownWriteOutcome), lostRace, expiredAt(time.Now().Add(48 * time.Hour)), receiptFrom("node")} {
		answers <- answer
	}
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer { return <-answers }}).start(t)
	_, err := connect(t, client.Config{}, node).Transact(patient(t), "", func(tx *client.Tx) error {
		tx.Add(client.Inbox("c", "m"))
		return nil
	})
	wantError(t, err, commands.UnknownWriteOutcome, commands.CommandExpired)
	same(t, node.ids(), []string{node.ids()[0], node.ids()[0], node.ids()[0]})
}

func TestAnIDInDoubtOutlastsALeapOfTheClock(t *testing.T) {
	node := &fakeNode{now: time.Now()}
	node.answer = func(request *commands.CommitRequest) *wire.Answer {
		if node.ahead.Store(int64(50 * time.Minute)); request.Meta.CommandId == "silent" {
			return nil
		} else if node.pongs.Load() < 4 {
			return refusal(commands.UnknownWriteOutcome)
		}
		return receiptFrom("node")
	}
	c := connect(t, client.Config{}, node.start(t))
	go func() { _, _ = c.Commit(t.Context(), "silent", client.Inbox("c", "m")) }() // It keeps the client pinging.
	answeredBy(t, c, "")
	own := map[string]bool{}
	for _, id := range node.ids() {
		own[id] = true
	}
	delete(own, "silent")
	same(t, len(own), 1)
}

func TestACallersOwnExpiringID(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	c, ctx := cluster.Client(), patient(t)
	same(t, client.ExpiringID("pay-7", time.Date(2027, 1, 2, 15, 30, 0, 0, time.UTC), 24*time.Hour), "until-20270103T153000Z-pay-7")
	id := client.ExpiringID("pay-7", cluster.Now(), 24*time.Hour)
	for range 2 {
		_, err := c.Commit(ctx, id, client.Inbox("c", "m"))
		check(t, err)
		cluster.Advance(13 * time.Hour)
	}
	_, err := c.Commit(ctx, id, client.Inbox("c", "m"))
	wantError(t, err, commands.CommandExpired)
	same(t, commands.Retryable(err), false)
	_, err = c.Receipt(ctx, id)
	wantError(t, err, commands.CommandExpired)
	_, err = c.Transact(ctx, id, func(tx *client.Tx) error {
		tx.Add(client.Inbox("c", "other"))
		return nil
	})
	wantError(t, err, commands.CommandExpired)
}

func TestAWorkerAndAWriterGoOnThroughLeapsOfTheClock(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	c := cluster.Client()
	ctx, stop := context.WithCancel(patient(t))
	jobs := client.NewQueue[int](c, "jobs")
	var worked atomic.Int64
	stopped := make(chan error)
	go func() {
		stopped <- jobs.Work(ctx, func(context.Context, *client.Job[int]) error {
			worked.Add(1)
			return nil
		})
	}()
	for i := range 5 {
		cluster.Advance(1000 * time.Hour)
		receipt, err := c.Commit(ctx, "", jobs.Enqueue(i))
		check(t, err)
		same(t, lifetimeOf(t, receipt.Stamp.CommandId, cluster.Now()), time.Hour)
		eventually(t, "the job is worked", func() bool { return worked.Load() > int64(i) })
	}
	stop()
	if err := <-stopped; err != nil && !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestAnIDLifetimeThatIsTooShortIsRefused(t *testing.T) {
	_, err := client.New(client.Config{Key: "k", IDLifetime: time.Second})
	wantError(t, err, commands.Validation)
}
