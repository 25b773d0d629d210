// Package streams stores and reads the events of sets and topics, and the snapshots of aggregates.
package streams

import (
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnRead(commands.OpReadStream, readStream),
		kernel.OnRead(commands.OpListStreams, listStreams),
		kernel.OnRead(commands.OpReplayStream, replayStream),
		kernel.OnRead(commands.OpReadEvents, readEvents),
		kernel.OnOpen(commands.OpFollowEvents, followEvents),
	},
	Mutations: []kernel.Mutation{
		kernel.OnMutation((*commands.Mutation).GetAppend, kernel.Needs(kernel.MayWrite, kernel.SetKind, (*commands.Append).GetSet), appendEvents).Growing(),
		kernel.OnMutation((*commands.Mutation).GetPublish, kernel.Needs(kernel.MayWrite, kernel.TopicKind, (*commands.Publish).GetTopic), publish).Growing(),
		kernel.OnMutation((*commands.Mutation).GetStoreSnapshot, kernel.Needs(kernel.MaySnapshot, kernel.SetKind, (*commands.StoreSnapshot).GetSet), storeSnapshot).Growing(),
		kernel.OnMutation((*commands.Mutation).GetErase, eraseTarget, erase).Sweeping(),
	},
	Conditions: []kernel.Condition{streamCondition, queryCondition},
	Chores:     []kernel.Chore{kernel.OnPlannedChore(1070, backfill, newBackfillPlanner)},
	Cleanup:    cleanup,
}

var (
	headTable     = kernel.Tables.Claim(kernel.Lists.Claim('h')) // partition number, resource number, stream
	snapshotTable = kernel.Tables.Claim('g')                     // partition number, resource number, stream
	pinTable      = kernel.Tables.Claim('P')                     // tenant, database, kind, source, partition, stream or none, principal or none, group or feed

	partitionList = kernel.Lists.Claim('p') // partition number
	sourceList    = kernel.Lists.Claim('r') // partition number, resource number

	eventDigest = kernel.Digests.Claim('e') // partition number, resource number, generation, stream, event ID
	eventRecord = kernel.Records.Claim('e') // a statepb.Event
	stubRecord  = kernel.Records.Claim('s') // filed: a statepb.Stub
)

var streamArena = kernel.PerRequest[Stream]()

// Stream is a log: a stream of a set, or the one nameless stream of a topic.
type Stream struct {
	*kernel.Resource
	StreamID string
	Head     statepb.Head
	// headKey also names the list of a set's stream, so that an append finds both in one place.
	headKey kernel.Key
	keyBuf  [48]byte
}

// Load returns a stream of a source, on loan. One that was never written is empty.
func Load(v *kernel.View, source *kernel.Resource, id string) *Stream {
	s := streamArena.New(v)
	s.Resource, s.StreamID = source, id
	s.headKey = source.Within(append(s.keyBuf[:0], headTable)).Last(id)
	if !v.Load(s.headKey, &s.Head) {
		s.Head.Generation = source.Floor() + 1
	}
	return s
}

// LoadAt returns a stream, unless it is in another generation than the one expected.
func LoadAt(v *kernel.View, source *kernel.Resource, id string, generation *uint64) (*Stream, error) {
	s := Load(v, source, id)
	// INVARIANT(stale-generation-rejects): A request for one generation of a stream never touches another.
	if generation != nil && *generation != s.Head.Generation {
		return nil, v.MissedExpectation(commands.TokenInvalidated.Errorf("%s is in generation %d, not %d; read it from its start", s, s.Head.Generation, *generation))
	}
	return s, nil
}

func (s *Stream) String() string {
	if s.Kind == kernel.TopicKind {
		return fmt.Sprintf("topic %q", s.Name)
	}
	return fmt.Sprintf("stream %q of set %q", s.StreamID, s.Name)
}

func saveHead(tx *kernel.Txn, s *Stream) { tx.Save(s.headKey, &s.Head) }

func showHead(head *statepb.Head) *commands.Head {
	return &commands.Head{Generation: head.Generation, FirstRevision: head.Purged + 1, Revision: head.Revision}
}

func publish(tx *kernel.Txn, topic *kernel.Resource, m *commands.Publish) (*commands.Result, error) {
	return appendEvents(tx, topic, &commands.Append{Events: m.Events, Generation: m.Generation, SkipKnown: m.SkipKnown})
}

func appendEvents(tx *kernel.Txn, source *kernel.Resource, m *commands.Append) (*commands.Result, error) {
	tx.Modify(source)
	s, err := LoadAt(&tx.View, source, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	// INVARIANT(sequence-never-reused): A partition's counter that has fallen behind is damage.
	if s.Partition.Sequence < max(s.Head.Sequence, s.Stats.Sequence) {
		tx.Damaged("the sequence of partition %q is below that of %s", s.Partition.Name, s)
		return nil, tx.Err
	}
	if err := kernel.CheckRevision(m.ExpectedRevision, s.Head.Revision, "stream"); err != nil {
		return nil, err
	}
	before := s.Head.Revision
	for _, e := range m.Events {
		if e.Id == "" && tx.Follows(rule.MadeIDsLeaveNothing) {
			e.Id = s.numberedID(&tx.View, s.Head.Revision+1)
			addEvent(tx, s, e, nil)
			continue
		} else if e.Id == "" {
			e.Id = tx.NewID()
			addEvent(tx, s, e, new(s.eventDigest(e.Id)))
			continue
		}
		id := s.eventDigest(e.Id)
		// INVARIANT(event-id-once): A stream's generation takes each event ID once.
		switch known, size := knownEvent(&tx.View, s, e.Id, id); {
		case size > 0 && !tx.SpendBytes(size):
			return nil, kernel.OverBudget("repeat fewer large events at once")
		case known == nil:
			addEvent(tx, s, e, &id)
		case !sameContent(&tx.View, s, known, e):
			return nil, commands.Conflict.Errorf("%s has event %q with other content; give the new event its own ID", s, e.Id)
		case !m.SkipKnown:
			return nil, commands.DuplicateEventID.Errorf("%s already has event %q; leave it out, or set skip_known", s, e.Id)
		}
	}
	saveHead(tx, s)
	// INVARIANT(wide-groups-see-every-append): A group on all partitions learns of each that has new events.
	noteAppend(tx, source)
	result := tx.NewResult()
	result.Generation, result.Revision, result.Sequence = &s.Head.Generation, &s.Head.Revision, &s.Head.Sequence
	if skipped := uint32(len(m.Events)) - uint32(s.Head.Revision-before); skipped > 0 {
		result.Skipped = new(skipped)
	}
	return result, nil
}

// addEvent takes no digest for a numbered ID.
func addEvent(tx *kernel.Txn, s *Stream, e *commands.NewEvent, id *kernel.Digest) {
	p := s.Partition
	addPostings(tx, s.Resource, e)
	if p.Origin != 0 && p.Sequence == p.Origin {
		tx.Writes.Unlink(partitionListOf(p), 1, p.Origin) // The list then goes on from there.
	}
	p.Sequence++
	p.Changed = true
	s.Head.Revision++
	s.Head.Sequence, s.Stats.Sequence = p.Sequence, p.Sequence
	s.Stats.Events++
	s.Stats.Count++
	s.Stats.Bytes += uint64(len(e.Data) + len(e.Headers))

	fields := &newEvents.Shared(&tx.View).fields
	*fields = commands.Event{
		Stream: s.StreamID, Generation: s.Head.Generation, Revision: s.Head.Revision, Sequence: p.Sequence,
		Id: e.Id, Type: e.Type, SchemaVersion: e.SchemaVersion, Key: e.Key, Occurred: e.Occurred,
		Data: e.Data, Headers: e.Headers, Tags: e.Tags, Erased: e.Erased,
	}
	var record uint64
	if id == nil {
		record = tx.Writes.Append(encodeEvent(tx, s, fields, tx.Now, s.Stats.Events))
	} else {
		record = tx.Writes.Append(encodeEvent(tx, s, fields, tx.Now, 0))
		tx.Writes.Index(id.Hash(), record)
	}
	tx.Writes.Extend(partitionListOf(p), p.Sequence, record)
	tx.Writes.Extend(sourceListOf(s.Resource), s.Stats.Events, record)
	if s.Kind == kernel.SetKind {
		tx.Writes.Extend(s.headKey, s.Head.Earlier+s.Head.Revision, record)
		if s.Head.Revision == 1 {
			s.Stats.Streams++
		}
	} else if s.Stats.Count == 1 {
		tx.SaveOccupancy(s.Resource, tx.Now)
	}
}

func listStreams(v *kernel.View, m *commands.ListStreamsRequest) (*commands.StreamList, error) {
	r, err := v.Open(kernel.SetKind, m.Set, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	return kernel.List(v, r.Key(headTable), m.Paging,
		func(id string, value []byte) *commands.StreamInfo {
			var head statepb.Head
			if v.Decode(value, &head); head.Revision == 0 {
				return nil // deleted, and not written since
			}
			return &commands.StreamInfo{Stream: id, Head: showHead(&head)}
		},
		func(items []*commands.StreamInfo, more *commands.More) *commands.StreamList {
			return &commands.StreamList{Cut: v.Cut(), Streams: items, More: more}
		})
}
