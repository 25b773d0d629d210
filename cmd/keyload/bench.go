package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/bench"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
	"github.com/keyload/keyload/commands"
)

func benchCommand(target *remote.Target) *cobra.Command {
	var (
		load   bench.Load
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a cluster's write rate and latency",
		Long: `Sends commits as fast as the cluster takes them, which slows its other callers. It works in a new
database, bench-…, and deletes its data afterwards. Each commit's receipt stays for ever.`,
		Example: "  keyload bench\n  keyload bench --workload commit --callers 512 --duration 30s",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case load.Workload != bench.Append && load.Workload != bench.Commit:
				return options.Usagef("--workload must be append or commit")
			case load.Callers < 1 || load.Callers > 10_000 || load.Streams > 10_000_000 || load.Size < 8 || load.Size > commands.MaxPayloadBytes || load.Duration <= 0:
				return options.Usagef("give 1 to 10,000 callers, up to 10,000,000 streams, a size from 8 bytes to 1 MiB, and a duration above zero")
			case cmd.Flags().Changed("database"):
				return options.Usagef("a bench makes a database of its own; leave out --database")
			}
			cluster, err := target.Connect()
			if err != nil {
				return err
			}
			defer cluster.Close()
			tuning.Apply()
			load.Timeout = cluster.Timeout
			return runBench(cluster, bench.New(cluster.Client, load), asJSON)
		},
	}
	f := cmd.Flags()
	f.StringVar(&load.Workload, "workload", bench.Append, "append: one event a commit; commit: an event, a document and a job")
	f.IntVar(&load.Callers, "callers", 64, "how many callers send at once, each waiting for its reply")
	f.IntVar(&load.Streams, "streams", 10_000, "how many streams they share out")
	f.IntVar(&load.Size, "size", 256, "the `BYTES` of each payload")
	f.DurationVar(&load.Duration, "duration", 10*time.Second, "how long to send")
	f.BoolVar(&asJSON, "json", false, "print the result as JSON")
	f.AddFlagSet(target.Flags)
	return cmd
}

func runBench(cluster *remote.Cluster, b *bench.Bench, asJSON bool) error {
	spinner := terminal.Spinner("Loading " + b.Database())
	result, err := b.Run(terminal.UntilSignal().Done())
	if spinner.Close(); err == nil && asJSON {
		err = printJSON(result)
	} else if err == nil {
		fmt.Printf("%s, %d callers: %.0f commits a second; latency %.2f ms at the median, %.2f ms at the 99th percentile\n",
			result.Workload, result.Callers, result.PerSecond, result.P50, result.P99)
	}
	if b.Commits() == 0 {
		return err
	}
	defer terminal.Spinner("Cleaning up").Close()
	if failed := cluster.RunLong(context.Background(), b.Clean); failed != nil {
		err = errors.Join(err, fmt.Errorf("data is left in the database %s: %w", b.Database(), failed))
	}
	return err
}
