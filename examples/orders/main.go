// Orders is an event-sourced order service with a projection, a payment timeout and an outbox. It
// places two orders and pays one, in the cluster that KEYLOAD_ADDR and KEYLOAD_KEY name.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
)

func main() {
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Each run has a partition to itself.
	err = run(context.Background(), c.Partition("example-"+rand.Text()[:8]), os.Stdout)
	if err := errors.Join(err, c.Close()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *client.Client, out io.Writer) error {
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	service, notices := NewService(c), make(chan outbox.Message, 16)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		// A real service would give an outbox.Webhook's Publish, or write to its broker.
		return service.Run(ctx, func(_ context.Context, m outbox.Message) error {
			notices <- m
			return nil
		})
	})
	both.Go(func() error {
		defer stop()
		return shop(ctx, service, notices, out)
	})
	return both.Wait()
}

func shop(ctx context.Context, service *Service, notices <-chan outbox.Message, out io.Writer) error {
	// show waits for the outbox and for the projection, which both follow the commit.
	show := func(id, status string) error {
		select {
		case notice := <-notices:
			fmt.Fprintf(out, "published %s\n", notice.Data)
		case <-ctx.Done():
		}
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if summary, err := service.summaries.Get(ctx, id); err == nil && summary.Data.Status == status {
				fmt.Fprintf(out, "summary of %s: %+v\n", id, summary.Data)
				break
			}
		}
		return ctx.Err()
	}
	request := rand.Text()
	if err := errors.Join(
		service.Place(ctx, request+"-place-1", "order-1", 42, time.Hour),
		service.Pay(ctx, request+"-pay-1", "order-1"),
		service.Pay(ctx, request+"-pay-1", "order-1"), // A retry changes nothing.
	); err != nil {
		return err
	}
	if err := show("order-1", "paid"); err != nil {
		return err
	}
	if err := service.Place(ctx, request+"-place-2", "order-2", 7, 200*time.Millisecond); err != nil {
		return err
	}
	if err := show("order-2", "expired"); err != nil {
		return err
	}
	fmt.Fprintln(out, "paying late:", service.Pay(ctx, request+"-pay-2", "order-2"))
	return nil
}
