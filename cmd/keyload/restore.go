package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/cmd/keyload/internal/backup"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

// restoration is what `backup restore` is asked for.
type restoration struct {
	data       string
	asJSON     bool
	archive    archiveFlags
	target     archive.Target
	atTime     string
	atPosition uint64
}

func restoreCommand() *cobra.Command {
	var r restoration
	cmd := &cobra.Command{
		Use:   "restore FILE|URL --data DIR",
		Short: "Make a new cluster's first node from a backup or an archive",
		Long: `Fills an empty folder, whole or not at all. The folder starts as a paused cluster of one, with new
secrets, and other nodes can join it.

From an archive it restores the latest point, or an earlier one. It then repeats the later erasures,
revocations and removals of grants, for which it replays the rest of the archive beside the folder's state.`,
		Example: `  keyload backup restore monday.backup --data restored
  keyload backup restore s3://backups/prod --data restored
  keyload backup restore /mnt/archive --time 2027-01-04T09:30:00Z --data restored`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if r.data == "" {
				return options.Usagef("name an empty folder with --data")
			}
			if isArchive, err := r.archive.meant(args[0]); err != nil {
				return err
			} else if !isArchive {
				return r.fromFile(args[0])
			}
			if err := r.readTarget(cmd.Flags()); err != nil {
				return err
			}
			return r.fromArchive(args[0])
		},
	}
	f := r.archive.declare()
	f.StringVar(&r.atTime, "time", "", "restore all that was committed until this `TIME`, such as 2027-01-04T09:30:00Z")
	f.Uint64Var(&r.atPosition, "position", 0, "restore the state right after the command at position `N`")
	f.BoolVar(&r.target.Exact, "exact", false, "repeat no later erasure, revocation or removal of a grant")
	f.BoolVar(&r.target.Salvage, "salvage", false, "from a damaged archive, take the latest state that can be reached")
	cmd.Flags().StringVar(&r.data, "data", "", "the `DIR` to fill; it must be empty or absent")
	cmd.Flags().BoolVar(&r.asJSON, "json", false, "describe what was restored as JSON")
	cmd.Flags().AddFlagSet(f)
	return cmd
}

func (r *restoration) readTarget(f *pflag.FlagSet) (err error) {
	r.target.Incarnation = r.archive.incarnation
	switch {
	case f.Changed("position") && r.atTime != "":
		return options.Usagef("give --time or --position, not both")
	case f.Changed("position"):
		r.target.Position = &r.atPosition
	case r.atTime != "":
		if r.target.Time, err = time.Parse(time.RFC3339, r.atTime); err != nil || r.target.Time.IsZero() {
			return options.Usagef("--time takes a date and a time with its zone, such as 2027-01-04T09:30:00Z or 2027-01-04T10:30:00+01:00")
		}
	}
	return nil
}

// outcome is the JSON of a restore.
type outcome struct {
	Incarnation  string `json:"incarnation"`
	AdminKeyFile string `json:"admin_key_file"`
	*archive.Restored
}

func (r *restoration) fromFile(name string) error {
	file, err := terminal.Reading(terminal.UntilSignal(), "Restoring", name)
	if err != nil {
		return err
	}
	incarnation, err := server.Restore(file, r.data)
	if file.Close(); err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	return r.conclude(outcome{Incarnation: incarnation}, "Repeat the revocations and erasures that were made after the backup.")
}

func (r *restoration) fromArchive(url string) error {
	done := outcome{Restored: new(archive.Restored)}
	err := backup.Read(url, r.archive.identities, func(ctx context.Context, reader *archive.Reader) (err error) {
		done.Incarnation, *done.Restored, err = server.RestoreArchive(ctx, reader, r.target, r.data)
		return err
	})
	if err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	for _, warning := range done.Warnings {
		terminal.Note("Warning: %s.", warning)
	}
	if !r.asJSON {
		backup.PrintRestored(terminal.Guard(os.Stdout), *done.Restored)
	}
	if r.target.Exact {
		return r.conclude(done, "Repeat the revocations and erasures that were made after this point.")
	}
	return r.conclude(done, "Look at the data, and give your services the new ca.pem.")
}

func (r *restoration) conclude(done outcome, beforeResuming string) error {
	if done.AdminKeyFile = filepath.Join(r.data, "secrets", secrets.AdminKeyFile); r.asJSON {
		return printJSON(done)
	}
	fmt.Printf(`Restored as incarnation %s. The new admin key is in %s.
  1. keyload serve --data %s
  2. %s
  3. keyload cluster resume
`, done.Incarnation, done.AdminKeyFile, r.data, beforeResuming)
	return nil
}
