package retention

import (
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/feeds"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// pinsOn returns the pins on one stream of a source; with no stream, all those on any of its events.
// Retention calls it with no caller and no meta.
func pinsOn(v *kernel.View, source *kernel.Resource, stream string) (pins []*commands.Pin) {
	streams.EachPin(v, source, stream, func(pin streams.Pin) {
		if pin.Principal != "" {
			if checkpoint, pinned := feeds.Checkpoint(v, pin, source); pinned {
				pins = append(pins, &commands.Pin{Feed: pin.Reader, Principal: pin.Principal, Checkpoint: checkpoint})
			}
		} else if g := groups.Load(v, source.Partition, pin.Reader, pin.Partition == ""); g != nil {
			pins = append(pins, &commands.Pin{Group: pin.Reader, Checkpoint: groups.Checkpoint(v, g)})
		} else {
			v.Damaged("the pin %q has no group", pin.Reader)
		}
	})
	v.Visit(len(pins))
	return pins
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
