package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/commands"
)

// A churn writes this many items, each in a command of its own, and leaves none of them behind.
type churn func(ctx context.Context, c *cluster, items int) error

func steadyCommand(s *settings) *cobra.Command {
	var items int
	cmd := s.alone("steady", "Measure the bytes that stay for each event purged and each job acknowledged", func(ctx context.Context, _ []string) error {
		if items < 1 {
			return errors.New("--items must be at least 1")
		}
		return errors.Join(s.residue(ctx, "publish-purge", items, publishAndPurge), s.residue(ctx, "enqueue-ack", items, enqueueAndAck))
	})
	cmd.Flags().IntVar(&items, "items", 1_000_000, "how many events, and how many jobs, to measure over")
	return cmd
}

// residue prints how the state grows in a steady churn, and how much of that is left once
// compacted. A first churn lets the free space reach its working size.
func (s *settings) residue(ctx context.Context, name string, items int, turn churn) error {
	return s.withCluster(ctx, name, nil, func(c *cluster) error {
		var sizes []float64
		for _, step := range []func() error{
			func() error { return errors.Join(turn(ctx, c, items), waitUntilStill(ctx, c)) },
			func() error { return errors.Join(turn(ctx, c, items), waitUntilStill(ctx, c)) },
			func() error { return send(ctx, c.client.Do, commands.OpCompactCluster, &commands.PlainRequest{}) },
		} {
			if err := step(); err != nil {
				return err
			}
			use, err := diskUseOf(c.leader)
			if err != nil {
				return err
			}
			sizes = append(sizes, use.state)
		}
		return emit(struct {
			Case      string  `json:"case"`
			Items     int     `json:"items"`
			Growth    float64 `json:"growth_bytes_per_item"`
			Compacted float64 `json:"compacted_bytes_per_item"`
		}{name, items, round((sizes[1] - sizes[0]) / float64(items)), round(sizes[2] / float64(2*items))})
	})
}

func publishAndPurge(ctx context.Context, c *cluster, items int) error {
	const round = 10 * batchSize
	d, topic := c.store().transport, &commands.Log{Topic: "news"}
	for left := items; left > 0; left -= round {
		err := inParallel(ctx, min(left, round), scaleCallers, func(ctx context.Context, _ int) error {
			return d.commit(ctx, publishOf(topic.Topic))
		})
		if err != nil {
			return err
		}
		page, err := call(ctx, d, commands.OpReadStream, &commands.ReadStreamRequest{Log: topic, Limit: 1})
		if err != nil {
			return err
		}
		if err := d.commit(ctx, &commands.Mutation{Purge: &commands.Purge{Log: topic, Through: page.Head.Revision}}); err != nil {
			return err
		}
	}
	return nil
}

func enqueueAndAck(ctx context.Context, c *cluster, items int) error {
	q := keyloadQueue{keyloadStore: c.store()}
	var handled atomic.Int64
	return consuming(ctx, q, func([]byte) { handled.Add(1) }, func(ctx context.Context) error {
		err := inParallel(ctx, items, scaleCallers, func(ctx context.Context, _ int) error { return q.enqueue(ctx, event{}) })
		if err != nil {
			return err
		}
		return finished(ctx, q, &handled, items)
	})
}
