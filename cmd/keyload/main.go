// Keyload runs a keyload node, and is the command line of a cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/commands"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnknown = 3
)

func main() {
	root := &cobra.Command{Use: "keyload", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(initCommand(), serveCommand(), versionCommand())
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd.Flags()) }
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "keyload:", err)
		if errors.Is(err, commands.UnknownWriteOutcome) {
			os.Exit(exitUnknown)
		}
		os.Exit(exitFailed)
	}
}

// untilSignal ends with the first SIGINT or SIGTERM. A second one ends the process.
func untilSignal(cmd *cobra.Command) context.Context {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
