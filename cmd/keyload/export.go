package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
)

func exportCommand(target *remote.Target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write a partition's events to standard output",
		Long: `Writes the events that a partition retains when the export begins, as JSON Lines in commit order.
keyload import reads them. Documents, queues and groups are in a backup, not here.`,
		Example: "  keyload export --database shop > shop.jsonl",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cluster, err := target.Connect()
			if err != nil {
				return err
			}
			defer cluster.Close()
			tuning.Apply()
			var bar terminal.Bar
			if !terminal.Is(os.Stdout) {
				bar = terminal.Count("Exporting", terminal.Unknown, "events")
			}
			done, err := importer.Export(context.Background(), terminal.Guard(os.Stdout), requestsTo(cluster), func(events int) { bar.Set(int64(events)) })
			if bar.Close(); err != nil {
				return fmt.Errorf("the export is incomplete: %w", err)
			}
			terminal.Note("Exported %d events, through sequence %d.", done.Events, done.Head)
			if done.Purged {
				terminal.Note("Some earlier events had been purged, and are not among them.")
			} else if unread := done.Head - uint64(done.Events); unread > 0 {
				terminal.Note("Another %d are in sets or topics that this key may not read.", unread)
			}
			return nil
		},
	}
	cmd.Flags().AddFlagSet(target.Flags)
	return cmd
}
