package main

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/jepsen/nemesis"
	"github.com/keyload/keyload/jepsen/workload"
)

const defaultRate = 100

func allWorkloads() []string { return slices.Sorted(maps.Keys(workload.All)) }

func runCommand() *cobra.Command {
	var t trial
	var keep bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run workloads on three real nodes under faults, and check every promise",
		Args:  cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.DurationVar(&t.duration, "duration", 30*time.Second, "how long to go on starting faults")
	flags.Uint64Var(&t.seed, "seed", 0, "fixes the order of the faults (default: random)")
	flags.StringSliceVar(&t.faults, "faults", nemesis.Names(), `the faults to mix, or "" for none`)
	flags.StringSliceVar(&t.workloads, "workloads", allWorkloads(), "the workloads to run together")
	flags.Float64Var(&t.rate, "rate", defaultRate, "steps a second over all callers, at most; a step is a few calls")
	flags.BoolVar(&t.disaster, "disaster", false, "archive to a store that fails in turns, destroy all disks at the end, and check the restores")
	flags.DurationVar(&t.maxLag, "max-lag", 2*time.Second, "with --disaster, the longest that a commit may take to be archived while all is healthy")
	flags.StringVar(&t.dir, "out", "", "the `folder` in which to make this run's own (default: the temporary folder)")
	flags.BoolVar(&keep, "keep", false, "keep the nodes' logs and data, as a run with an anomaly does")
	flags.StringVar(&t.binary, "binary", "", `a keyload built with "-tags faults" (default: built from this checkout)`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !flags.Changed("seed") {
			t.seed = rand.Uint64N(1_000_000)
		}
		if err := t.prepare(); err != nil {
			return err
		}
		if err := t.run(cmd.Context()); err != nil {
			return fmt.Errorf("%w (files are in %s)", err, t.dir)
		}
		anomalies := t.history.Anomalies()
		for _, a := range anomalies {
			fmt.Fprintf(cmd.OutOrStdout(), "anomaly in %s at %s: %s\n", a.Source, a.At.Round(time.Millisecond), a.Text)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "report: %s\n%s\n", filepath.Join(t.dir, "report.html"), t.summary())
		if len(anomalies) > 0 {
			cmd.SilenceErrors = true // The summary is the last line.
			return errors.New("anomaly")
		}
		if keep {
			return nil
		}
		return os.RemoveAll(filepath.Join(t.dir, "cluster"))
	}
	return cmd
}

// prepare checks the flags, and makes the binary and the folder.
func (t *trial) prepare() (err error) {
	if err := errors.Join(known("fault", t.faults, nemesis.Names()), known("workload", t.workloads, allWorkloads())); err != nil {
		return err
	}
	if t.workloads = slices.Compact(slices.Sorted(slices.Values(t.workloads))); len(t.workloads) == 0 || t.rate <= 0 || t.duration <= 0 {
		return errors.New("name at least one workload, and a rate and a duration above zero")
	}
	if t.binary == "" {
		if t.binary, err = testbinary.Build("faults"); err != nil {
			return err
		}
	}
	if t.dir != "" {
		if err := os.MkdirAll(t.dir, 0o700); err != nil {
			return err
		}
	}
	t.dir, err = os.MkdirTemp(t.dir, fmt.Sprintf("keyload-jepsen-%d-", t.seed))
	return err
}

func known(kind string, names, all []string) error {
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("no %s is named %q here; choose from %s", kind, name, strings.Join(all, ", "))
		}
	}
	return nil
}
