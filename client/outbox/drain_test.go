//go:build unix

package outbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/network"
	"github.com/keyload/keyload/keyloadtest"
)

var quiet = client.Logger(slog.New(slog.DiscardHandler))

func TestMain(m *testing.M) {
	url := os.Getenv("TEST_WEBHOOK")
	if url == "" {
		os.Exit(m.Run())
	}
	if err := drainProcess(url); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func drainProcess(url string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	fmt.Println("started")
	context.AfterFunc(ctx, func() { fmt.Println("stopping") })
	go func() { // It ends with the test, however that ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	c, err := client.New(client.Config{})
	if err != nil {
		return err
	}
	hook, err := outbox.NewWebhook(outbox.WebhookConfig{URL: url})
	if err != nil {
		return err
	}
	options := []client.QueueWorkOption{quiet, client.Concurrency(4)}
	if os.Getenv("TEST_SINGLY") == "true" {
		options = append(options, client.SingleClaims())
	}
	return outbox.Drain(ctx, c, "out", hook.Publish, options...)
}

// A fixture is a node with the queue "out", and a link to it that can fail.
type fixture struct {
	*testing.T
	client *client.Client
	queue  *client.Queue[int]
	link   *network.Link
	key    string
}

func setUp(t *testing.T, lease time.Duration) *fixture {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	link, err := network.NewLink(cluster.Addrs()[0])
	check(t, err)
	t.Cleanup(link.Close)
	f := &fixture{T: t, client: cluster.Client(), link: link, key: cluster.Nodes[0].AdminKey()}
	f.queue = client.NewQueue[int](f.client, "out")
	check(t, f.queue.Configure(t.Context(), &commands.Settings{Retry: &commands.Retry{Lease: durationpb.New(lease), Backoff: durationpb.New(time.Millisecond)}}))
	return f
}

func (f *fixture) enqueue(n int, options ...client.EnqueueOption) {
	var mutations []client.Mutation
	for i := range n {
		mutations = append(mutations, f.queue.Enqueue(i, append(options, client.ID(strconv.Itoa(i)))...))
	}
	_, err := f.client.Commit(f.Context(), "", mutations...)
	check(f.T, err)
}

// left lists the unfinished messages, with their states and attempts.
func (f *fixture) left() (left []string) {
	for _, state := range []string{"ready", "scheduled", "leased", "dead"} {
		for m, err := range f.queue.List(f.Context(), state) {
			check(f.T, err)
			left = append(left, fmt.Sprintf("%s %s %d", m.ID, state, m.Attempt))
		}
	}
	slices.Sort(left)
	return left
}

func (f *fixture) awaitEmpty() {
	f.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		info, err := f.queue.Info(f.Context())
		check(f.T, err)
		if info.Ready+info.Scheduled+info.Leased+info.Dead == 0 {
			return
		} else if time.Now().After(deadline) {
			f.Fatalf("the queue still holds %q", f.left())
		}
	}
}

// receiver serves a webhook, and fails the test if two requests for one message overlap.
func (f *fixture) receiver(serve func(w http.ResponseWriter, r *http.Request, id int)) string {
	var open sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		id, err := strconv.Atoi(r.Header.Get("Keyload-Message-Id"))
		if err != nil || string(body) != strconv.Itoa(id) || r.URL.Path != "/hook" || len(r.Header.Get("Idempotency-Key")) != 32 {
			f.Errorf("got %s %s with the key %q and the body %q", r.Method, r.URL, r.Header.Get("Idempotency-Key"), body)
		}
		if other, overlaps := open.Swap(id, r.Context()); overlaps && other.(context.Context).Err() == nil {
			f.Errorf("two requests for message %d overlap", id)
		}
		defer open.CompareAndDelete(id, r.Context())
		serve(w, r, id)
	}))
	f.Cleanup(server.Close)
	return server.URL + "/hook"
}

type process struct {
	*exec.Cmd
	lines *bufio.Scanner
}

func (f *fixture) spawn(url string, singly bool) process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "KEYLOAD_ADDR="+f.link.Addr(), "KEYLOAD_KEY="+f.key, "TEST_WEBHOOK="+url, fmt.Sprint("TEST_SINGLY=", singly))
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	check(f.T, err)
	out, err := cmd.StdoutPipe()
	check(f.T, err)
	check(f.T, cmd.Start())
	f.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	p := process{cmd, bufio.NewScanner(out)}
	p.lines.Scan()
	return p
}

func (p process) terminate(t *testing.T) {
	check(t, p.Process.Signal(syscall.SIGTERM))
	p.lines.Scan()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRacingDrainsPublishEachMessageOnce(t *testing.T) {
	const messages = 200
	f := setUp(t, time.Hour)
	var requests, accepted [messages]atomic.Int32
	var limitedAt sync.Map
	url := f.receiver(func(w http.ResponseWriter, r *http.Request, id int) {
		time.Sleep(20 * time.Millisecond)
		switch first := requests[id].Add(1) == 1; {
		case first && id%5 == 1:
			w.WriteHeader(http.StatusInternalServerError)
		case first && id%5 == 2:
			limitedAt.Store(id, time.Now())
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case first && id%5 == 3:
			http.Redirect(w, r, "/elsewhere", http.StatusFound+id%2*5) // 302 and 307
		default:
			if at, limited := limitedAt.Load(id); limited && time.Since(at.(time.Time)) < 900*time.Millisecond {
				t.Errorf("message %d came back before its Retry-After", id)
			}
			accepted[id].Add(1)
		}
	})
	drains := []process{f.spawn(url, true), f.spawn(url, true), f.spawn(url, false), f.spawn(url, false)}
	f.enqueue(messages)
	f.awaitEmpty()
	for _, drain := range drains {
		drain.terminate(t)
		check(t, drain.Wait())
	}
	for id := range accepted {
		if n := accepted[id].Load(); n != 1 {
			t.Errorf("message %d was accepted %d times", id, n)
		}
	}
}

func TestNothingIsPublishedWithoutAClaim(t *testing.T) {
	f := setUp(t, time.Hour)
	f.enqueue(2, client.Key("k"))
	_, err := client.Call(t.Context(), f.client, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "out"})
	check(t, err)
	check(t, outbox.Drain(t.Context(), f.client, "out", func(_ context.Context, m outbox.Message) error {
		t.Errorf("message %s was published while another drain holds its key", m.ID)
		return nil
	}, client.SingleClaims(), client.UntilIdle()))
}

func TestPublishSlowerThanItsLease(t *testing.T) {
	f := setUp(t, 2*time.Second)
	url := f.receiver(func(_ http.ResponseWriter, r *http.Request, _ int) {
		select {
		case <-time.After(2500 * time.Millisecond):
		case <-r.Context().Done():
		}
	})
	f.spawn(url, false)
	f.spawn(url, true)
	f.enqueue(1)
	f.awaitEmpty()
}

func TestPublishIsCancelledWhenCutOff(t *testing.T) {
	f := setUp(t, time.Second)
	var requests atomic.Int32
	url := f.receiver(func(_ http.ResponseWriter, r *http.Request, _ int) {
		if requests.Add(1) > 1 {
			return
		}
		f.link.Set(network.Health{HoldRequests: true, HoldReplies: true})
		defer f.link.Set(network.Health{})
		select {
		case <-r.Context().Done():
		case <-time.After(outbox.DefaultTimeout / 2):
			t.Error("the publish outlived its lease")
		}
	})
	f.enqueue(1)
	f.spawn(url, false)
	f.awaitEmpty()
	if requests.Load() < 2 {
		t.Error("a publish that was not confirmed was not repeated")
	}
}

func TestSIGTERMBetweenPublishAndAck(t *testing.T) {
	f := setUp(t, time.Hour)
	second, answer := make(chan struct{}), make(chan struct{})
	url := f.receiver(func(_ http.ResponseWriter, _ *http.Request, id int) {
		switch id {
		case 0: // Its ack will be stuck on the way.
			f.link.Set(network.Health{HoldRequests: true})
		case 1:
			close(second)
			<-answer
		default:
			t.Errorf("message %d was published after SIGTERM", id)
		}
	})
	f.enqueue(4, client.Key("k"))
	drain := f.spawn(url, false)
	<-second
	drain.terminate(t)
	close(answer)
	time.Sleep(500 * time.Millisecond) // The drain must wait for the cluster.
	f.link.Reset()
	f.link.Set(network.Health{})
	check(t, drain.Wait())
	if left := f.left(); !slices.Equal(left, []string{"2 ready 0", "3 ready 0"}) {
		t.Errorf("the queue holds %q", left)
	}
}

func TestDrainFindsNewPartitions(t *testing.T) {
	f := setUp(t, time.Hour)
	ctx, stop := context.WithCancel(t.Context())
	published, done := make(chan string), make(chan error)
	go func() {
		done <- outbox.Drain(ctx, f.client, "out", func(_ context.Context, m outbox.Message) error {
			published <- fmt.Sprintf("%s %s %s", m.Partition, m.ID, m.Data)
			return nil
		}, client.AllPartitions(), client.Concurrency(1))
	}()
	for i, partition := range []string{"default", "new", "default"} {
		c := f.client.Partition(partition)
		_, err := c.Commit(ctx, "", client.NewQueue[int](c, "out").Enqueue(i, client.ID(fmt.Sprint("m", i/2))))
		check(t, err)
		if got, want := <-published, []string{"default m0 0", "new m0 1", "default m1 2"}[i]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	stop()
	check(t, <-done)
	if left := f.left(); len(left) > 0 {
		t.Errorf("the queue holds %q", left)
	}
}

func TestDrainRefusesRedactedMessages(t *testing.T) {
	f := setUp(t, time.Hour)
	ctx := t.Context()
	check(t, f.queue.Configure(ctx, &commands.Settings{Protected: []string{"/headers/card"}}))
	f.enqueue(1, client.Headers(map[string]string{"card": "1234"}))
	_, err := client.Call(ctx, f.client, commands.OpPutPrincipal, &commands.PutPrincipalRequest{
		Name: "drain", Grants: []*commands.Grant{{Kind: "queue", Resource: "out", Permissions: []string{"consume"}}},
	})
	check(t, err)
	key, err := client.Call(ctx, f.client, commands.OpCreateKey, &commands.CreateKeyRequest{Principal: "drain"})
	check(t, err)
	c, err := client.New(client.Config{Addresses: []string{f.link.Addr()}, Key: key.Key})
	check(t, err)
	defer c.Close()

	err = outbox.Drain(ctx, c, "out", func(context.Context, outbox.Message) error { return nil }, client.UntilIdle())
	if left := f.left(); !errors.Is(err, commands.PermissionDenied) || !slices.Equal(left, []string{"0 ready 0"}) {
		t.Errorf("got %v, and the queue holds %q", err, left)
	}
}
