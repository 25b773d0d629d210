package importer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/commands"
)

// Exported describes an export.
type Exported struct {
	Events int
	// Head is the partition's last sequence when the export began.
	Head uint64
	// Purged means that events before Head had been purged, and so are not in the export.
	Purged bool
}

var errOvertaken = errors.New("a purge overtook the export and left a hole in it; discard the output and export again")

// Export writes the events that are retained when it begins, as JSON Lines in sequence order.
func Export(ctx context.Context, w io.Writer, cluster Cluster, progress func(events int)) (Exported, error) {
	now, err := call(ctx, cluster, commands.OpReadEvents, &commands.ReadEventsRequest{Start: "now", Limit: 1})
	if err != nil {
		return Exported{}, err
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	x := exporter{Exported: Exported{Head: now.Next}, out: buffered}
	defer x.revisions.Close()

	group, ctx := errgroup.WithContext(ctx)
	pages, purged := make(chan *commands.EventPage, 1), false
	group.Go(func() (err error) {
		defer close(pages)
		purged, err = fetch(ctx, cluster, now, pages)
		return err
	})
	group.Go(func() error {
		for page := range pages {
			if err := x.write(page); err != nil {
				return err
			}
			progress(x.Events)
		}
		return buffered.Flush()
	})
	if err := group.Wait(); err != nil {
		return x.Exported, err
	}
	x.Purged = purged
	// Where gaps were allowed, the server cannot tell a new one from an old one. Revisions can.
	for previous, next := range x.revisions.Pairs() {
		if next != previous+1 {
			return x.Exported, errOvertaken
		}
	}
	return x.Exported, x.revisions.Err()
}

func fetch(ctx context.Context, cluster Cluster, now *commands.EventPage, pages chan<- *commands.EventPage) (purged bool, err error) {
	for after := uint64(0); after < now.Next; {
		page, err := call(ctx, cluster, commands.OpReadEvents, &commands.ReadEventsRequest{
			Meta:  &commands.Meta{Incarnation: now.GetCut().GetIncarnation()},
			After: after, Limit: commands.MaxPageItems, AllowGaps: purged,
		})
		switch gap := errors.Is(err, commands.HistoryUnavailable) && !purged; {
		case gap && after == 0:
			purged = true
			continue
		case gap:
			return false, errOvertaken
		case err != nil:
			return false, err
		}
		select {
		case pages <- page:
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
		if after = page.Next; !page.HasMore {
			break
		}
	}
	return purged, nil
}

type exporter struct {
	Exported
	out       *bufio.Writer
	revisions scratch.HashFile[uint64]
}

func (x *exporter) write(page *commands.EventPage) error {
	for _, event := range page.Events {
		if event.Sequence > x.Head {
			break
		}
		// INVARIANT(export-refuses-redacted): An export never holds an event that lacks fields.
		if event.Redacted {
			return fmt.Errorf("the event at sequence %d has protected fields that this key may not see; export with a key that has the raw permission", event.Sequence)
		}
		x.revisions.Add(storedIn(event).key(), event.Revision)
		if _, err := x.out.Write(append(commands.AppendJSON(x.out.AvailableBuffer(), event), '\n')); err != nil {
			return err
		}
		x.Events++
	}
	return nil
}
