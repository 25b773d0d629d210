package fsm

import (
	"sort"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// event is a stored event, on loan until its view or its command ends. One that was purged has a
// stub, and of its fields only Revision and Sequence.
type event struct {
	*commands.Event
	record            uint64 // grows in commit order, across partitions
	partition, source uint64
	committed         int64
	size              int
	stub              *statepb.Stub
}

func (e *event) purged() bool { return e.stub != nil }

// encodeEvent leaves e in its stored form.
func (tx *txn) encodeEvent(s *stream, e *commands.Event, time int64) []byte {
	e.Generation, e.SchemaVersion, e.Time = e.Generation-1, e.SchemaVersion-1, nil
	stored := &tx.newEvent.record
	stored.Partition, stored.Source, stored.Event, stored.Time = s.partition.Id, s.Id, e, time
	return tx.encode([]byte{eventRecord}, stored)
}

// eventNumbered returns the event in a journal record, or nil if the view has failed.
func (v *view) eventNumbered(number uint64) *event {
	record := v.record(number)
	if record == nil {
		return nil
	}
	return v.decodeEvent(number, record)
}

func (v *view) decodeEvent(number uint64, record []byte) *event {
	room := v.scratch.events.next()
	e, stored := &room.event, &room.record
	e.Event, e.record, e.size = &room.fields, number, len(record)
	stored.Event = e.Event
	switch {
	case record[0] == eventRecord && stored.UnmarshalVTUnsafe(record[1:]) == nil:
		e.partition, e.source, e.committed = stored.Partition, stored.Source, stored.Time
		room.time.Seconds, room.time.Nanos = stored.Time/1e9, int32(stored.Time%1e9)
		e.Generation, e.SchemaVersion, e.Time = e.Generation+1, e.SchemaVersion+1, &room.time
		return e
	case record[0] == stubRecord && len(record) > filedHeader:
		if e.stub = new(statepb.Stub); e.stub.UnmarshalVTUnsafe(record[filedHeader:]) == nil {
			e.partition, e.source, e.Revision, e.Sequence = e.stub.Partition, e.stub.Source, e.stub.Revision, e.stub.Sequence
			return e
		}
	}
	v.damaged("record %d is no event", number)
	return nil
}

// show turns an event of a source into what the caller may see of it.
func (v *view) show(source *resource, e *event) *commands.Event {
	if source.kind == setKind {
		e.Set = source.name
	} else {
		e.Topic = source.name
	}
	e.Data, e.Headers, e.Redacted = v.hiddenIn(source).redact(e.Data, e.Headers)
	return e.Event
}

// history is the events of a partition, a source or a stream, in commit order. Positions count
// from 1, and those of purged events stay.
type history struct {
	list      key
	offset    uint64 // The list's entries before position 1.
	partition *partition
	length    uint64
	// purged counts positions at the start that are known to be purged.
	purged uint64
	// belongs reports whether an event is the one that a position should hold.
	belongs func(position uint64, e *event) bool
}

func (p *partition) listName() key  { return newKey(partitionList).number(p.Id) }
func (r *resource) sourceList() key { return sourceListName(r.partition.Id, r.Id) }

func sourceListName(partition, source uint64) key {
	return newKey(sourceList).number(partition).number(source)
}

// history has an event at the position of its sequence.
func (p *partition) history() history {
	return history{list: p.listName(), partition: p, length: p.Sequence,
		belongs: func(sequence uint64, e *event) bool { return e.partition == p.Id && e.Sequence == sequence }}
}

// history covers all the streams of a set, or a topic.
func (r *resource) history() history {
	h := history{list: r.sourceList(), partition: r.partition, length: r.stats.Events,
		belongs: func(_ uint64, e *event) bool { return e.partition == r.partition.Id && e.source == r.Id }}
	if r.kind == topicKind || r.stats.Count == 0 {
		h.purged = r.stats.Events - r.stats.Count
	}
	return h
}

// history has an event of the current generation at the position of its revision. Those of earlier
// generations are all purged.
func (s *stream) history() history {
	list := s.headKey
	if s.kind == topicKind {
		list = s.sourceList()
	}
	return history{list: list, offset: s.head.Earlier, partition: s.partition, length: s.head.Revision, purged: s.head.Purged,
		belongs: func(revision uint64, e *event) bool {
			return e.Revision == revision && (s.holds(e) || e.purged() && revision <= s.head.Purged)
		}}
}

func (s *stream) holds(e *event) bool {
	return e.partition == s.partition.Id && e.source == s.Id && e.Stream == s.id && e.Generation == s.head.Generation
}

// walk visits the events at positions above low and up to high, until visit returns false.
func (v *view) walk(h history, low, high uint64, backward bool, visit func(*event) bool) {
	if low >= high {
		return
	}
	position, last, step := low+1, high, uint64(1)
	if backward {
		position, last, step = high, low+1, ^uint64(0)
	}
	done := false
	v.fail(v.store.List(h.list, h.offset+position, backward, func(_, record uint64) bool {
		e := v.eventNumbered(record)
		// INVARIANT(record-is-the-one-named): An event in another's place is damage.
		if e == nil || !h.belongs(position, e) {
			return false
		}
		done = !visit(e) || position == last
		position += step
		return !done && v.err == nil
	}))
	// INVARIANT(no-shorter-history): A history that ends before its head is damage.
	if !done {
		v.damaged("event %d of a history in partition %q is missing, or is another", position, h.partition.name)
	}
}

// walkAfter visits a history's events above a sequence. Some of them may be purged.
func (v *view) walkAfter(h history, sequence uint64, visit func(*event) bool) {
	v.walk(h, max(v.countThrough(h, sequence), h.purged), h.length, false, visit)
}

// eventAt returns the event at a position of a history, or nil if the view has failed.
func (v *view) eventAt(h history, position uint64) (found *event) {
	v.walk(h, position-1, position, false, func(e *event) bool {
		found = e
		return false
	})
	return found
}

func (v *view) recordAt(h history, position uint64) (found uint64) {
	v.fail(v.store.List(h.list, h.offset+position, false, func(_, record uint64) bool {
		found = record
		return false
	}))
	if found == 0 {
		v.damaged("event %d of a history in partition %q is missing", position, h.partition.name)
	}
	return found
}

// countThrough returns how many of a history's events have at most this sequence.
func (v *view) countThrough(h history, sequence uint64) uint64 {
	if sequence >= h.partition.Sequence {
		return h.length
	}
	// Only so many of the partition's events lie on either side, which narrows the search to
	// nothing for the partition's own history, and to little for a reader near the end.
	low, high := h.length-min(h.length, h.partition.Sequence-sequence), min(h.length, sequence)
	if low >= high {
		return high
	}
	bound := v.recordAt(h.partition.history(), sequence)
	return low + uint64(sort.Search(int(high-low), func(i int) bool { return v.recordAt(h, low+uint64(i)+1) > bound }))
}
