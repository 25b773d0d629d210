package streams

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Event is a stored event, on loan until its view or its command ends. One that was purged has
// of its fields only Sequence, and Revision if it left a stub.
type Event struct {
	*commands.Event
	Record                uint64 // grows in commit order, across partitions
	PartitionID, SourceID uint64
	CommitTime            int64
	Size                  int
	Position              uint64 // in the history that is being walked
	sourcePosition        uint64 // 0 unless its ID is numbered
	stub                  *statepb.Stub
	parts                 *eventParts
}

func (e *Event) Purged() bool { return e.stub != nil || e.Record == 0 }

// Release ends the loan early, so that a walk does not hold all that it has passed in memory.
func (e *Event) Release() { *e.parts = eventParts{} }

// eventParts is memory for an event with all that it points to.
type eventParts struct {
	event  Event
	record statepb.Event
	fields commands.Event
	time   timestamppb.Timestamp
}

var (
	eventArena = kernel.PerRequest[eventParts]()
	newEvents  = kernel.PerView[eventParts]()
)

// encodeEvent leaves e in its stored form.
func encodeEvent(tx *kernel.Txn, s *Stream, e *commands.Event, time int64, sourcePosition uint64) []byte {
	e.Generation, e.SchemaVersion, e.Time = e.Generation-1, e.SchemaVersion-1, nil
	stored := &newEvents.Shared(&tx.View).record
	stored.Partition, stored.Source, stored.Event, stored.Time, stored.SourcePosition = s.Partition.Id, s.Id, e, time, sourcePosition
	return tx.Encode([]byte{eventRecord}, stored)
}

// EventNumbered returns the event in a journal record, or nil if the view has failed.
func EventNumbered(v *kernel.View, number uint64) *Event {
	record := v.Record(number)
	if record == nil {
		return nil
	}
	return decodeEvent(v, number, record)
}

// EventsNumbered is EventNumbered for many, which the disk reads together.
func EventsNumbered(v *kernel.View, numbers []uint64, visit func(i int, e *Event)) {
	v.Fail(v.Store.Fetch(numbers, func(i int, record []byte) bool {
		if e := decodeEvent(v, numbers[i], record); e != nil {
			visit(i, e)
		}
		return v.Err == nil
	}))
}

func decodeEvent(v *kernel.View, number uint64, record []byte) *Event {
	return eventArena.New(v).decode(v, number, record)
}

func (parts *eventParts) decode(v *kernel.View, number uint64, record []byte) *Event {
	e, stored := &parts.event, &parts.record
	e.Event, e.Record, e.Size, e.parts = &parts.fields, number, len(record), parts
	stored.Event = e.Event
	switch {
	case len(record) == 0:
	case record[0] == eventRecord && stored.UnmarshalVTUnsafe(record[1:]) == nil:
		e.PartitionID, e.SourceID, e.CommitTime, e.sourcePosition = stored.Partition, stored.Source, stored.Time, stored.SourcePosition
		parts.time.Seconds, parts.time.Nanos = stored.Time/1e9, int32(stored.Time%1e9)
		e.Generation, e.SchemaVersion, e.Time = e.Generation+1, e.SchemaVersion+1, &parts.time
		return e
	case record[0] == stubRecord && len(record) > kernel.FiledHeader:
		if e.stub = new(statepb.Stub); e.stub.UnmarshalVTUnsafe(record[kernel.FiledHeader:]) == nil {
			e.PartitionID, e.SourceID, e.Revision, e.Sequence = e.stub.Partition, e.stub.Source, e.stub.Revision, e.stub.Sequence
			return e
		}
	}
	v.Damaged("record %d is no event", number)
	return nil
}

// hole stands for the events up to a position that were purged, and left nothing.
func hole(v *kernel.View, position, sequence uint64) *Event {
	parts := eventArena.New(v)
	parts.fields.Sequence, parts.event = sequence, Event{Event: &parts.fields, Position: position, parts: parts}
	return &parts.event
}

// Show turns an event of a source into what the caller may see of it.
func Show(v *kernel.View, source *kernel.Resource, e *Event) *commands.Event {
	if source.Kind == kernel.SetKind {
		e.Set = source.Name
	} else {
		e.Topic = source.Name
	}
	e.Data, e.Headers, e.Redacted = v.Redact(source, e.Data, e.Headers)
	// INVARIANT(tags-are-protected-too): A tag may repeat any protected field, so it hides with them.
	if len(e.Tags) > 0 && v.HiddenIn(source) != nil {
		e.Tags, e.Redacted = nil, true
	}
	return e.Event
}
