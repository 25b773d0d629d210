package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
	"github.com/keyload/keyload/commands"
)

type importReport struct {
	Events     int `json:"events"`
	Added      int `json:"added"`
	Known      int `json:"known"`
	System     int `json:"system"`
	Deleted    int `json:"deleted,omitzero"`
	Encoded    int `json:"encoded,omitzero"`
	Resources  int `json:"resources,omitzero"`
	TitleLines int `json:"title_lines,omitzero"`
}

func importCommand(target *remote.Target) *cobra.Command {
	var (
		settings       importer.Options
		dryRun, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Load events from a file",
		Long: `Loads events from JSON Lines, a JSON array or CSV, gzipped or not; - is standard input.

Nothing is written until the whole file has passed its checks. Events keep their order and their
IDs. Running it again, after success or a failure, adds only what is missing.`,
		Example: `  keyload import events.jsonl.gz --database staging
  keyload import messages.jsonl --format message-db --dry-run
  keyload import log.csv --set cases --stream-column case --type-column activity --time-column at`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			settings.Format = cmp.Or(settings.Format, formatOf(args[0], settings.CSV))
			if err := settings.Check(); err != nil {
				return options.Usagef("%w", err)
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
			counts, err := send(cluster, plan)
			if err != nil {
				return err
			}
			report := importReport{plan.Events, counts.Added, counts.Known, plan.System, plan.Deleted, plan.Encoded, plan.Resources, plan.TitleLines}
			return report.print(dryRun, asJSON)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&settings.Format, "format", "", "the `NAME` of the records' shape: "+strings.Join(source.Formats(), ", ")+" (default keyload, or csv for *.csv and *.tsv)")
	f.StringVar(&settings.Set, "set", "", "put all streams in the set of this `NAME`")
	f.StringVar(&settings.Name, "name", "", "records without IDs are new, unless a file of this `NAME` had them")
	f.BoolVar(&settings.Merge, "merge", false, "records without IDs that are identical to imported ones are the same events")
	f.StringVar(&settings.Encoding, "encoding", "", "the `NAME` of the file's encoding, such as windows-1252, if it is not Unicode")
	f.StringVar(&settings.Backslashes, "backslashes", "", "Message DB: `doubled` if the dump was made with COPY, else plain")
	f.BoolVar(&dryRun, "dry-run", false, "only check the file; this needs no cluster")
	f.BoolVar(&asJSON, "json", false, "print the counts as JSON")
	addCSVFlags(f, &settings.CSV)
	f.AddFlagSet(target.Flags)
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(source.Formats(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func addCSVFlags(f *pflag.FlagSet, o *source.CSVOptions) {
	f.StringVar(&o.StreamColumn, "stream-column", "", "CSV: the `COLUMN` that names the stream (default stream)")
	f.StringVar(&o.TypeColumn, "type-column", "", "CSV: the `COLUMN` with the event's type (default type)")
	f.StringVar(&o.IDColumn, "id-column", "", "CSV: the `COLUMN` with the event's ID")
	f.StringVar(&o.TimeColumn, "time-column", "", "CSV: the `COLUMN` that says when the event occurred")
	f.StringVar(&o.KeyColumn, "key-column", "", "CSV: the `COLUMN` with the event's key")
	f.StringVar(&o.DataColumn, "data-column", "", "CSV: the `COLUMN` with the data as JSON; without it, the other columns are the data")
	f.StringVar(&o.HeadersColumn, "headers-column", "", "CSV: the `COLUMN` with the headers as JSON")
	f.StringSliceVar(&o.NumberColumns, "number-columns", nil, "CSV: the `COLUMNS` that hold numbers, with commas; any other is text")
	f.StringVar(&o.Topic, "topic", "", "CSV: put all rows in the topic of this `NAME`, instead of in streams")
	f.StringVar(&o.Type, "type", "", "CSV: give all rows the type of this `NAME`")
	f.StringVar(&o.TimeZone, "time-zone", "", "CSV: the `ZONE` of times that name none, such as UTC or Europe/Paris")
	f.StringVar(&o.DateOrder, "date-order", "", "CSV: the `ORDER` in 01/02/2024: dmy, mdy or ymd")
	f.StringVar(&o.Decimal, "decimal", "", "CSV: the decimal `MARK`: point or comma")
	f.StringVar(&o.Delimiter, "delimiter", "", "CSV: the `CHARACTER` between cells, if it is not a comma, semicolon, tab or bar")
	f.StringVar(&o.Order, "order", "", "CSV: the `ORDER` of the rows: oldest-first or newest-first")
}

// formatOf is the format of a file for which none is named.
func formatOf(name string, csv source.CSVOptions) string {
	if extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")); csv.Given() || extension == ".csv" || extension == ".tsv" {
		return source.CSV
	}
	return source.Keyload
}

func checkFile(name string, settings importer.Options) (*importer.Plan, error) {
	file, err := terminal.Reading(context.Background(), "Checking", name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return importer.Check(file, settings)
}

// requestsTo gives each request the user's timeout.
func requestsTo(cluster *remote.Cluster) importer.Cluster {
	return func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
		ctx, cancel := context.WithTimeout(ctx, cluster.Timeout)
		defer cancel()
		return cluster.Do(ctx, op, request)
	}
}

// send makes a dry run if there is no cluster.
func send(cluster *remote.Cluster, plan *importer.Plan) (counts importer.Counts, err error) {
	if cluster == nil {
		err = plan.DryRun(context.Background())
	} else {
		bar := terminal.Count("Importing", int64(plan.Events), "events")
		defer bar.Close()
		counts, err = plan.Send(terminal.UntilSignal(), requestsTo(cluster), func(t importer.Counts) { bar.Set(int64(t.Added + t.Known)) })
	}
	switch _, isRecordError := errors.AsType[*importer.RecordError](err); {
	case isRecordError && counts.Added == 0:
		err = fmt.Errorf("nothing was imported: %w", err)
	case err != nil:
		err = fmt.Errorf("the first %d of %d events are in, and running the import again adds the rest: %w", max(counts.Added+counts.Known, counts.Added), plan.Events, err)
	}
	return counts, err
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
	mention := func(count int, format string) {
		if count > 0 {
			text += fmt.Sprintf("; "+format, count)
		}
	}
	if r.Resources == importer.MaxResources {
		mention(r.Resources, "the file names at least %d sets and topics")
	} else if r.Resources > 1 {
		mention(r.Resources, "the file names %d sets and topics")
	}
	mention(r.Known, "%d were there already")
	mention(r.Encoded, "%d have data or metadata that is not JSON, which is kept as text or base64")
	mention(r.Deleted, "skipped %d events that the source has deleted")
	mention(r.System, "skipped %d system records")
	mention(r.TitleLines, "skipped %d lines above the header")
	_, err := fmt.Println(text + ".")
	return err
}
