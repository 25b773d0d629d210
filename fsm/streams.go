package fsm

import (
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// stream is a log: a stream of a set, or the one nameless stream of a topic.
type stream struct {
	*resource
	id   string
	head statepb.Head
	// headKey also names the list of a set's stream, so that an append finds both in one place.
	headKey key
	room    [48]byte
}

// source returns the set, or else the topic, of the request's partition.
func (v *view) source(set, topic string) *resource {
	if set != "" {
		return v.resource(setKind, set)
	}
	return v.resource(topicKind, topic)
}

func (v *view) openSource(set, topic string, wanted permission) (*resource, error) {
	r := v.source(set, topic)
	return r, v.require(r, wanted)
}

// stream returns a stream of a source, on loan. One that was never written is empty.
func (v *view) stream(source *resource, id string) *stream {
	s := v.scratch.streams.next()
	s.resource, s.id = source, id
	s.headKey = source.within(append(s.room[:0], headTable)).last(id)
	if !v.load(s.headKey, &s.head) {
		s.head.Generation = 1
	}
	return s
}

// streamAt returns a stream, unless it is in another generation than the one expected.
func (v *view) streamAt(source *resource, id string, generation *uint64) (*stream, error) {
	s := v.stream(source, id)
	// INVARIANT(stale-generation-rejects): A request for one life of a stream never touches another.
	if generation != nil && *generation != s.head.Generation {
		return nil, commands.TokenInvalidated.Errorf("%s is in generation %d, not %d; read it from its start", s, s.head.Generation, *generation)
	}
	return s, nil
}

func (s *stream) String() string {
	if s.kind == topicKind {
		return fmt.Sprintf("topic %q", s.name)
	}
	return fmt.Sprintf("stream %q of set %q", s.id, s.name)
}

func (tx *txn) saveHead(s *stream) { tx.save(s.headKey, &s.head) }

func showHead(head *statepb.Head) *commands.Head {
	return &commands.Head{Generation: head.Generation, FirstRevision: head.Purged + 1, Revision: head.Revision}
}

func appendEvents(tx *txn, source *resource, m *commands.Append) (*commands.Result, error) {
	tx.change(source)
	s, err := tx.streamAt(source, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	// INVARIANT(sequence-never-reused): A partition's counter that has fallen behind is damage.
	if s.partition.Sequence < max(s.head.Sequence, s.stats.Sequence) {
		tx.damaged("the sequence of partition %q is below that of %s", s.partition.name, s)
		return nil, tx.err
	}
	if err := checkRevision(m.ExpectedRevision, s.head.Revision, "stream"); err != nil {
		return nil, err
	}
	before := s.head.Revision
	for _, e := range m.Events {
		if e.Id == "" {
			e.Id = tx.newID()
			tx.addEvent(s, e, s.eventDigest(e.Id))
			continue
		}
		id := s.eventDigest(e.Id)
		// INVARIANT(event-id-once): A stream's generation takes each event ID once.
		switch known := tx.eventWithID(s, e.Id, id); {
		case known == nil:
			tx.addEvent(s, e, id)
		case !tx.spendBytes(known.size):
			return nil, overBudget("repeat fewer large events at once")
		case !tx.sameContent(s, known, e):
			return nil, commands.Conflict.Errorf("%s has event %q with other content; give the new event its own ID", s, e.Id)
		case !m.SkipKnown:
			return nil, commands.DuplicateEventID.Errorf("%s already has event %q; leave it out, or set skip_known", s, e.Id)
		}
	}
	tx.saveHead(s)
	result := tx.scratch.results.next()
	result.Generation, result.Revision, result.Sequence = &s.head.Generation, &s.head.Revision, &s.head.Sequence
	if skipped := uint32(len(m.Events)) - uint32(s.head.Revision-before); skipped > 0 {
		result.Skipped = new(skipped)
	}
	return result, nil
}

func (tx *txn) addEvent(s *stream, e *commands.NewEvent, id digest) {
	p := s.partition
	p.Sequence++
	p.changed = true
	s.head.Revision++
	s.head.Sequence, s.stats.Sequence = p.Sequence, p.Sequence
	s.stats.Events++
	s.stats.Count++
	s.stats.Bytes += uint64(len(e.Data) + len(e.Headers))

	tx.newEvent.fields = commands.Event{
		Stream: s.id, Generation: s.head.Generation, Revision: s.head.Revision, Sequence: p.Sequence,
		Id: e.Id, Type: e.Type, SchemaVersion: e.SchemaVersion, Key: e.Key, Occurred: e.Occurred,
		Data: e.Data, Headers: e.Headers, Erased: e.Erased,
	}
	record := tx.writes.Append(tx.encodeEvent(s, &tx.newEvent.fields, tx.now))
	tx.writes.Index(id.hash(), record)
	tx.writes.Extend(p.listName(), p.Sequence, record)
	tx.writes.Extend(s.sourceList(), s.stats.Events, record)
	if s.kind == setKind {
		tx.writes.Extend(s.headKey, s.head.Earlier+s.head.Revision, record)
		if s.head.Revision == 1 {
			s.stats.Streams++
		}
	} else if s.stats.Count == 1 {
		tx.saveOccupancy(s.resource, tx.now)
	}
}

func listStreams(v *view, m *commands.ListStreamsRequest) (*commands.StreamList, error) {
	r, err := v.open(setKind, m.Set, mayRead)
	if err != nil {
		return nil, err
	}
	return list(v, r.key(headTable), m.Paging,
		func(id string, value []byte) *commands.StreamInfo {
			var head statepb.Head
			if v.decode(value, &head); head.Revision == 0 {
				return nil // deleted, and not written since
			}
			return &commands.StreamInfo{Stream: id, Head: showHead(&head)}
		},
		func(items []*commands.StreamInfo, more *commands.More) *commands.StreamList {
			return &commands.StreamList{Cut: v.cut(), Streams: items, More: more}
		})
}
