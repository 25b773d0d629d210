package streams

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Subscription is the history that a group or a feed reads: that of a source, or of one of its streams.
type Subscription struct {
	Resource   *kernel.Resource
	History    History
	generation uint64 // 0 unless it is a stream's
}

// SubscriptionTo takes no stream for the whole source.
func SubscriptionTo(v *kernel.View, source *kernel.Resource, stream string) Subscription {
	if stream == "" {
		return Subscription{Resource: source, History: sourceHistory(source)}
	}
	s := Load(v, source, stream)
	return Subscription{source, s.History(), s.Head.Generation}
}

// hasGaps reports whether purged events may lie between retained ones.
func (t Subscription) hasGaps() bool { return t.Resource.Kind == kernel.SetKind && t.generation == 0 }

// StartOf returns the offset before the first retained event, or else after the last.
func StartOf(v *kernel.View, t Subscription, now bool) *statepb.Offset {
	h := t.History
	if now {
		return &statepb.Offset{Generation: t.generation, Position: h.Length, Sequence: h.Partition.Sequence}
	}
	offset := &statepb.Offset{Generation: t.generation, Position: h.purged}
	if h.purged > 0 && h.purgedSequence > 0 {
		offset.Sequence = h.purgedSequence
	} else if h.purged > 0 {
		if stub := EventAt(v, h, h.purged); stub != nil {
			offset.Sequence = stub.Sequence
		}
	}
	if t.hasGaps() {
		offset.Gaps = h.Length - h.purged - t.Resource.Stats.Count
	}
	return offset
}

// OffsetAfter returns the offset after a sequence. If the budget does not suffice to count the gaps
// ahead, the reader's lag is too high until it has passed them.
func OffsetAfter(v *kernel.View, t Subscription, sequence uint64) *statepb.Offset {
	h := t.History
	position := countThrough(v, h, sequence)
	if position <= h.purged {
		offset := StartOf(v, t, false)
		offset.Sequence = max(offset.Sequence, sequence)
		return offset
	}
	offset := &statepb.Offset{Generation: t.generation, Position: position, Sequence: sequence}
	switch {
	case !t.hasGaps() || h.purgedSequence == 0:
	case h.purgedSequence <= sequence:
		offset.Position, _ = skipHoles(v, h, position)
	case v.Work < commands.MaxWork:
		WalkOn(v, h, position, func(e *Event) bool {
			defer e.Release()
			if e.Purged() {
				offset.Gaps += e.Position - position
			}
			position = e.Position
			return e.Sequence < h.purgedSequence && v.Spend(e.Size)
		})
	}
	return offset
}

// OffsetAfterRecord returns the offset after the events that were there when the journal ended at a record.
// Later ones of the subscription must not have been purged.
func OffsetAfterRecord(v *kernel.View, t Subscription, record uint64) *statepb.Offset {
	h := PartitionHistory(t.Resource.Partition)
	sequence, _ := skipHoles(v, h, searchRecord(v, h, 0, h.Length, record))
	return OffsetAfter(v, t, sequence)
}

// PositionOf returns the position of one of the history's events.
func (t Subscription) PositionOf(v *kernel.View, e *Event) uint64 {
	return countThrough(v, t.History, e.Sequence)
}

// Follow moves an offset into the stream's present generation. Pins see to it that nothing of the
// earlier ones was left unfinished.
func (t Subscription) Follow(offset *statepb.Offset) {
	// INVARIANT(groups-cross-generations): A group on a stream reads each new generation of it from the start.
	if offset.Generation != t.generation {
		offset.Generation, offset.Position = t.generation, 0
	}
}

// Advance moves an offset past its next event.
func Advance(offset *statepb.Offset, e *Event) {
	AdvancePast(offset, e.Position, e.Sequence, e.Purged())
}

// AdvancePast is Advance for an event that is no longer at hand.
func AdvancePast(offset *statepb.Offset, position, sequence uint64, purged bool) {
	if purged {
		offset.Gaps -= min(offset.Gaps, position-offset.Position)
	}
	offset.Position, offset.Sequence = position, max(offset.Sequence, sequence)
}

// Unread counts the retained events after an offset.
func (t Subscription) Unread(offset *statepb.Offset) uint64 {
	return t.History.Length - offset.Position - offset.Gaps
}

// EventSize bounds what an event adds to a reply.
func EventSize(source *kernel.Resource, e *Event) uint32 {
	size := kernel.ItemSize(e.Data, e.Headers, source.Name, source.Partition.Name, e.Stream, e.Id, e.Type, e.Key)
	for _, tag := range e.Tags {
		size += uint32(2*len(tag) + len(`"",`))
	}
	return size
}
