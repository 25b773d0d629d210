package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/backup"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/server"
)

func backupCommand(target *remote.Target) *cobra.Command {
	return options.Noun("backup", "Create, verify and restore backups and archives", createCommand(target), listCommand(), verifyCommand(), restoreCommand())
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
	var archive archiveFlags
	cmd := &cobra.Command{
		Use:     "verify FILE|URL",
		Short:   "Check every byte of a backup or an archive",
		Long:    "Checks every byte of a backup, and shows what it holds. An archive is replayed in TMPDIR, and the\nstates that its entries lead to are compared with its bases.",
		Example: "  keyload backup verify monday.backup\n  keyload backup verify s3://backups/prod",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if isArchive, err := archive.meant(args[0]); err != nil {
				return err
			} else if isArchive {
				return verifyArchive(args[0], archive, asJSON)
			}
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
	cmd.Flags().AddFlagSet(archive.declare())
	return cmd
}
