package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// A result is how one system did at one workload.
type result struct {
	Workload string `json:"workload"`
	Callers  int    `json:"callers"`
	System   string `json:"system"`
	speed
}

type comparison struct {
	*settings
	workloads, systems []string
	callers            []int
	runs               int
	quick, json        bool
	chart              string
}

func compareCommand(s *settings) *cobra.Command {
	c := comparison{settings: s}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Run keyload, NATS JetStream, PostgreSQL and etcd in turn on the same work",
		Example: `  go run . --quick
  go run . --workloads append,commit --systems keyload,nats --callers 64
  go run . --runs 3 --json > results.jsonl
  go run . --chart results.svg < results.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.chart != "" {
				return chartFile(c.chart, cmd.InOrStdin())
			}
			return c.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&c.workloads, "workloads", nil, "which workloads to run (default all)")
	flags.StringSliceVar(&c.systems, "systems", nil, "which systems to run (default all)")
	flags.IntSliceVar(&c.callers, "callers", nil, "how many callers, where a workload leaves that open")
	flags.IntVar(&c.runs, "runs", 1, "report the median of this many runs, with the systems taking turns")
	flags.BoolVar(&c.quick, "quick", false, "measure for less time, and read from half as many events")
	flags.BoolVar(&c.json, "json", false, "print a line of JSON for each result")
	flags.StringVar(&c.chart, "chart", "", "measure nothing, and draw the JSON lines on standard input into this SVG file")
	return cmd
}

func (c comparison) run(ctx context.Context) error {
	chosen, workloadErr := pick(workloads, func(w workload) string { return w.name }, c.workloads)
	chosenSystems, systemErr := pick(systems, func(s system) string { return s.name }, c.systems)
	if err := errors.Join(workloadErr, systemErr); err != nil {
		return err
	}
	if c.runs < 1 || slices.ContainsFunc(c.callers, func(n int) bool { return n < 1 || n > streamCount }) {
		return fmt.Errorf("--runs must be at least 1, and --callers from 1 to %d", streamCount)
	}
	if c.quick {
		c.duration = cmp.Or(c.duration, 1500*time.Millisecond)
	}
	c.duration = cmp.Or(c.duration, 8*time.Second)
	return c.withScratch(ctx, chosenSystems[0].name == keyloadName, func() error {
		var failed failures
		if !c.json {
			printTableHead(os.Stdout)
		}
		for _, w := range chosen {
			if len(c.callers) > 0 && !w.fixed {
				w.callers = c.callers
			}
			for _, callers := range w.callers {
				failed.note(c.print(c.compare(ctx, w, callers, chosenSystems, &failed)))
			}
		}
		return cmp.Or(ctx.Err(), failed.err())
	})
}

// compare runs one workload on each system in turn, as often as asked. A system that fails in any run
// has no result.
func (c comparison) compare(ctx context.Context, w workload, callers int, systems []system, failed *failures) (results []result) {
	speeds := map[string][]speed{}
	for range c.runs {
		for _, s := range systems {
			if slices.Contains(w.lacking, s.name) || ctx.Err() != nil {
				continue
			}
			measured, err := c.runOnce(ctx, w, callers, s)
			if failed.note(err); err == nil {
				speeds[s.name] = append(speeds[s.name], measured)
			}
		}
	}
	for _, s := range systems {
		if len(speeds[s.name]) == c.runs {
			results = append(results, result{w.name, callers, s.name, median(speeds[s.name])})
		}
	}
	return results
}

func (c comparison) runOnce(ctx context.Context, w workload, callers int, s system) (measured speed, err error) {
	err = c.try(fmt.Sprintf("%s-%d-%s", w.name, callers, s.name), func(t *trial) error {
		t.workload, t.callers, t.storedStreams = w.name, callers, streamCount
		if c.quick {
			t.storedStreams /= 2
		}
		if s.tool != nil {
			var err error
			if t.peerBinary, err = s.tool(); err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeout(ctx, c.timeout())
		defer cancel()
		store, err := s.start(ctx, t)
		if err == nil {
			measured, err = w.run(ctx, t, store)
		}
		return err
	})
	return measured, err
}

func median(speeds []speed) speed {
	var rates, p50s, p99s []float64
	for _, s := range speeds {
		rates, p50s, p99s = append(rates, s.OpsPerS), append(p50s, s.P50), append(p99s, s.P99)
	}
	return speed{quantile(rates, 0.5), quantile(p50s, 0.5), quantile(p99s, 0.5)}
}

func (c comparison) print(results []result) error {
	if !c.json {
		printTableRows(os.Stdout, results)
		return nil
	}
	for _, r := range results {
		if err := emit(r); err != nil {
			return err
		}
	}
	return nil
}
