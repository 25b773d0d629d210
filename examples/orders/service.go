package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
)

// OrderEvent is anything that happens to an order.
type OrderEvent interface{ EventType() string }

// The events of an order.
type (
	Placed  struct{ Total int }
	Paid    struct{}
	Expired struct{}
)

func (Placed) EventType() string  { return "OrderPlaced" }
func (Paid) EventType() string    { return "OrderPaid" }
func (Expired) EventType() string { return "OrderExpired" }

// Order is both what decisions depend on and what the projection stores.
type Order struct {
	Status string
	Total  int
}

func (o Order) after(event OrderEvent) Order {
	switch e := event.(type) {
	case Placed:
		return Order{Status: "placed", Total: e.Total}
	case Paid:
		o.Status = "paid"
	case Expired:
		o.Status = "expired"
	}
	return o
}

// Notice tells the outside how an order ended.
type Notice struct{ Order, Status string }

// The refusals of the service.
var (
	ErrExists     = errors.New("the order exists already")
	ErrNotPayable = errors.New("the order is not waiting for payment")
)

type decision = client.Decision[OrderEvent]

// Service takes orders. Any number of copies can run at once.
type Service struct {
	client    *client.Client
	events    *client.Set[OrderEvent]
	orders    *client.Aggregate[Order, OrderEvent]
	summaries *client.Collection[Order]
	timeouts  *client.Queue[string]
	notices   *client.Queue[Notice]
}

// NewService needs no setup: sets, collections and queues exist from their first write.
func NewService(c *client.Client) *Service {
	events := client.NewSet[OrderEvent](c, "orders", Placed{}, Paid{}, Expired{})
	return &Service{
		client: c,
		events: events,
		orders: client.NewAggregate(events, client.Reducer[Order, OrderEvent]{
			Name:  "order",
			Apply: func(o Order, e client.Event[OrderEvent]) (Order, error) { return o.after(e.Data), nil },
		}),
		summaries: client.NewCollection[Order](c, "order-summaries"),
		timeouts:  client.NewQueue[string](c, "payment-timeouts"),
		notices:   client.NewQueue[Notice](c, "order-notices"),
	}
}

// Place records an order and starts its timer, in one commit. A request that is repeated under the
// same ID succeeds again, and does nothing twice.
func (s *Service) Place(ctx context.Context, requestID, id string, total int, payWithin time.Duration) error {
	_, err := s.orders.Execute(ctx, requestID, id, func(o Order) (decision, error) {
		if o.Status != "" {
			return decision{}, ErrExists
		}
		timer := s.timeouts.Enqueue(id, client.ID(id), client.Delay(payWithin))
		return decision{Events: []OrderEvent{Placed{total}}, Also: []client.Mutation{timer}}, nil
	})
	return err
}

// Pay records the payment, cancels the timer and leaves a notice in the outbox, in one commit.
func (s *Service) Pay(ctx context.Context, requestID, id string) error {
	_, err := s.orders.Execute(ctx, requestID, id, func(o Order) (decision, error) {
		if o.Status != "placed" {
			return decision{}, ErrNotPayable
		}
		return decision{Events: []OrderEvent{Paid{}}, Also: []client.Mutation{s.timeouts.Cancel(id), s.notices.Enqueue(Notice{id, "paid"})}}, nil
	})
	return err
}

// expire can race with Pay. Both append at the revision that they loaded, so only one wins.
func (s *Service) expire(ctx context.Context, job *client.Job[string]) error {
	_, err := s.orders.Execute(ctx, "", job.Data, func(o Order) (decision, error) {
		if o.Status != "placed" {
			return decision{}, nil
		}
		return decision{Events: []OrderEvent{Expired{}}, Also: []client.Mutation{s.notices.Enqueue(Notice{job.Data, "expired"})}}, nil
	})
	return err
}

// project gets each order's events in order. Its write is committed with the ack, so it counts once.
func (s *Service) project(_ context.Context, job *client.Job[OrderEvent]) error {
	job.WithTransaction(func(tx *client.Tx) error {
		summary := s.summaries.In(tx, job.Key)
		summary.Put(summary.Data.after(job.Data))
		return nil
	})
	return nil
}

// Run does the background work until ctx ends.
func (s *Service) Run(ctx context.Context, publish outbox.Publisher) error {
	projection := s.events.Group("order-summaries")
	if err := projection.Create(ctx, client.GroupConfig{}); err != nil {
		return err
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return projection.Work(ctx, s.project) })
	workers.Go(func() error { return s.timeouts.Work(ctx, s.expire) })
	workers.Go(func() error { return outbox.Drain(ctx, s.client, "order-notices", publish) })
	return workers.Wait()
}
