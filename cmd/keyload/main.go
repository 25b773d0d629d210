// Keyload runs a keyload node, and is the command line of a cluster.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/verbs"
	"github.com/keyload/keyload/commands"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnknown = 3
)

func main() {
	root, parsed := rootCommand(), false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		parsed = true
		return options.Complete(cmd.Flags())
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	terminal.Note("keyload: %s", wording(err))
	if _, isUsage := errors.AsType[options.UsageError](err); isUsage || !parsed {
		if cmd.HasSubCommands() {
			terminal.Note("See: %s --help", cmd.CommandPath())
		} else {
			terminal.Note("Usage: %s\nSee: %s --help", cmd.UseLine(), cmd.CommandPath())
		}
		os.Exit(exitUsage)
	}
	if errors.Is(err, commands.Unauthenticated) {
		terminal.Note("This command takes its key from --key-file, KEYLOAD_KEY or a context, and the certificates to trust from --ca.")
	}
	// gRPC reports this only as text.
	if strings.Contains(err.Error(), "looked like an HTTP/1.1 header") {
		terminal.Note("That address speaks HTTP. This command needs the gRPC port, by default 7400.")
	}
	if errors.Is(err, commands.UnknownWriteOutcome) {
		os.Exit(exitUnknown)
	}
	os.Exit(exitFailed)
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use: "keyload",
		Long: `keyload is a database for event-driven services. One commit changes a document, appends events
and enqueues a job. It survives the loss of a node, and a retry does nothing twice.`,
		Example:       "  keyload demo\n  keyload serve\n  keyload documents put orders order-1 '{\"status\": \"placed\"}'",
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	target := remote.NewTarget()
	group := func(title string, members ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range members {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Run nodes:", demoCommand(), serveCommand(), devCommand(), initCommand(), healthcheckCommand())
	group("Use a cluster:", verbs.Commands(target)...)
	group("Move data:", importCommand(target), exportCommand(target), backupCommand(target), outboxCommand(target))
	root.AddCommand(mcpCommand(target), contextCommand(target), benchCommand(target), versionCommand())
	options.AllowBeforeVerb(root, "json", "yes", "plaintext")
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 100 "))
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if err.Error() == "unknown flag: --key" {
			return errors.New("other users can see a process's arguments, so there is no --key; use --key-file, KEYLOAD_KEY or a context")
		}
		return err
	})
	return root
}

// wording drops the Go error with which the client ends a problem when it gives up.
func wording(err error) string {
	text := err.Error()
	for _, noise := range []string{": context deadline exceeded", ": context canceled"} {
		text = strings.Replace(text, noise, "", 1)
	}
	return text
}

func printJSON[T any](value T) error {
	encoded, err := json.Marshal(value, json.Deterministic(true))
	if err == nil {
		_, err = fmt.Fprintf(terminal.Guard(os.Stdout), "%s\n", encoded)
	}
	return err
}
