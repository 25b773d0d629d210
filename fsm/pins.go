package fsm

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// A pin's key leads from a source to a reader of it. The checkpoint is kept with the reader, so
// that an ack writes no pin. A feed's pin holds the key of its cover.

func pinsKey(source *resource) key {
	return append(newKey(pinTable).name(source.tenant).name(source.database), byte(source.kind)).name(source.name).name(source.partition.name)
}

// pinKey takes no stream for a whole source, and no principal for a group.
func pinKey(source *resource, stream, principal, name string) key {
	return pinsKey(source).name(stream).name(principal).last(name)
}

// pins returns the pins on one stream of a source; with no stream, all those on any of its events.
// Retention calls it with no caller and no meta.
func (v *view) pins(source *resource, stream string) (pins []*commands.Pin) {
	prefixes := []key{pinsKey(source)}
	if stream != "" {
		prefixes = []key{pinsKey(source).name(""), pinsKey(source).name(stream)}
	}
	for _, prefix := range prefixes {
		v.scan(prefix, func(rest, coverKey []byte) bool {
			names := bytes.Split(rest, []byte{0})
			pins = append(pins, v.pin(source, string(names[len(names)-2]), string(names[len(names)-1]), coverKey))
			return true
		})
	}
	return pins
}

func (v *view) pin(source *resource, principal, name string, coverKey key) *commands.Pin {
	var cover statepb.Cover
	if principal != "" && v.load(coverKey, &cover) {
		return &commands.Pin{Feed: name, Principal: principal, Checkpoint: cover.Place.Sequence}
	}
	if g := v.group(source.partition, name); principal == "" && g != nil {
		return &commands.Pin{Group: name, Checkpoint: v.checkpoint(g)}
	}
	v.damaged("the pin %q has no group or feed", name)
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

func listPins(v *view, m *commands.ListPinsRequest) (*commands.PinList, error) {
	source := v.source(m.Set, m.Topic)
	if !v.sees(source) && !v.allows(source, mayPurge) {
		return nil, v.require(source, mayRead)
	}
	pins := v.pins(source, m.Stream)
	slices.SortStableFunc(pins, byCheckpoint)
	return &commands.PinList{Cut: v.cut(), Pins: pins[:min(len(pins), commands.MaxPageItems)]}, nil
}
