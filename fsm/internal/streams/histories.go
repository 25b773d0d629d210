package streams

import (
	"bytes"
	"sort"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

// History is the events of a partition, a source or a stream, in commit order. Positions count
// from 1, and never change. That of a purged event has its stub, or is a hole.
type History struct {
	List      kernel.Key
	offset    uint64 // The list's entries before position 1.
	Partition *kernel.Partition
	Length    uint64
	// purged counts positions at the start that are known to be purged.
	purged uint64
	// No position after lastHole is one.
	lastHole uint64
	// Those of its last event, and of the last that was purged.
	sequence, purgedSequence uint64
	// belongs reports whether an event is the one that a position should hold.
	belongs  func(position uint64, e *Event) bool
	expected int
	skimmed  bool
}

func partitionListOf(p *kernel.Partition) kernel.Key {
	return kernel.NewKey(partitionList).Number(p.Id)
}
func sourceListOf(r *kernel.Resource) kernel.Key { return SourceListName(r.Partition.Id, r.Id) }

// SourceListName names the list of a set's or topic's events in a partition.
func SourceListName(partition, source uint64) kernel.Key {
	return kernel.NewKey(sourceList).Number(partition).Number(source)
}

// PartitionHistory has an event at the position of its sequence.
func PartitionHistory(p *kernel.Partition) History {
	return History{List: partitionListOf(p), Partition: p, Length: p.Sequence, sequence: p.Sequence,
		lastHole: max(p.PurgedSequence, p.ReclaimedSequence, p.Origin),
		belongs:  func(sequence uint64, e *Event) bool { return e.PartitionID == p.Id && e.Sequence == sequence }}
}

// sourceHistory covers all the streams of a set, or a topic.
func sourceHistory(r *kernel.Resource) History {
	h := History{List: sourceListOf(r), Partition: r.Partition, Length: r.Stats.Events,
		lastHole: r.Stats.PurgedSequence, sequence: r.Stats.Sequence, purgedSequence: r.Stats.PurgedSequence,
		belongs: func(_ uint64, e *Event) bool { return e.PartitionID == r.Partition.Id && e.SourceID == r.Id }}
	if r.Kind == kernel.TopicKind || r.Stats.Count == 0 {
		h.purged = r.Stats.Events - r.Stats.Count
		h.lastHole = h.purged
	}
	return h
}

// History has an event of the current generation at the position of its revision. Those of earlier
// generations are all purged.
func (s *Stream) History() History {
	list := s.headKey
	if s.Kind == kernel.TopicKind {
		list = sourceListOf(s.Resource)
	}
	return History{List: list, offset: s.Head.Earlier, Partition: s.Partition, Length: s.Head.Revision, purged: s.Head.Purged,
		lastHole: s.Head.Purged, sequence: s.Head.Sequence, purgedSequence: s.Head.PurgedSequence,
		belongs: func(revision uint64, e *Event) bool {
			return e.Revision == revision && (s.holds(e) || e.Purged() && revision <= s.Head.Purged)
		}}
}

func (s *Stream) holds(e *Event) bool {
	return e.PartitionID == s.Partition.Id && e.SourceID == s.Id && e.Stream == s.StreamID && e.Generation == s.Head.Generation
}

// Expecting says how many events a walk will likely visit, so that the disk fetches just those together.
func (h History) Expecting(events int) History {
	h.expected = events
	return h
}

// Skimmed makes a walk lend each event only while it is visited, which costs half as much.
func (h History) Skimmed() History {
	h.skimmed = true
	return h
}

const (
	// A walk fetches its events in batches, which grow from the first size to the second.
	firstBatch, largestBatch = 4, 256
	// sharedBytes is how much of a walk shares buffers, of which one event that is kept would keep the whole.
	sharedBytes = 4 << 20
)

// Walk visits the events at positions above low and up to high, until visit returns false. It passes over holes.
func Walk(v *kernel.View, h History, low, high uint64, backward bool, visit func(*Event) bool) {
	position, last, step := low+1, high, uint64(1)
	if backward {
		position, last, step = high, low+1, ^uint64(0)
	}
	size := min(max(h.expected, 32), largestBatch)
	records, positions, fetch := make([]uint64, 0, size), make([]uint64, 0, size), v.Store.Fetch
	var reused *eventParts
	if h.skimmed {
		fetch, reused = v.Store.Skim, eventArena.New(v)
	}
	for done, visited, walked := low >= high, 0, 0; !done && v.Err == nil; visited += len(records) {
		batch := max(firstBatch, visited)
		if visited < h.expected {
			batch = h.expected - visited
		}
		records, positions = records[:0], positions[:0]
		v.Fail(v.Store.List(h.List, h.offset+position, backward, func(at, record uint64) bool {
			if at <= h.offset+low || at > h.offset+high {
				return false
			}
			records, positions = append(records, record), append(positions, at-h.offset)
			return len(records) < min(batch, largestBatch) && at != h.offset+last
		}))
		done = len(records) == 0
		whole := !done || max(position, last) <= h.lastHole
		v.Fail(fetch(records, func(i int, record []byte) bool {
			if walked += len(record); walked > sharedBytes && !h.skimmed {
				record = bytes.Clone(record)
			}
			parts := reused
			if parts == nil {
				parts = eventArena.New(v)
			} else {
				*parts = eventParts{}
			}
			e, at := parts.decode(v, records[i], record), positions[i]
			// INVARIANT(record-is-the-one-named): An event in another's place is damage.
			if whole = e != nil && h.belongs(at, e) && (at == position || max(position, at-step) <= h.lastHole); !whole {
				return false
			}
			e.Position, position = at, at+step
			done = !visit(e) || at == last
			return !done && v.Err == nil
		}))
		// INVARIANT(no-shorter-history): A history that ends before its head is damage.
		if !whole {
			h.missing(v, position)
		}
	}
}

func (h History) missing(v *kernel.View, position uint64) {
	v.Damaged("event %d of a history in partition %q is missing, or is another", position, h.Partition.Name)
}

// WalkOn is Walk for a reader with an offset: to the end, and with each run of holes as one purged event.
func WalkOn(v *kernel.View, h History, position uint64, visit func(*Event) bool) {
	more := true
	Walk(v, h, position, h.Length, false, func(e *Event) bool {
		before := position
		position = e.Position
		more = (position == before+1 || visit(hole(v, position-1, e.Sequence-1))) && visit(e)
		return more
	})
	// INVARIANT(readers-pass-holes): A reader gets to the end of a history whose last events left nothing.
	if more && position < h.Length && v.Err == nil {
		visit(hole(v, h.Length, h.sequence))
	}
}

// IsWholeAfter reports whether it is known that no hole follows a position.
func (h History) IsWholeAfter(position uint64) bool { return h.lastHole <= position }

// SkimAt lends the events at some rising positions, none of which is a hole, until visit returns false.
func SkimAt(v *kernel.View, h History, positions []uint64, visit func(*Event) bool) {
	if len(positions) == 0 {
		return
	}
	records, parts := make([]uint64, 0, len(positions)), eventArena.New(v)
	v.Fail(v.Store.List(h.List, h.offset+positions[0], false, func(at, record uint64) bool {
		if at == h.offset+positions[len(records)] {
			records = append(records, record)
		}
		return len(records) < len(positions) && at < h.offset+positions[len(records)]
	}))
	whole := len(records) == len(positions)
	v.Fail(v.Store.Skim(records, func(i int, record []byte) bool {
		*parts = eventParts{}
		e := parts.decode(v, records[i], record)
		if whole = whole && e != nil && h.belongs(positions[i], e); !whole {
			return false
		}
		e.Position = positions[i]
		return visit(e)
	}))
	if !whole {
		v.Damaged("an event from position %d of a history on is missing, or is another", positions[0])
	}
}

// EventAfter returns what WalkOn would visit first, or nil.
func EventAfter(v *kernel.View, h History, position uint64) (found *Event) {
	WalkOn(v, h.Expecting(1), position, func(e *Event) bool {
		found = e
		return false
	})
	return found
}

// EventAt returns the event at a position of a history, or nil if that is a hole or the view has failed.
func EventAt(v *kernel.View, h History, position uint64) (found *Event) {
	Walk(v, h, position-1, position, false, func(e *Event) bool {
		found = e
		return false
	})
	return found
}

// EntryAfter returns the first entry of a list after a position, or zeros.
func EntryAfter(v *kernel.View, list kernel.Key, position uint64) (at, record uint64) {
	v.Fail(v.Store.List(list, position+1, false, func(p, r uint64) bool {
		at, record = p, r
		return false
	}))
	return at, record
}

// skipHoles moves a position past the holes that follow it, and returns the next record, if there is one.
func skipHoles(v *kernel.View, h History, position uint64) (moved, record uint64) {
	at, record := EntryAfter(v, h.List, h.offset+position)
	if moved = h.Length; record != 0 {
		moved = at - h.offset - 1
	}
	if moved > max(position, h.lastHole) {
		h.missing(v, moved)
	}
	return moved, record
}

// countThrough returns how many of a history's events have at most this sequence. Holes after the last
// of them that is left may not be counted.
func countThrough(v *kernel.View, h History, sequence uint64) uint64 {
	if sequence >= h.Partition.Sequence {
		return h.Length
	}
	// Only so many of the partition's events lie on either side, which narrows the search to
	// nothing for the partition's own history, and to little for a reader near the end.
	low, high := h.Length-min(h.Length, h.Partition.Sequence-sequence), min(h.Length, sequence)
	if low >= high {
		return high
	}
	var bound uint64
	v.Fail(v.Store.List(partitionListOf(h.Partition), sequence, true, func(_, record uint64) bool {
		bound = record
		return false
	}))
	return searchRecord(v, h, low, high, bound)
}

// searchRecord returns the last position from low to high whose record is not after a bound, or else low.
func searchRecord(v *kernel.View, h History, low, high, bound uint64) uint64 {
	return low + uint64(sort.Search(int(high-low), func(i int) bool {
		_, record := skipHoles(v, h, low+uint64(i))
		return record == 0 || record > bound
	}))
}
