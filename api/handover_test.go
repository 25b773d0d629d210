package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

// withJobs is a node whose queue and group each have three jobs, of which two share a key.
type withJobs struct {
	t       *testing.T
	service *Service
	machine *hooked
	caller  Caller
}

func serveJobs(t *testing.T, data string) withJobs {
	s, machine, admin := serve(t)
	n := withJobs{t, s, machine, admin}
	for i, key := range []string{"a", "b", "a"} {
		n.ok("commit", fmt.Sprintf(`"command_id":"%d","mutations":[{"enqueue":{"queue":"q","id":"%[1]d","key":%q,"data":%s}},`+
			`{"publish":{"topic":"t","events":[{"type":"T","key":%[2]q,"data":%[3]s}]}}]`, i, key, data))
	}
	n.ok("groups/create", `"group":"g","topic":"t"`)
	return n
}

func (n withJobs) call(name, fields string) Call {
	return Call{Op: commands.ByName(name), Caller: n.caller, Encoding: wire.JSON, Body: []byte(`{"partition":"eu",` + fields + "}")}
}

func (n withJobs) ok(name, fields string) gjson.Result {
	n.t.Helper()
	reply, err := do(n.t.Context(), n.service, n.call(name, fields))
	check(n.t, err)
	return gjson.ParseBytes(reply)
}

// leavingAtTheClaim is a context that ends as the next entry is applied.
func (n withJobs) leavingAtTheClaim() context.Context {
	ctx, cancel := context.WithCancel(n.t.Context())
	n.machine.before.Store(new(func() { cancel() }))
	return ctx
}

func (n withJobs) expect(reply gjson.Result, path, want string) {
	n.t.Helper()
	if got := reply.Get(path).Raw; got != want {
		n.t.Fatalf("%s is %s, want %s", path, got, want)
	}
}

func TestJobsThatDoNotReachTheirCallerAreReleased(t *testing.T) {
	for way, fail := range map[string]func(withJobs, Call) bool{
		"the caller leaves": func(n withJobs, call Call) bool {
			_, err := do(n.leavingAtTheClaim(), n.service, call)
			return errors.Is(err, commands.Unavailable)
		},
		"the reply cannot be sent": func(n withJobs, call Call) bool {
			return errors.Is(n.service.Serve(n.t.Context(), call, func([]byte) error { return io.ErrClosedPipe }), io.ErrClosedPipe)
		},
	} {
		t.Run(way, func(t *testing.T) {
			n := serveJobs(t, "42")
			due := n.ok("queues/list", `"queue":"q","state":"ready"`).Get("messages.0.due").Raw
			if !fail(n, n.call("queues/claim", `"queue":"q","id":"0","due":`+due)) ||
				!fail(n, n.call("queues/receive", `"queue":"q","max":9`)) || !fail(n, n.call("groups/receive", `"group":"g","max":9`)) {
				t.Error("a call did not fail as it should")
			}
			n.expect(n.ok("queues/receive", `"queue":"q","max":9`), "deliveries.#.attempt", "[1,1,1]")
			n.expect(n.ok("groups/receive", `"group":"g","max":9`), "deliveries.#.attempt", "[1,1,1]")
		})
	}
}

func TestJobsClaimedUnderACommandIDWaitForItsRetry(t *testing.T) {
	n, receive := serveJobs(t, "42"), `"queue":"q","max":9,"command_id":"mine"`
	var first []byte
	err := n.service.Serve(n.leavingAtTheClaim(), n.call("queues/receive", receive), func(reply []byte) error {
		first = reply
		return io.ErrClosedPipe
	})
	again := n.ok("queues/receive", receive)
	if n.expect(again, "deliveries.#.data", "[42,42,42]"); string(first) != again.Raw || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the cancelled call got %s, %v", first, err)
	}
}

func TestAReceiveWaitsForMemory(t *testing.T) {
	n := serveJobs(t, `"`+strings.Repeat("x", 100<<10)+`"`)
	// This account overdraws the budget, and keeps moving so as not to be evicted.
	other := n.service.memory.Open(func() {})
	other.Add(n.service.limits.HeldBytes + 1)
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			other.Add(1)
			other.Release(1)
		}
	}()
	n.caller.Account = n.service.memory.Open(func() {})

	_, err := do(t.Context(), n.service, n.call("queues/receive", `"queue":"q","max":9,"lease":"400ms"`))
	if !errors.Is(err, commands.Unavailable) {
		t.Fatalf("with no memory for half of the lease: %v", err)
	}
	replies := make(chan []byte)
	go func() {
		reply, _ := do(t.Context(), n.service, n.call("queues/receive", `"queue":"q","max":9,"lease":"1h","command_id":"mine"`))
		replies <- reply
	}()
	select {
	case reply := <-replies:
		t.Fatalf("while the budget was overdrawn, the receive ended with %d bytes", len(reply))
	case <-time.After(300 * time.Millisecond):
	}
	other.Release(2)
	n.expect(gjson.ParseBytes(<-replies), "deliveries.#.attempt", "[1,1,1]")
}

// standingBy starts a receive on an empty queue, and returns once an enqueue would take it along.
func (n withJobs) standingBy(ctx context.Context, fields string) <-chan gjson.Result {
	replies := make(chan gjson.Result, 1)
	go func() {
		reply, _ := do(ctx, n.service, n.call("queues/receive", `"queue":"idle","wait":"50s"`+fields))
		replies <- gjson.ParseBytes(reply)
	}()
	stands := func() bool {
		n.service.standbys.mu.Lock()
		defer n.service.standbys.mu.Unlock()
		return len(n.service.standbys.byQueue) == 1
	}
	if !watch.Poll(ctx, time.Minute, stands) {
		n.t.Fatal("the receive does not stand by")
	}
	return replies
}

func TestAnEnqueueTakesAWaitingReceiveIntoItsEntry(t *testing.T) {
	n := serveJobs(t, "1")
	n.ok("resources/put", `"kind":"queue","name":"idle"`)
	for i, fields := range []string{"", `,"all_partitions":true`} {
		replies := n.standingBy(t.Context(), fields)
		receipt := n.ok("commit", fmt.Sprintf(`"command_id":"e%d","mutations":[{"enqueue":{"queue":"idle","data":1}}]`, i))
		// The commands of one entry have one time.
		n.expect(<-replies, "[time,deliveries.#.id]", receipt.Get("[time,results.#.id]").Raw)
	}
}

func TestAReceiveThatLeavesAsItIsTakenAlongKeepsNoJob(t *testing.T) {
	n := serveJobs(t, "1")
	ctx, cancel := context.WithCancel(t.Context())
	replies := n.standingBy(ctx, "")
	n.machine.before.Store(new(func() { cancel() }))
	n.ok("commit", `"command_id":"e","mutations":[{"enqueue":{"queue":"idle","data":1}}]`)
	<-replies
	n.expect(n.ok("queues/get", `"queue":"idle"`), "[ready,leased]", "[1,0]")
}

func TestUndeliveredBatchesOfOtherPartitionsAreReleased(t *testing.T) {
	n := serveJobs(t, "1")
	n.ok("groups/create", `"group":"wide","topic":"t","all_partitions":true`)
	call := n.call("groups/receive", "")
	call.Body = []byte(`{"group":"wide","max":10,"batch":true,"all_partitions":true}`)
	if _, err := do(n.leavingAtTheClaim(), n.service, call); err == nil {
		t.Fatal("a caller that had left got a reply")
	}
	n.expect(n.ok("groups/get", `"group":"wide"`), "[lag,leased]", "[3,0]")
}

func TestAReceiveIsNotParkedBehindOneWithOtherGrants(t *testing.T) {
	n := serveJobs(t, "1")
	n.ok("resources/put", `"kind":"queue","name":"idle"`)
	n.ok("principals/put", `"name":"us","grants":[{"kind":"queue","resource":"idle","partition":"us","permissions":["consume"]}]`)
	us := n
	var err error
	us.caller, err = n.service.Authenticate(t.Context(), "Bearer "+n.ok("keys/create", `"principal":"us"`).Get("key").Str, n.caller.Account)
	check(t, err)
	us.standingBy(t.Context(), `,"all_partitions":true`)
	n.ok("commit", `"command_id":"e","mutations":[{"enqueue":{"queue":"idle","id":"late","delay":"300ms","data":1}}]`)
	began := time.Now()
	n.expect(n.ok("queues/receive", `"queue":"idle","wait":"20s","all_partitions":true`), "deliveries.#.id", `["late"]`)
	if waited := time.Since(began); waited > 15*time.Second {
		t.Errorf("the job came after %v", waited)
	}
}
