package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/server"
)

// exampleClient stands in for client.New(client.Config{}), with a node of its own.
func exampleClient() (c *client.Client, stop func()) {
	dir, err := os.MkdirTemp("", "keyload-example")
	if err != nil {
		log.Fatal(err)
	}
	node, err := server.Start(server.Config{Data: dir, GRPC: "127.0.0.1:0", HTTP: "127.0.0.1:0", Raft: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	if c, err = client.New(client.Config{Addresses: []string{node.GRPCAddr()}, Key: node.AdminKey()}); err != nil {
		log.Fatal(err)
	}
	return c, func() { c.Close(); node.Close(); os.RemoveAll(dir) }
}

func Example() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	type Order struct{ Total int }
	type Email struct{ Order string }
	orders, emails := client.NewCollection[Order](c, "orders"), client.NewQueue[Email](c, "emails")

	// Both happen or neither does. The second time gets the same receipt, and adds nothing.
	for range 2 {
		_, err := c.Commit(ctx, "place-order-1",
			orders.Put("order-1", Order{Total: 42}, client.Expect(0)),
			emails.Enqueue(Email{Order: "order-1"}))
		if err != nil {
			log.Fatal(err)
		}
	}
	err := emails.Work(ctx, func(_ context.Context, job *client.Job[Email]) error {
		fmt.Println("confirming", job.Data.Order)
		return nil
	}, client.UntilIdle())
	if err != nil {
		log.Fatal(err)
	}
	// Output: confirming order-1
}

func ExampleExpect() {
	c, stop := exampleClient()
	defer stop()
	ctx, names := context.Background(), client.NewCollection[string](c, "names")

	for _, name := range []string{"first", "second"} {
		_, err := c.Commit(ctx, "", names.Put("n", name, client.Expect(0)))
		if errors.Is(err, commands.RevisionConflict) {
			fmt.Println(name, "came too late; the revision is", commands.AsProblem(err).GetCurrentRevision())
		}
	}
	// Output: second came too late; the revision is 1
}

type Booked struct{ Seats int }

func (Booked) EventType() string { return "Booked" }

func ExampleProjection() {
	c, stop := exampleClient()
	defer stop()
	ctx, flights, seats := context.Background(), client.NewSet[Booked](c, "flights"), client.NewCollection[int](c, "seats")
	projection := flights.Projection("seats", func(tx *client.Tx, e client.Event[Booked]) error {
		for _, sold := range seats.ManyIn(tx, e.Stream, "all") {
			sold.Put(sold.Data + e.Data.Seats)
		}
		return nil
	})

	_, err := c.Commit(ctx, "", flights.Stream("LH-1").Append(Booked{2}), flights.Stream("LH-2").Append(Booked{3}))
	if err := errors.Join(err, projection.Create(ctx, client.GroupConfig{}), projection.Work(ctx, client.UntilIdle())); err != nil {
		fmt.Println(err)
	}
	for sold, err := range seats.List(ctx, "") {
		fmt.Println(sold.ID, sold.Data, err)
	}
	// Output:
	// LH-1 2 <nil>
	// LH-2 3 <nil>
	// all 5 <nil>
}

func ExampleAggregate_Execute() {
	c, stop := exampleClient()
	defer stop()

	shows := client.NewAggregate(client.NewSet[Booked](c, "shows"), client.Reducer[int, Booked]{
		Name:          "seats-taken",
		Apply:         func(taken int, e client.Event[Booked]) (int, error) { return taken + e.Data.Seats, nil },
		SnapshotEvery: 100,
	})
	bookSix := func(taken int) (client.Decision[Booked], error) {
		if taken+6 > 10 {
			return client.Decision[Booked]{}, errors.New("sold out")
		}
		return client.Decision[Booked]{Events: []Booked{{Seats: 6}}}, nil
	}
	for _, id := range []string{"booking-1", "booking-1", "booking-2"} {
		_, err := shows.Execute(context.Background(), id, "friday", bookSix)
		fmt.Println(id, err)
	}
	// Output:
	// booking-1 <nil>
	// booking-1 <nil>
	// booking-2 sold out
}

func ExampleClient_Transact() {
	c, stop := exampleClient()
	defer stop()
	type Seat struct{ Guest string }
	ctx, seats := context.Background(), client.NewCollection[Seat](c, "seats")
	byGuest := seats.Index("by_guest")
	if err := byGuest.Create(ctx, "/Guest"); err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"A1", "A1", "A2", "A3"} {
		_, err := c.Transact(ctx, "", func(tx *client.Tx) error {
			seat := seats.In(tx, name)
			if seat.Exists || byGuest.Equal("ada").CountIn(tx) == 2 {
				return errors.New("refused")
			}
			seat.Put(Seat{Guest: "ada"})
			return nil
		})
		fmt.Println(name, err)
	}
	// Output:
	// A1 <nil>
	// A1 refused
	// A2 <nil>
	// A3 refused
}

func ExampleJob_WithTransaction() {
	c, stop := exampleClient()
	defer stop()
	ctx := context.Background()
	shows, totals := client.NewSet[Booked](c, "shows"), client.NewCollection[int](c, "totals")
	if _, err := c.Commit(ctx, "", shows.Stream("friday").AppendAll([]Booked{{2}, {3}})); err != nil {
		log.Fatal(err)
	}

	group := shows.Group("totals")
	if err := group.Create(ctx, client.GroupConfig{}); err != nil {
		log.Fatal(err)
	}
	err := group.Work(ctx, func(_ context.Context, job *client.Job[Booked]) error {
		job.WithTransaction(func(tx *client.Tx) error {
			total := totals.In(tx, job.Key)
			total.Put(total.Data + job.Data.Seats)
			return nil
		})
		return nil
	}, client.UntilIdle())
	if err != nil {
		log.Fatal(err)
	}
	total, err := totals.Get(ctx, "friday")
	fmt.Println(total.Data, err)
	// Output: 5 <nil>
}
