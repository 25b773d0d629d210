package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/jepsen/mutation"
)

// leastMutants run however small the budget is.
const leastMutants = 10

func mutantsCommand() *cobra.Command {
	var pairing, verbose bool
	var budget time.Duration
	var since string
	cmd := &cobra.Command{
		Use:   "mutants [NAME...]",
		Short: "Break each invariant with its patch, and check that its test notices",
	}
	cmd.Flags().BoolVar(&pairing, "pairing", false, "only check that comments and patches match, and that the patches apply")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show what each test printed as it failed")
	cmd.Flags().DurationVar(&budget, "budget", 0, "take mutants in random order, and after the first ten start none after this long")
	cmd.Flags().StringVar(&since, "since", "", "start with the mutants of files changed since this git `revision`")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		root, err := testbinary.ModuleRoot()
		if err != nil {
			return err
		}
		mutants, unpaired := mutation.Pair(root, names...)
		if pairing {
			fmt.Fprintf(cmd.OutOrStdout(), "%d mutants are paired and apply\n", len(mutants))
			return unpaired
		}
		if budget > 0 { // So that runs which are cut short cover all mutants between them.
			rand.Shuffle(len(mutants), func(i, j int) { mutants[i], mutants[j] = mutants[j], mutants[i] })
		}
		if since != "" {
			if mutants, err = mutation.ChangedFirst(cmd.Context(), root, since, mutants); err != nil {
				return err
			}
		}
		return errors.Join(unpaired, prove(cmd.Context(), cmd.OutOrStdout(), root, mutants, budget, verbose))
	}
	return cmd
}

func prove(ctx context.Context, out io.Writer, root string, mutants []mutation.Mutant, budget time.Duration, verbose bool) error {
	binaries, err := os.MkdirTemp("", "keyload-baselines-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binaries)
	prover := mutation.Prover{Root: root, Binaries: binaries}
	start := time.Now()
	var caught int
	var failed []string
	for _, m := range mutants {
		if budget > 0 && time.Since(start) > budget && caught+len(failed) >= leastMutants {
			break
		}
		catch, err := prover.Prove(ctx, m)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			failed = append(failed, m.Name)
			fmt.Fprintf(out, "FAIL    %s: %v\n", m.Name, err)
		default:
			caught++
			fmt.Fprintf(out, "caught  %-44s %s %s\n", m.Name, m.Package, strings.Join(catch.Tests, ", "))
			if verbose {
				fmt.Fprint(out, catch.Output)
			}
		}
	}
	fmt.Fprintf(out, "%d mutants: %d caught, %d failed, %d skipped for lack of time, in %s\n",
		len(mutants), caught, len(failed), len(mutants)-caught-len(failed), time.Since(start).Round(time.Second))
	if len(failed) > 0 {
		return fmt.Errorf("not proved: %s", strings.Join(failed, " "))
	}
	return nil
}
