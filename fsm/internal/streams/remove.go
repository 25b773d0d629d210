package streams

import (
	"bytes"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Truncate purges the retained events up to and including one. Those whose IDs are in the index leave stubs.
func Truncate(tx *kernel.Txn, s *Stream, last *Event) error {
	through, dropped := last.Revision, postingSet{}
	var inPartition, inSource, inStream []uint64
	err := rewrite(tx, s, s.Head.Purged, through, "purge up to an earlier revision first", func(e *Event) []byte {
		s.Stats.Count--
		dropped.addEvent(tx, s.Partition, e)
		// INVARIANT(made-ids-leave-nothing): A purged event whose ID the server made has no record, and no place in a list.
		if e.sourcePosition != 0 {
			inPartition, inSource, inStream = append(inPartition, e.Sequence), append(inSource, e.sourcePosition), append(inStream, s.Head.Earlier+e.Revision)
			return nil
		}
		stub := &statepb.Stub{
			Partition: e.PartitionID, Source: e.SourceID, Revision: e.Revision, Sequence: e.Sequence,
			Envelope: envelopeDigest(e.Type, e.SchemaVersion, e.Key, e.Occurred),
		}
		if !e.Erased && !e.PartlyErased {
			stub.Body = new(bodyDigest(e.Data, e.Headers, e.Tags))
		}
		return tx.EncodeFiled(stubRecord, s.eventDigest(e.Id), stub)
	})
	if err != nil {
		return err
	}
	// INVARIANT(purge-drops-postings): A purged event is filed under no type or tag.
	dropped.remove(tx)
	p := s.Partition
	unlink(tx, partitionListOf(p), inPartition)
	unlink(tx, sourceListOf(s.Resource), inSource)
	if s.Kind == kernel.SetKind {
		unlink(tx, s.headKey, inStream)
	}
	if s.Head.Purged = through; tx.Follows(rule.MadeIDsLeaveNothing) {
		s.Head.PurgedSequence = last.Sequence
	}
	s.Stats.PurgedSequence = max(s.Stats.PurgedSequence, last.Sequence)
	p.PurgedSequence, p.Changed = max(p.PurgedSequence, last.Sequence), true
	saveHead(tx, s)
	if s.Kind == kernel.TopicKind {
		tx.SaveOccupancy(s.Resource, oldestTime(&tx.View, s))
	}
	return nil
}

// unlink removes rising positions from a list.
func unlink(tx *kernel.Txn, list kernel.Key, positions []uint64) {
	for len(positions) > 0 {
		run := 1
		for run < len(positions) && positions[run] == positions[0]+uint64(run) {
			run++
		}
		tx.Writes.Unlink(list, positions[0], positions[run-1])
		positions = positions[run:]
	}
}

// NextGeneration starts a stream anew, once all its events are purged.
func NextGeneration(tx *kernel.Txn, s *Stream) {
	if s.Head.Revision > 0 {
		s.Stats.Streams--
	}
	voidSnapshot(tx, s, 0)
	s.Head = statepb.Head{Generation: s.Head.Generation + 1, Earlier: s.Head.Earlier + s.Head.Revision}
	saveHead(tx, s)
}

func eraseTarget(tx *kernel.Txn, m *commands.Erase) (*kernel.Resource, error) {
	source, wanted := tx.Source(m.Log.Set, m.Log.Topic), kernel.MayPurge
	// INVARIANT(pointers-need-raw): Whether an event lost something would confirm a guess at a hidden tag or key.
	if len(m.Pointers) > 0 && len(source.Settings.GetProtected()) > 0 {
		wanted |= kernel.MayRaw
	}
	return source, tx.Require(source, wanted)
}

func erase(tx *kernel.Txn, source *kernel.Resource, m *commands.Erase) (*commands.Result, error) {
	s, err := LoadAt(&tx.View, source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	low, high := max(m.GetFrom(), 1)-1, s.Head.Revision
	if m.Through != nil {
		high = min(high, *m.Through)
	}
	tx.Writes.MarkErasure()
	noteErase(tx, s, m, low, high)
	voidSnapshot(tx, s, low)
	if low < min(high, s.Head.Purged) {
		s.Head.Erased = max(s.Head.Erased, min(high, s.Head.Purged))
		saveHead(tx, s)
	}
	return &commands.Result{}, eraseEvents(tx, s, max(low, s.Head.Purged), high, kernel.FieldsAt(m.Pointers))
}

// unchanged is the replacement of a record that stays as it is.
var unchanged = []byte{}

// rewrite replaces the records of the events above low and up to high with ones that hold less, or with nothing.
func rewrite(tx *kernel.Txn, s *Stream, low, high uint64, advice string, replacement func(*Event) []byte) error {
	if low >= high {
		return nil
	}
	if high-low > commands.MaxWork {
		return kernel.OverBudget(advice)
	}
	tx.Modify(s.Resource)
	// The store takes no write during a walk.
	var numbers []uint64
	var records [][]byte
	Walk(&tx.View, s.History(), low, high, false, func(e *Event) bool {
		defer e.Release()
		if !tx.Spend(e.RemovalCost()) {
			return false
		}
		s.Stats.Bytes -= uint64(len(e.Data) + len(e.Headers))
		numbers, records = append(numbers, e.Record), append(records, bytes.Clone(replacement(e)))
		return true
	})
	if uint64(len(numbers)) < high-low {
		return kernel.OverBudget(advice)
	}
	for i, number := range numbers {
		if records[i] == nil {
			tx.Writes.Remove(number)
		} else if !bytes.Equal(records[i], unchanged) {
			tx.Writes.Rewrite(number, records[i])
		}
	}
	return nil
}

// oldestTime is when a stream's first retained event was committed, or 0.
func oldestTime(v *kernel.View, s *Stream) (oldest int64) {
	Walk(v, s.History().Expecting(1), s.Head.Purged, s.Head.Revision, false, func(e *Event) bool {
		oldest = e.CommitTime
		return false
	})
	return oldest
}
