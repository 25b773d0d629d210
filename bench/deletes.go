package main

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

func deletesCommand(s *settings) *cobra.Command {
	var count int
	cmd := s.alone("deletes", "Delete a collection, a set, a queue and a database beside a writer", func(ctx context.Context, _ []string) error {
		return s.withCluster(ctx, "deletes", nil, func(c *cluster) error { return measureDeletes(ctx, c, count/batchSize*batchSize) })
	})
	cmd.Flags().IntVar(&count, "items", 1_000_000, "how many documents, events and messages, in whole thousands; a tenth as many partitions")
	return cmd
}

func measureDeletes(ctx context.Context, c *cluster, count int) error {
	const doomed = "doomed"
	fill := func(mutation func(i int) *commands.Mutation) func() error {
		return func() error { return c.store().transport.commitAll(ctx, count, mutation) }
	}
	written, data := make(streamHeads, streamCount), event{}.data()
	for _, step := range []struct {
		name string
		fill func() error
		drop func(context.Context) error
	}{
		{"collection", func() error { return c.store().loadOrders(ctx, count) }, c.service.orders.Drop},
		{"set", fill(func(i int) *commands.Mutation {
			return &commands.Mutation{Append: &commands.Append{Set: doomed, Stream: strconv.Itoa(i / eventsPerStream), Events: newEvents(1, data)}}
		}), client.NewSet[placed](c.client, doomed).Drop},
		{"queue", fill(func(int) *commands.Mutation { return enqueueOf(doomed, data) }), client.NewQueue[placed](c.client, doomed).Drop},
		{"database", func() error {
			return inParallel(ctx, count/10, batchSize, func(ctx context.Context, i int) error {
				partition := c.client.Database(doomed).Partition(strconv.Itoa(i))
				_, err := partition.Commit(ctx, "", client.NewCollection[int](partition, doomed).Put(doomed, i))
				return err
			})
		}, func(ctx context.Context) error { return c.client.DropDatabase(ctx, doomed) }},
	} {
		if err := step.fill(); err != nil {
			return err
		}
		if err := c.reportBeside(ctx, step.name, written, func() error { return cmp.Or(step.drop(ctx), c.awaitReclaiming(ctx)) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) awaitReclaiming(ctx context.Context) error {
	for {
		time.Sleep(250 * time.Millisecond)
		if left, err := c.metric(ctx, c.Nodes[0], "deletions_unreclaimed"); left == 0 || err != nil {
			return err
		}
	}
}
