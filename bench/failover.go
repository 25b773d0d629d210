package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
)

func failoverCommand(s *settings) *cobra.Command {
	var kills uint
	cmd := s.alone("failover", "Time from kill -9 of the leader to the next acknowledged write", func(ctx context.Context, _ []string) error {
		return s.withCluster(ctx, "failover", nil, func(c *cluster) error {
			written, gaps := make(streamHeads, streamCount), make([]time.Duration, kills)
			for i := range gaps {
				var err error
				if gaps[i], err = failOver(ctx, c, writing(written, 1, c.store().append)); err != nil {
					return err
				}
			}
			if err := checkEvents(ctx, c.store(), written); err != nil {
				return err
			}
			return emit(struct {
				Kills  uint    `json:"kills"`
				Min    float64 `json:"min_ms"`
				Median float64 `json:"median_ms"`
				Max    float64 `json:"max_ms"`
			}{kills, millis(quantile(gaps, 0)), millis(quantile(gaps, 0.5)), millis(quantile(gaps, 1))})
		})
	})
	cmd.Flags().UintVar(&kills, "kills", 15, "how many leaders to kill")
	return cmd
}

// failOver writes for a while, kills the leader, times one more write and brings the node back.
func failOver(ctx context.Context, c *cluster, write operation) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	if _, err := drive(ctx, 1, c.duration, write); err != nil {
		return 0, err
	}
	leader, err := c.Leader(ctx)
	if err != nil {
		return 0, err
	}
	killed := time.Now()
	leader.Kill()
	if _, err := write(ctx, 0); err != nil {
		return 0, err
	}
	return time.Since(killed), c.Start(ctx)
}
