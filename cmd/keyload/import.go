package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
	"github.com/keyload/keyload/commands"
)

type importReport struct {
	Events int `json:"events"`
	Added  int `json:"added"`
	Known  int `json:"known"`
	System int `json:"system"`
}

func importCommand(target *remote.Target) *cobra.Command {
	var (
		settings       importer.Options
		dryRun, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Load events from a file",
		Long: `Loads events from JSON Lines or a JSON array, gzipped or not; - is standard input.

Nothing is written until the whole file has passed its checks. Events keep their order and their
IDs. Running it again, after success or a failure, adds only what is missing.`,
		Example: `  keyload import events.jsonl.gz --database staging
  keyload import messages.jsonl --format message-db --dry-run`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if !slices.Contains(importer.Formats(), settings.Format) {
				return options.Usagef("--format must be one of: %s", strings.Join(importer.Formats(), ", "))
			}
			tuning.Apply()
			var cluster *remote.Cluster
			if !dryRun {
				if cluster, err = target.Connect(); err != nil {
					return err
				}
				defer cluster.Close()
			}
			plan, err := checkFile(args[0], settings)
			if err != nil {
				return fmt.Errorf("nothing was imported: %w", err)
			}
			defer plan.Close()
			report := importReport{Events: plan.Events, System: plan.System}
			if !dryRun {
				if report.Added, report.Known, err = send(cluster, plan); err != nil {
					return err
				}
			}
			return report.print(dryRun, asJSON)
		},
	}
	f := cmd.Flags()
	f.StringVar(&settings.Format, "format", importer.DefaultFormat, "the `NAME` of the records' shape: "+strings.Join(importer.Formats(), ", "))
	f.StringVar(&settings.Set, "set", "", "put all streams in the set of this `NAME`")
	f.BoolVar(&dryRun, "dry-run", false, "only check the file; this needs no cluster")
	f.BoolVar(&asJSON, "json", false, "print the counts as JSON")
	f.AddFlagSet(target.Flags)
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(importer.Formats(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func checkFile(name string, settings importer.Options) (*importer.Plan, error) {
	file, err := terminal.Reading(context.Background(), "Checking", name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return importer.Check(file, settings)
}

func send(cluster *remote.Cluster, plan *importer.Plan) (added, known int, err error) {
	bar := terminal.Count("Importing", int64(plan.Events), "events")
	defer bar.Close()
	counts, err := plan.Send(terminal.UntilSignal(), func(ctx context.Context, request *commands.CommitRequest) (*commands.Receipt, error) {
		return remote.Call(ctx, cluster, commands.OpCommit, request)
	}, func(t importer.Counts) { bar.Set(int64(t.Added + t.Known)) })
	if err != nil {
		err = fmt.Errorf("the first %d of %d events are in, and running the import again adds the rest: %w", counts.Added+counts.Known, plan.Events, err)
	}
	return counts.Added, counts.Known, err
}

func (r importReport) print(dryRun, asJSON bool) error {
	if asJSON {
		return printJSON(r)
	}
	text := fmt.Sprintf("Added %d of %d events", r.Added, r.Events)
	if dryRun {
		text = fmt.Sprintf("Checked %d events, and imported nothing", r.Events)
	}
	if r.Events == 0 {
		text = "The file holds no events"
	}
	if r.Known > 0 {
		text += fmt.Sprintf("; %d were there already", r.Known)
	}
	if r.System > 0 {
		text += fmt.Sprintf("; skipped %d system records", r.System)
	}
	_, err := fmt.Println(text + ".")
	return err
}
