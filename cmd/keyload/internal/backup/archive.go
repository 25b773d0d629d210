package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/cmd/keyload/internal/display"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
)

// Read has work read an archive, and shows its progress. A signal ends it.
func Read(url string, identityFiles []string, work func(context.Context, *archive.Reader) error) error {
	reader, err := archive.Open(url, identityFiles...)
	if err != nil {
		return err
	}
	defer reader.Close()
	tuning.Apply()
	var bar terminal.Bar
	var shownStage string
	var shownTotal int64
	defer func() { bar.Close() }()
	reader.Progress = func(stage string, done, total int64) {
		if stage != shownStage || total != shownTotal {
			bar.Close()
			bar, shownStage, shownTotal = terminal.Bytes(stage, total), stage, total
		}
		bar.Set(done)
	}
	return work(terminal.UntilSignal(), reader)
}

// moment can be given to --time as it is.
func moment(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// PrintListing prints a row for each range, and one for each gap.
func PrintListing(listing archive.Listing) error {
	var rows [][]string
	row := func(name, state string, from, to archive.Point, more ...string) {
		rows = append(rows, append([]string{name, state, fmt.Sprint(from.Position), fmt.Sprint(to.Position), moment(from.Time), moment(to.Time)}, more...))
	}
	for _, incarnation := range listing.Incarnations {
		for i, r := range incarnation.Ranges {
			if i > 0 {
				row(incarnation.Name, "gap", incarnation.Ranges[i-1].To, r.From, "", "", "")
			}
			state := "restorable"
			if r.Encrypted {
				state = "encrypted"
			}
			row(incarnation.Name, state, r.From, r.To, fmt.Sprint(r.Bases), fmt.Sprint(r.Bytes), incarnation.Parent)
		}
		if len(incarnation.Ranges) == 0 {
			terminal.Note("Incarnation %s has no whole base, so nothing can be restored from it.", incarnation.Name)
		}
	}
	return display.New(false).Table([]string{"incarnation", "state", "from", "to", "from_time", "to_time", "bases", "bytes", "parent"}, rows)
}

// PrintVerification says what one replay has found, other than damage.
func PrintVerification(w io.Writer, v archive.Verification) {
	verdict := "is whole"
	if len(v.Damage) > 0 {
		verdict = "is damaged"
	} else if len(v.Gaps) > 0 {
		verdict = "is undamaged, but has a gap"
	}
	fmt.Fprintf(w, "The archive of incarnation %s %s.\n  %-15s %d\n  %-15s %d\n", v.Incarnation, verdict, "entries", v.Entries, "compared bases", v.ComparedBases)
	if v.Digest != "" {
		fmt.Fprintf(w, "  %-15s %d\n  %-15s %s\n  %-15s %s\n", "position", v.End.Position, "time", moment(v.End.Time), "digest", v.Digest)
	}
	for _, gap := range v.Gaps {
		fmt.Fprintf(w, "  %-15s %v\n", "gap", gap)
	}
}

// Damaged is the error of an archive with such findings, or nil.
func Damaged(findings []string) error {
	if len(findings) == 0 {
		return nil
	}
	return errors.New("the archive is damaged:\n  " + strings.Join(findings, "\n  "))
}

// PrintRestored says which state was restored, and what became of the commands after it.
func PrintRestored(w io.Writer, r archive.Restored) {
	fmt.Fprintf(w, "This is position %d of incarnation %s, as of %s.\n", r.Position, r.From, moment(r.Time))
	for _, later := range []struct {
		fate   string
		counts map[string]int
	}{{"Repeated", r.Repeated}, {"Undone", r.Undone}} {
		var counts []string
		for _, kind := range slices.Sorted(maps.Keys(later.counts)) {
			counts = append(counts, fmt.Sprintf("%s: %d", kind, later.counts[kind]))
		}
		if len(counts) > 0 {
			fmt.Fprintf(w, "%s, of what came later: %s.\n", later.fate, strings.Join(counts, ", "))
		}
	}
}
