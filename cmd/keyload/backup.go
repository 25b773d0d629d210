package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/backup"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

func backupCommand(target *remote.Target) *cobra.Command {
	return options.Noun("backup", "Create, verify and restore backups", createCommand(target), verifyCommand(), restoreCommand())
}

func createCommand(target *remote.Target) *cobra.Command {
	var (
		data        string
		skip        skipList
		yes, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "create FILE",
		Short: "Write one consistent cut of everything",
		Long: `Writes one consistent cut of the whole cluster, which goes on serving; - is standard output.
With --data it reads a stopped node's folder instead, which is the way back from a lost quorum.

A backup is not encrypted, and holds all data, protected fields too.`,
		Example: "  keyload backup create monday.backup\n  keyload backup create rescue.backup --data /var/lib/keyload",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if data == "" && len(skip) > 0 {
				return options.Usagef("--skip is for a stopped node's folder; add --data")
			}
			var folder server.FolderBackup
			info, err := backup.Create(args[0], yes, func(ctx context.Context, w io.Writer) (err error) {
				if data == "" {
					return backUpCluster(ctx, w, target)
				}
				folder, err = server.BackupFolder(w, data, skip...)
				return err
			})
			if err != nil {
				return err
			}
			if data != "" {
				terminal.Note("This is one node's view. It lacks any write that only other nodes received.")
				terminal.Note("It includes %d log entries that the node did not know to be committed; their callers may have had no reply.", folder.Unconfirmed)
			}
			if folder.Missing > 0 {
				terminal.Note("It lacks %d log entries that this node has lost to damage; prefer another node's folder, if one is left.", folder.Missing)
			}
			if args[0] == "-" {
				return nil
			}
			return describeBackup(info, asJSON)
		},
	}
	f := cmd.Flags()
	f.StringVar(&data, "data", "", "the `DIR` of a stopped node")
	f.Var(&skip, "skip", "with --data, leave out the command `ENTRY:COMMAND` that stopped the node")
	f.BoolVarP(&yes, "yes", "y", false, "replace an existing file without asking")
	f.BoolVar(&asJSON, "json", false, "describe the backup as JSON")
	f.AddFlagSet(target.Flags)
	return cmd
}

func backUpCluster(ctx context.Context, w io.Writer, target *remote.Target) error {
	cluster, err := target.Connect()
	if err != nil {
		return err
	}
	defer cluster.Close()
	return cluster.RunLong(ctx, func(ctx context.Context) error {
		_, err := cluster.Backup(ctx, w)
		return err
	})
}

func describeBackup(info server.BackupInfo, asJSON bool) error {
	if asJSON {
		return printJSON(info)
	}
	out := terminal.Guard(os.Stdout)
	_, err := fmt.Fprintf(out, "The backup is whole.\n  %-12s %s\n  %-12s %d\n  %-12s %d\n", "incarnation", info.Incarnation, "position", info.Position, "bytes", info.Bytes)
	for _, kind := range slices.Sorted(maps.Keys(info.Counts)) {
		fmt.Fprintf(out, "  %-12s %d\n", kind, info.Counts[kind])
	}
	return err
}

func verifyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "verify FILE",
		Short:   "Check every byte of a backup, and show what it holds",
		Example: "  keyload backup verify monday.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := terminal.Reading(cmd.Context(), "Verifying", args[0])
			if err != nil {
				return err
			}
			info, err := server.VerifyBackup(file)
			if file.Close(); err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			return describeBackup(info, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "describe the backup as JSON")
	return cmd
}

func restoreCommand() *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use:     "restore FILE --data DIR",
		Short:   "Make a new cluster's first node from a backup",
		Long:    "Fills an empty folder from a backup, whole or not at all. The folder starts as a paused cluster\nof one, with new secrets, and other nodes can join it.",
		Example: "  keyload backup restore monday.backup --data restored",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if data == "" {
				return options.Usagef("name an empty folder with --data")
			}
			file, err := terminal.Reading(terminal.UntilSignal(), "Restoring", args[0])
			if err != nil {
				return err
			}
			incarnation, err := server.Restore(file, data)
			if file.Close(); err != nil {
				return fmt.Errorf("nothing was restored: %w", err)
			}
			fmt.Printf(`Restored as incarnation %s. The new admin key is in %s.
  1. keyload serve --data %s
  2. Repeat the revocations and erasures that were made after the backup.
  3. keyload cluster resume
`, incarnation, filepath.Join(data, "secrets", secrets.AdminKeyFile), data)
			return nil
		},
	}
	cmd.Flags().StringVar(&data, "data", "", "the `DIR` to fill; it must be empty or absent")
	return cmd
}
