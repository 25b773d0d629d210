package fsm

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// track is the history that a group or a feed reads: that of a source, or of one of its streams.
type track struct {
	source     *resource
	history    history
	generation uint64 // 0 unless it is a stream's
}

func (v *view) track(source *resource, stream string) track {
	if stream == "" {
		return track{source: source, history: source.history()}
	}
	s := v.stream(source, stream)
	return track{source, s.history(), s.head.Generation}
}

// hasGaps reports whether purged events may lie between retained ones.
func (t track) hasGaps() bool { return t.source.kind == setKind && t.generation == 0 }

// start returns the place before the first retained event, or else after the last.
func (v *view) start(t track, now bool) *statepb.Place {
	h := t.history
	if now {
		return &statepb.Place{Generation: t.generation, Position: h.length, Sequence: h.partition.Sequence}
	}
	place := &statepb.Place{Generation: t.generation, Position: h.purged}
	if h.purged > 0 {
		if last := v.eventAt(h, h.purged); last != nil {
			place.Sequence = last.Sequence
		}
	}
	if t.hasGaps() {
		place.Gaps = h.length - h.purged - t.source.stats.Count
	}
	return place
}

// placeAfter returns the place after a sequence. If the budget does not suffice to count the gaps
// ahead, the reader's lag is too high until it has passed them.
func (v *view) placeAfter(t track, sequence uint64) *statepb.Place {
	h := t.history
	position := v.countThrough(h, sequence)
	if position <= h.purged {
		place := v.start(t, false)
		place.Sequence = max(place.Sequence, sequence)
		return place
	}
	place := &statepb.Place{Generation: t.generation, Position: position, Sequence: sequence}
	if last := t.source.stats.PurgedSequence; t.hasGaps() && last > sequence && v.work < commands.MaxWork {
		v.walk(h, position, h.length, false, func(e *event) bool {
			if e.purged() {
				place.Gaps++
			}
			return e.Sequence < last && v.spend(e.size)
		})
	}
	return place
}

// follow moves a place into the stream's present generation. Pins see to it that nothing of the
// earlier ones was left unfinished.
func (t track) follow(place *statepb.Place) {
	// INVARIANT(groups-cross-generations): A group on a stream reads each new life of it from the start.
	if place.Generation != t.generation {
		place.Generation, place.Position = t.generation, 0
	}
}

// pass moves a place past its next event.
func pass(place *statepb.Place, e *event) {
	place.Position++
	place.Sequence = max(place.Sequence, e.Sequence)
	if e.purged() && place.Gaps > 0 {
		place.Gaps--
	}
}

// unread counts the retained events after a place.
func (t track) unread(place *statepb.Place) uint64 {
	return t.history.length - place.Position - place.Gaps
}

// eventSize bounds what an event adds to a reply.
func eventSize(source *resource, e *event) uint32 {
	return itemSize(e.Data, e.Headers, source.name, source.partition.name, e.Stream, e.Id, e.Type, e.Key)
}
