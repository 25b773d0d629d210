package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/cmd/keyload/internal/backup"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
)

// archiveFlags are those that a backup's file has no use for.
type archiveFlags struct {
	set         *pflag.FlagSet
	identities  []string
	incarnation string
}

func (a *archiveFlags) declare() *pflag.FlagSet {
	a.set = pflag.NewFlagSet("archive", pflag.ContinueOnError)
	a.set.StringArrayVar(&a.identities, "identity", nil, "a `FILE` with the age identity of an encrypted archive")
	a.set.StringVar(&a.incarnation, "incarnation", "", "which `NAME` of those that backup list shows")
	return a.set
}

// meant reports whether an argument names an archive, and refuses the flags if it does not.
func (a *archiveFlags) meant(name string) (isArchive bool, err error) {
	if archive.IsLocation(name) {
		return true, nil
	}
	a.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = options.Usagef("--%s is for an archive, and %s is neither a folder nor a URL", flag.Name, name)
		}
	})
	return false, err
}

func listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list URL",
		Short:   "Show the positions and times that an archive can restore",
		Example: "  keyload backup list s3://backups/prod\n  keyload backup list /mnt/archive",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			var listing archive.Listing
			err := backup.Read(args[0], nil, func(ctx context.Context, reader *archive.Reader) (err error) {
				listing, err = reader.List(ctx)
				return err
			})
			if err != nil {
				return err
			}
			var damage []string
			for _, incarnation := range listing.Incarnations {
				damage = append(damage, incarnation.Damage...)
			}
			if asJSON {
				return cmp.Or(printJSON(listing), backup.Damaged(damage))
			}
			return cmp.Or(backup.PrintListing(listing), backup.Damaged(damage))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func verifyArchive(url string, flags archiveFlags, asJSON bool) error {
	var found struct {
		Incarnations []archive.Verification `json:"incarnations"`
	}
	err := backup.Read(url, flags.identities, func(ctx context.Context, reader *archive.Reader) (err error) {
		found.Incarnations, err = reader.Verify(ctx, flags.incarnation)
		return err
	})
	if err != nil {
		return err
	}
	var damage []string
	for _, v := range found.Incarnations {
		if damage = append(damage, v.Damage...); !asJSON {
			backup.PrintVerification(terminal.Guard(os.Stdout), v)
		}
	}
	if asJSON {
		err = printJSON(found)
	}
	return cmp.Or(err, backup.Damaged(damage))
}
