package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

func TestLinksNeitherRaftNorBbolt(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", "./...").Output()
	check(t, err)
	var own []string
	for dependency := range strings.FieldsSeq(string(out)) {
		if strings.Contains(dependency, "raft") || strings.Contains(dependency, "bolt") {
			t.Errorf("the client links %s", dependency)
		}
		if name, ok := strings.CutPrefix(dependency, "github.com/keyload/keyload/"); ok {
			own = append(own, name)
		}
	}
	same(t, own, []string{"client/internal/turns", "internal/optionspb", "commands", "internal/watch", "internal/wire", "client/internal/conn", "client/internal/worker", "client", "internal/idempotency", "client/outbox", "client/protocodec"})
}

func TestAReceiveThatIsCancelledAtItsClaimGetsTheJobs(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer {
		cancel()
		time.Sleep(20 * time.Millisecond)
		return reply(&commands.Deliveries{Deliveries: []*commands.Delivery{{Id: "job"}}})
	}}).start(t)
	got, err := client.Call(ctx, connect(t, client.Config{}, node), commands.OpReceiveQueue, &commands.ReceiveRequest{})
	check(t, err)
	same(t, got.Deliveries[0].Id, "job")
}

func TestACancelledReceiveStopsWaiting(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	request := &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Wait: durationpb.New(time.Minute)}}
	_, err := client.Call(ctx, keyloadtest.Start(t), commands.OpReceiveQueue, request)
	same(t, errors.Is(err, context.DeadlineExceeded) && commands.Retryable(err), true)
}

func TestScopeFillsInAndRequestStaysUnchanged(t *testing.T) {
	t.Parallel()
	for _, op := range commands.Operations() {
		if op.Method.Input().Fields().ByNumber(1).Name() != "meta" {
			t.Errorf("the client's scope would not reach %s, whose first field is not its meta", op.Name)
		}
	}
	node := (&fakeNode{}).start(t)
	c := connect(t, client.Config{Scope: client.Scope{Tenant: "t", Database: "d"}}, node).Partition("p").Local(7)
	request := &commands.CommitRequest{Meta: &commands.Meta{Database: "own"}}
	before := proto.CloneOf(request)
	for range 2 {
		_, err := client.Call(patient(t), c, commands.OpCommit, request)
		check(t, err)
	}
	ids := node.ids()
	if want := (&commands.Meta{Tenant: "t", Database: "own", Partition: "p", CommandId: ids[0]}); !proto.Equal(node.commits[0].Meta, want) {
		t.Errorf("the node got %v", node.commits[0].Meta)
	}
	if ids[0] == "" || ids[0] == ids[1] || !proto.Equal(request, before) {
		t.Errorf("the IDs are %q, and the request is now %v", ids, request)
	}
	same(t, node.keys, []string{"Bearer the-key"})

	_, err := c.Do(patient(t), commands.OpCommit.Operation, &commands.PlainRequest{})
	wantError(t, err, commands.Validation)
}

func TestRetriesKeepTheCommandID(t *testing.T) {
	t.Parallel()
	script := []*wire.Answer{refusal(commands.Unavailable), refusal(commands.UnknownWriteOutcome), receiptFrom("third")}
	var next atomic.Int32
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer { return script[min(next.Add(1), 3)-1] }}).start(t)
	same(t, answeredBy(t, connect(t, client.Config{}, node), ""), "third")
	if ids := node.ids(); ids[0] == "" || len(slices.Compact(ids)) != 1 {
		t.Errorf("the attempts had the IDs %q", node.ids())
	}
}

func TestErrorSaysWhatBecameOfTheWrite(t *testing.T) {
	t.Parallel()
	stored := refusal(commands.RevisionConflict)
	stored.Problem.Stored = true
	for name, test := range map[string]struct {
		first, later *wire.Answer
		want         []error
		not          error
	}{
		"never answered":        {nil, nil, []error{commands.UnknownWriteOutcome, context.Canceled}, commands.Unavailable},
		"unknown, then refused": {refusal(commands.UnknownWriteOutcome), refusal(commands.PermissionDenied), []error{commands.UnknownWriteOutcome, commands.PermissionDenied}, commands.Unavailable},
		"unknown, then stored":  {refusal(commands.UnknownWriteOutcome), stored, []error{commands.RevisionConflict}, commands.UnknownWriteOutcome},
		"refused":               {refusal(commands.Unavailable), refusal(commands.PermissionDenied), []error{commands.PermissionDenied}, commands.UnknownWriteOutcome},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(patient(t))
			defer cancel()
			var attempts atomic.Int32
			node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer {
				if test.first == nil {
					cancel()
				} else if attempts.Add(1) == 1 {
					return test.first
				}
				return test.later
			}}).start(t)
			_, err := connect(t, client.Config{}, node).Commit(ctx, "", client.Inbox("c", "m"))
			wantError(t, err, test.want...)
			if errors.Is(err, test.not) {
				t.Errorf("%v also matches %v", err, test.not)
			}
			if errors.Is(err, commands.UnknownWriteOutcome) {
				same(t, commands.AsProblem(err).CommandId, node.ids()[0])
			}
		})
	}
}

func TestUnreachableClusterIsUnavailable(t *testing.T) {
	t.Parallel()
	node := (&fakeNode{}).start(t)
	node.silent.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := connect(t, client.Config{}, node).Commit(ctx, "", client.Inbox("c", "m"))
	wantError(t, err, commands.Unavailable, context.DeadlineExceeded)
	if !strings.Contains(err.Error(), node.addr) || len(node.ids()) > 0 {
		t.Errorf("the error is %q, and the node got %q", err, node.ids())
	}
}

func TestWriteReportedUnavailableIsNeverSent(t *testing.T) {
	t.Parallel()
	node := (&fakeNode{}).start(t)
	c := connect(t, client.Config{}, node)
	answeredBy(t, c, "first")
	node.deaf.Store(true)

	// Flow control soon stops the sender, and later calls stay in the client.
	big := client.NewCollection[json.RawMessage](c, "c").Put("d", []byte(`"`+strings.Repeat("x", 600<<10)+`"`))
	var notApplied []string
	for i := 0; len(notApplied) < 3; i++ {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if _, err := c.Commit(ctx, fmt.Sprint(i), big); errors.Is(err, commands.Unavailable) {
			notApplied = append(notApplied, fmt.Sprint(i))
		}
		cancel()
	}
	node.deaf.Store(false)
	answeredBy(t, c, "last")
	for _, id := range notApplied {
		if slices.Contains(node.ids(), id) {
			t.Errorf("the command %s was reported as not applied, and sent", id)
		}
	}
}

func TestCloseEndsCalls(t *testing.T) {
	t.Parallel()
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer { return nil }}).start(t)
	c := connect(t, client.Config{}, node)
	failed := make(chan error)
	go func() {
		_, err := c.Partition("p").Commit(context.Background(), "", client.Inbox("c", "m"))
		failed <- err
	}()
	eventually(t, "the node has the commit", func() bool { return len(node.ids()) > 0 })
	c.Close()
	wantError(t, <-failed, client.ErrClosed, commands.UnknownWriteOutcome)
	_, err := c.Commit(context.Background(), "", client.Inbox("c", "m"))
	wantError(t, err, client.ErrClosed, commands.Unavailable)
}

func TestCallersShareMessagesAndGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	node := (&fakeNode{answer: func(r *commands.CommitRequest) *wire.Answer { return receiptFrom(r.Meta.CommandId) }}).start(t)
	c := connect(t, client.Config{}, node)
	filler := strings.Repeat("m", 8<<10) // So that calls queue up behind the window, however they are scheduled.
	var callers sync.WaitGroup
	for caller := range 100 {
		callers.Go(func() {
			for i := range 20 {
				id := fmt.Sprint(caller, "-", i)
				if receipt, err := c.Commit(patient(t), id, client.Inbox("c", filler)); err != nil || receipt.Results[0].Id != id {
					t.Errorf("%s got %v, %v", id, receipt, err)
				}
			}
		})
	}
	callers.Wait()
	if messages := node.messages.Load(); messages >= 2000 {
		t.Errorf("2000 calls took %d messages", messages)
	}
}

func TestLargestMessagesPassAndLargerAreRefused(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", commands.MaxCommandBytes)
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer { return receiptFrom(large) }}).start(t)
	c := connect(t, client.Config{}, node)
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			if receipt, err := c.Commit(patient(t), "", client.Inbox("c", large)); err != nil || receipt.Results[0].Id != large {
				t.Errorf("got %v", err)
			}
		})
	}
	callers.Wait()
	_, err := c.Commit(patient(t), "", client.Inbox(large, large))
	wantError(t, err, commands.BudgetExceeded)
}
