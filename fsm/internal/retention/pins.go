package retention

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// pinsOn returns the pins on one stream of a source; with no stream, all those on any of its events.
// Retention calls it with no caller and no meta.
func pinsOn(v *kernel.View, source *kernel.Resource, stream string) (pins []*commands.Pin) {
	prefixes := []kernel.Key{streams.PinsKey(source)}
	if stream != "" {
		prefixes = []kernel.Key{streams.PinsKey(source).Name(""), streams.PinsKey(source).Name(stream)}
	}
	for _, prefix := range prefixes {
		v.Scan(prefix, func(rest, cursorKey []byte) bool {
			names := bytes.Split(rest, []byte{0})
			pins = append(pins, loadPin(v, source, string(names[len(names)-2]), string(names[len(names)-1]), cursorKey))
			return true
		})
	}
	return pins
}

func loadPin(v *kernel.View, source *kernel.Resource, principal, name string, cursorKey kernel.Key) *commands.Pin {
	var cursor statepb.FeedCursor
	if principal != "" && v.Load(cursorKey, &cursor) {
		return &commands.Pin{Feed: name, Principal: principal, Checkpoint: cursor.Offset.Sequence}
	}
	if g := groups.Find(v, source.Partition, name); principal == "" && g != nil {
		return &commands.Pin{Group: name, Checkpoint: groups.Checkpoint(v, g)}
	}
	v.Damaged("the pin %q has no group or feed", name)
	return &commands.Pin{}
}

func byCheckpoint(a, b *commands.Pin) int { return cmp.Compare(a.Checkpoint, b.Checkpoint) }

// lowestPin returns the pin with the lowest checkpoint, or nil.
func lowestPin(pins []*commands.Pin) *commands.Pin {
	// INVARIANT(lowest-pin-counts): A purge waits for the slowest reader, of the stream or of its whole set.
	if len(pins) > 0 {
		return slices.MinFunc(pins, byCheckpoint)
	}
	return nil
}

func listPins(v *kernel.View, m *commands.ListPinsRequest) (*commands.PinList, error) {
	source := v.Source(m.Set, m.Topic)
	if !v.MaySee(source) && !v.Allows(source, kernel.MayPurge) {
		return nil, v.Require(source, kernel.MayRead)
	}
	pins := pinsOn(v, source, m.Stream)
	slices.SortStableFunc(pins, byCheckpoint)
	return &commands.PinList{Cut: v.Cut(), Pins: pins[:min(len(pins), commands.MaxPageItems)]}, nil
}
