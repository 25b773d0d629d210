package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

func archiveCommand(s *settings) *cobra.Command {
	var url string
	var rounds, events, perCommit int
	cmd := s.alone("archive [write] [failover] [restore]", "Measure what the archive costs the write rate, its lag in a failover, and how fast it restores", func(ctx context.Context, args []string) error {
		cases, err := pick([]string{"write", "failover", "restore"}, func(name string) string { return name }, args)
		if err != nil || rounds < 1 || perCommit < 1 || events < 2*perCommit {
			return cmp.Or(err, errors.New("--rounds and --per-commit must be at least 1, and --events enough for two commits"))
		}
		url = cmp.Or(url, filepath.Join(s.root, "archive"))
		if slices.Contains(cases, "write") {
			err = s.archiveCost(ctx, url, rounds)
		}
		if err == nil && slices.Contains(cases, "failover") {
			err = s.withCluster(ctx, "failover", nil, func(c *cluster) error { return c.archiveFailover(ctx, url, rounds) })
		}
		if err == nil && slices.Contains(cases, "restore") {
			err = s.withCluster(ctx, "restore", nil, func(c *cluster) error { return c.archiveRestore(ctx, url, events, perCommit) })
		}
		return err
	})
	cmd.Flags().StringVar(&url, "url", "", "the archive, which is left as it is written (default a folder beside the nodes)")
	cmd.Flags().IntVar(&rounds, "rounds", 5, "how many clusters to measure with an archive and without, and how many leaders to kill")
	cmd.Flags().IntVar(&events, "events", 10_000_000, "how many events to restore, half of them from log entries")
	cmd.Flags().IntVar(&perCommit, "per-commit", 1, "how many of those go into one commit")
	return cmd
}

// archiveCost alternates the two sides.
func (s *settings) archiveCost(ctx context.Context, url string, rounds int) error {
	var rates [2][]float64
	var lag time.Duration
	for turn := range 2 * rounds {
		side := (turn + turn/2) % 2
		err := s.withCluster(ctx, "write", nil, func(c *cluster) error {
			if err := c.restartWith(ctx, [][]string{nil, {"--archive", url}}[side]...); err != nil {
				return err
			}
			_, stop := inBackground(ctx, func(ctx context.Context) error {
				for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
					status, _ := client.Call(ctx, c.client, commands.OpGetClusterStatus, &commands.PlainRequest{})
					lag = max(lag, status.GetArchive().GetLag().AsDuration())
				}
				return nil
			})
			defer stop()
			writes, err := drive(ctx, scaleCallers, s.duration, writing(make(streamHeads, streamCount), scaleCallers, c.store().append))
			rates[side] = append(rates[side], writes.rate())
			return err
		})
		if err != nil {
			return err
		}
	}
	median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
	return emit(struct {
		Case    string    `json:"case"`
		Without []float64 `json:"writes_per_s_without"`
		With    []float64 `json:"writes_per_s_with"`
		Cost    float64   `json:"median_cost_percent"`
		Lag     float64   `json:"longest_lag_ms"`
	}{"write", rates[0], rates[1], round(100 * (1 - median(rates[1])/median(rates[0]))), millis(lag)})
}

// archiveFailover bounds the lag from above: from the first of some commits, through the leader's death, until all are archived.
func (c *cluster) archiveFailover(ctx context.Context, url string, kills int) error {
	write, lags := writing(make(streamHeads, streamCount), 1, c.store().append), make([]float64, kills)
	for i := range lags {
		if err := c.restartWith(ctx, "--archive", url); err != nil {
			return err
		}
		leader, err := c.Leader(ctx)
		if err != nil {
			return err
		}
		began := time.Now()
		if _, err := drive(ctx, 1, time.Duration(i+1)*500*time.Millisecond/time.Duration(kills), write); err != nil {
			return err
		}
		leader.Kill()
		if _, err := write(ctx, 0); err != nil {
			return err
		} else if _, err := c.awaitArchive(ctx); err != nil {
			return err
		}
		lags[i] = millis(time.Since(began))
	}
	return emit(struct {
		Case string    `json:"case"`
		Lags []float64 `json:"lag_ms"`
	}{"failover", lags})
}

// restartWith gives every node further flags, and waits until any archive has caught up.
func (c *cluster) restartWith(ctx context.Context, flags ...string) error {
	if err := c.Stop(ctx); err != nil {
		return err
	}
	for _, n := range c.Nodes {
		n.Use(c.binary, flags...)
	}
	if err := c.Start(ctx); err != nil {
		return err
	}
	_, err := c.awaitArchive(ctx)
	return err
}

func (c *cluster) awaitArchive(ctx context.Context) (*commands.ClusterStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*c.timeout())
	defer cancel()
	for ; ; time.Sleep(50 * time.Millisecond) {
		status, err := client.Call(ctx, c.client, commands.OpGetClusterStatus, &commands.PlainRequest{})
		if a := status.GetArchive(); err != nil || a == nil || a.Position != nil && *a.Position == status.Cut.Position {
			return status, err
		}
	}
}

// archiveRestore turns the archive on halfway, so that its one base has half of the events.
func (c *cluster) archiveRestore(ctx context.Context, url string, events, perCommit int) error {
	written, half := make(streamHeads, streamCount), int64(events/2/perCommit)
	writeHalf := func() error {
		var begun atomic.Int64
		_, err := drive(ctx, max(scaleCallers/perCommit, 4), forever, func(ctx context.Context, caller int) (int, error) {
			if begun.Add(1) > half {
				return 0, errFinished
			}
			mutations := make([]*commands.Mutation, perCommit)
			for i := range mutations {
				mutations[i] = appendOf(written.next(caller, max(scaleCallers/perCommit, 4)))
			}
			return perCommit, c.store().transport.commit(ctx, mutations...)
		})
		return err
	}
	if err := writeHalf(); err != nil {
		return err
	} else if err := c.restartWith(ctx, "--archive", url); err != nil {
		return err
	} else if err := writeHalf(); err != nil {
		return err
	}
	status, err := c.awaitArchive(ctx)
	if err = cmp.Or(err, c.Stop(ctx)); err != nil {
		return err
	}
	var described, trace bytes.Buffer
	cmd := c.cli(ctx, "backup", "restore", url, "--incarnation", status.Cut.Incarnation, "--data", filepath.Join(c.dir, "restored"), "--json")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "GODEBUG=gctrace=1"), &described, &trace
	task := adminTask{Case: "restore", Events: 2 * int(half) * perCommit}
	if err := task.time(cmd.Run); err != nil {
		return fmt.Errorf("restore: %w: %s", err, trace.Bytes()[max(trace.Len()-600, 0):])
	}
	var restored struct{ Position uint64 }
	if err := json.Unmarshal(described.Bytes(), &restored); err != nil || restored.Position != status.Cut.Position {
		return fmt.Errorf("the cluster was at position %d, and the restore says %s", status.Cut.Position, &described)
	}
	task.Heap = tracedHeap(trace.Bytes())
	return emit(task)
}
