package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

func indexesCommand(s *settings) *cobra.Command {
	var count int
	cmd := s.alone("indexes", "Build indexes on a full collection beside a writer, and count by them", func(ctx context.Context, _ []string) error {
		return s.withCluster(ctx, "indexes", nil, func(c *cluster) error { return measureIndexes(ctx, c, count/batchSize*batchSize) })
	})
	cmd.Flags().IntVar(&count, "documents", 1_000_000, "how many documents, in whole thousands")
	return cmd
}

func measureIndexes(ctx context.Context, c *cluster, count int) error {
	if err := c.putOrders(ctx, count); err != nil {
		return err
	}
	orders, written := c.service.orders, make(streamHeads, streamCount)
	byStatus, byCustomer := orders.Index("by_status"), orders.Index("by_customer")
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"nothing", func() error { time.Sleep(10 * time.Second); return nil }},
		{"build/by-status", func() error { return byStatus.Create(ctx, "/status", "/placed") }},
		{"build/by-customer", func() error { return byCustomer.Create(ctx, "/customer") }},
		{"drop", func() error { return byCustomer.Drop(ctx) }},
		{"build/unique", func() error { return orders.Configure(ctx, &commands.Settings{Unique: []string{"/number"}}) }},
	} {
		if err := c.reportBeside(ctx, step.name, written, step.do); err != nil {
			return err
		}
	}
	counting, err := drive(ctx, 1, c.duration, func(ctx context.Context, _ int) (int, error) {
		counted, err := byStatus.Count(ctx)
		return 1, expect(err, int(counted), count)
	})
	if err != nil {
		return err
	}
	return emit(struct {
		Counted int `json:"counted"`
		speed
	}{count, counting.speed()})
}

// reportBeside prints how long do takes, and how a writer fares meanwhile.
func (c *cluster) reportBeside(ctx context.Context, name string, written streamHeads, do func() error) error {
	var beside sample
	_, err := c.profiled(ctx, name, func() (_ sample, err error) {
		beside, err = c.writeBeside(ctx, written, do)
		return beside, err
	})
	if err != nil {
		return err
	}
	return emit(struct {
		Beside  string  `json:"writes_beside"`
		Seconds float64 `json:"seconds"`
		speed
		Longest float64 `json:"longest_ms"`
	}{name, round(beside.elapsed.Seconds()), beside.speed(), millis(quantile(beside.latencies, 1))})
}

// writeBeside has one caller append for as long as do takes.
func (c *cluster) writeBeside(ctx context.Context, written streamHeads, do func() error) (sample, error) {
	settle()
	write, ended := writing(written, 1, c.store().append), make(chan error, 1)
	go func() { ended <- do() }()
	return drive(ctx, 1, forever, func(ctx context.Context, caller int) (int, error) {
		select {
		case err := <-ended:
			return 0, cmp.Or(err, errFinished)
		default:
			return write(ctx, caller)
		}
	})
}

func counterCommand(s *settings) *cobra.Command {
	var programs int
	cmd := s.alone("counter", "Have 100 callers add to one document, each in a transaction", func(ctx context.Context, _ []string) error {
		return s.withCluster(ctx, "counter", nil, func(c *cluster) error { return measureCounter(ctx, c, max(programs, 1)) })
	})
	cmd.Flags().IntVar(&programs, "programs", 1, "among how many clients the callers are spread")
	return cmd
}

func measureCounter(ctx context.Context, c *cluster, programs int) (err error) {
	clients := make([]*client.Client, programs)
	for i := range clients {
		if clients[i], err = c.dial(ctx, c.AdminKey); err != nil {
			return err
		}
	}
	added, err := drive(ctx, 100, c.duration, func(ctx context.Context, caller int) (int, error) {
		own := clients[caller%programs]
		_, err := own.Transact(ctx, newID(), func(tx *client.Tx) error {
			counter := client.NewCollection[int](own, "counters").In(tx, "shared")
			counter.Put(counter.Data + 1)
			return nil
		})
		return 1, err
	})
	if err != nil {
		return err
	}
	counter, err := client.NewCollection[int](c.client, "counters").Get(ctx, "shared")
	if err := expect(err, counter.Data, added.items); err != nil {
		return fmt.Errorf("the counter: %w", err)
	}
	return emit(struct {
		Programs int `json:"programs"`
		speed
		Longest float64 `json:"longest_ms"`
	}{programs, added.speed(), millis(quantile(added.latencies, 1))})
}
