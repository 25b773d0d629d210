package importer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/commands"
)

// A Reader answers events/read in one partition.
type Reader func(context.Context, *commands.ReadEventsRequest) (*commands.EventPage, error)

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
func Export(ctx context.Context, w io.Writer, read Reader, progress func(events int)) (Exported, error) {
	now, err := read(ctx, &commands.ReadEventsRequest{Start: "now", Limit: 1})
	if err != nil {
		return Exported{}, err
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	x := exporter{Exported: Exported{Head: now.Next}, out: buffered}
	defer x.revisions.close()

	group, ctx := errgroup.WithContext(ctx)
	pages, purged := make(chan *commands.EventPage, 1), false
	group.Go(func() (err error) {
		defer close(pages)
		purged, err = fetch(ctx, read, now, pages)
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
	_, _, hole, err := x.revisions.firstClash(func(a, b uint64) bool { return b == a+1 })
	if hole {
		err = errOvertaken
	}
	return x.Exported, err
}

func fetch(ctx context.Context, read Reader, now *commands.EventPage, pages chan<- *commands.EventPage) (purged bool, err error) {
	for after := uint64(0); after < now.Next; {
		page, err := read(ctx, &commands.ReadEventsRequest{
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
	revisions diskIndex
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
		if err := x.revisions.add(logKey(event), occurrence{event.Revision, x.Events}); err != nil {
			return err
		}
		if _, err := x.out.Write(append(commands.AppendJSON(x.out.AvailableBuffer(), event), '\n')); err != nil {
			return err
		}
		x.Events++
	}
	return nil
}
