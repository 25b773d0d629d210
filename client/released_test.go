package client_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/server"
)

// These are the programs of the first release's manual, word for word. They must keep working.

type Email struct{ Order string }

//nolint:revive // The manual names a parameter that it does not use.
func run(ctx context.Context) error {
	c, err := client.New(client.Config{}) // KEYLOAD_ADDR, KEYLOAD_KEY
	if err != nil {
		return err
	}
	defer c.Close()
	orders, emails := client.NewCollection[Order](c, "orders"), client.NewQueue[Email](c, "emails")

	_, err = c.Commit(ctx, "place-order-2",
		orders.Put("order-2", Order{Total: 42}, client.Expect(0)),
		emails.Enqueue(Email{Order: "order-2"}))
	if err != nil {
		return err
	}
	return emails.Work(ctx, func(ctx context.Context, job *client.Job[Email]) error {
		fmt.Println("confirming", job.Data.Order)
		return nil
	})
}

type OrderEvent interface{ EventType() string }
type Placed struct{ Total int }
type Paid struct{}

func (Placed) EventType() string { return "OrderPlaced" }
func (Paid) EventType() string   { return "OrderPaid" }

// The manual leaves these to the reader.
type Order struct {
	Total  int
	Status string
}

func (o Order) after(event OrderEvent) Order {
	if placed, ok := event.(Placed); ok {
		return Order{placed.Total, "placed"}
	}
	return Order{o.Total, "paid"}
}

var ErrNotPayable = errors.New("not payable")

func follow(ctx context.Context, c *client.Client) error {
	events := client.NewSet[OrderEvent](c, "orders", Placed{}, Paid{})
	for e, err := range events.Follow(ctx, 0) {
		if err != nil {
			return err
		}
		fmt.Println(e.Stream, e.Revision, e.Data)
	}
	return nil
}

func pay(ctx context.Context, events *client.Set[OrderEvent], requestID string) (*commands.Receipt, error) {
	orders := client.NewAggregate(events, client.Reducer[Order, OrderEvent]{
		Name: "order", StateSchema: 1, SnapshotEvery: 100,
		Apply: func(o Order, e client.Event[OrderEvent]) (Order, error) { return o.after(e.Data), nil },
	})
	receipt, err := orders.Execute(ctx, requestID, "order-1", func(o Order) (client.Decision[OrderEvent], error) {
		if o.Status != "placed" {
			return client.Decision[OrderEvent]{}, ErrNotPayable
		}
		return client.Decision[OrderEvent]{Events: []OrderEvent{Paid{}}}, nil
	})
	return receipt, err
}

func countEvents(ctx context.Context, c *client.Client, events *client.Set[OrderEvent]) error {
	counts, group := client.NewCollection[int](c, "counts"), events.Group("counter")
	if err := group.Create(ctx, client.GroupConfig{}); err != nil {
		return err
	}
	return group.Work(ctx, func(ctx context.Context, job *client.Job[OrderEvent]) error {
		count, err := counts.Get(ctx, job.Key) // The key is the stream. job.Event is the whole event.
		if err != nil && !errors.Is(err, commands.NotFound) {
			return err
		}
		job.WithAck(counts.Put(job.Key, count.Data+1))
		return nil
	})
}

func drain(ctx context.Context, c *client.Client, url, secret string) error {
	hook, err := outbox.NewWebhook(outbox.WebhookConfig{URL: url, Secret: secret})
	if err != nil {
		return err
	}
	return outbox.Drain(ctx, c, "order-notices", hook.Publish, client.AllPartitions())
}

// printed runs a program until it has printed this many lines.
func printed(t *testing.T, lines int, program func(context.Context) error) (text string) {
	reader, writer, err := os.Pipe()
	check(t, err)
	defer reader.Close()
	defer writer.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = writer
	defer start(t, func(ctx context.Context) error {
		if err := program(ctx); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})()
	check(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
	for scanner := bufio.NewScanner(reader); lines > 0 && scanner.Scan(); lines-- {
		text += scanner.Text() + "\n"
	}
	return text
}

func TestProgramsOfTheFirstManual(t *testing.T) {
	node, err := server.Start(server.Config{Data: t.TempDir(), GRPC: "127.0.0.1:0", HTTP: "127.0.0.1:0", Raft: "127.0.0.1:0"})
	check(t, err)
	defer node.Close()
	t.Setenv("KEYLOAD_ADDR", node.GRPCAddr())
	t.Setenv("KEYLOAD_KEY", node.AdminKey())
	t.Setenv("KEYLOAD_CA", "")
	same(t, printed(t, 1, run), "confirming order-2\n")

	ctx := patient(t)
	c, err := client.Dial(ctx, client.Config{Scope: client.Scope{Partition: "shop"}})
	check(t, err)
	defer c.Close()
	events := client.NewSet[OrderEvent](c, "orders", Placed{}, Paid{})
	commit(t, c, events.Stream("order-1").Append(Placed{42}))
	receipt, err := pay(ctx, events, "pay-1")
	check(t, err)
	same(t, receipt.Results[0].GetRevision(), 2)
	_, err = pay(ctx, events, "pay-2")
	wantError(t, err, ErrNotPayable)
	same(t, printed(t, 2, func(ctx context.Context) error { return follow(ctx, c) }), "order-1 1 {42}\norder-1 2 {}\n")

	stop := start(t, func(ctx context.Context) error { return countEvents(ctx, c, events) })
	eventually(t, "both events are counted", func() bool {
		count, _ := client.NewCollection[int](c, "counts").Get(ctx, "order-1")
		return count.Data == 2
	})
	stop()

	bodies := make(chan string, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	defer receiver.Close()
	commit(t, c, client.NewQueue[Email](c, "order-notices").Enqueue(Email{"order-1"}))
	stop = start(t, func(ctx context.Context) error { return drain(ctx, c, receiver.URL, "") })
	defer stop()
	select {
	case body := <-bodies:
		same(t, body, `{"Order":"order-1"}`)
	case <-ctx.Done():
		t.Fatal("the webhook got nothing")
	}
}

// The manual names these in its prose.
var (
	_ *commands.Event = client.Job[OrderEvent]{}.Event
	_ *client.Client  = client.Job[OrderEvent]{}.Client
	_ string          = (&commands.Problem{}).CommandId
	_ bool            = (&commands.Problem{}).Stored
	_ error           = client.ErrClosed

	_ = []any{
		client.Inbox, client.Raw, client.RetryAfter, client.Permanent, client.NewFeed, client.NewTopic[client.RawEvent],
		client.Call[*commands.PlainRequest, *commands.Receipt], client.Pages[*commands.PlainRequest, *commands.Receipt], client.Items[int, int],
		(*client.Client).Tenant, (*client.Client).Database, (*client.Client).Partition, (*client.Client).Incarnation, (*client.Client).Local,
		(*client.Client).Receipt, (*client.Client).Purge, (*client.Client).Erase, (*client.Client).DeleteStream,
		(*client.Client).Do, (*client.Client).Follow, (*client.Client).Tail, (*client.Client).Backup,
		(*client.Feed).Open, (*client.Feed).Offer, (*client.Feed).Ack, (*client.Feed).Consume, (*client.Feed).Tail, (*client.Feed).Refresh, (*client.Feed).Release,
		(*client.Aggregate[Order, OrderEvent]).Load, (*client.Aggregate[Order, OrderEvent]).LoadFromStart,
		(*client.Aggregate[Order, OrderEvent]).StoreSnapshot, (*client.Aggregate[Order, OrderEvent]).Rebuild,
		(*client.Queue[int]).RedriveAll, (*client.Queue[int]).DiscardAll, (*client.Group[Paid]).RedriveAll, (*client.Group[Paid]).DiscardAll,
	}
)
