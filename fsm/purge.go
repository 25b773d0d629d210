package fsm

import (
	"bytes"
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func purge(tx *txn, source *resource, m *commands.Purge) (*commands.Result, error) {
	s, err := tx.streamAt(source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	if m.Through <= s.head.Purged || m.Through > s.head.Revision {
		return nil, commands.Validation.Errorf("through is %d, but %s has first_revision %d and revision %d; choose one from the first to the last",
			m.Through, s, s.head.Purged+1, s.head.Revision)
	}
	if err := tx.purge(s, m.Through); err != nil {
		return nil, err
	}
	return &commands.Result{FirstRevision: new(m.Through + 1)}, nil
}

func deleteStream(tx *txn, set *resource, m *commands.DeleteStream) (*commands.Result, error) {
	tx.change(set)
	s := tx.stream(set, m.Stream)
	if err := checkRevision(m.ExpectedRevision, s.head.Revision, "stream"); err != nil {
		return nil, err
	}
	if s.head.Purged < s.head.Revision {
		if err := tx.purge(s, s.head.Revision); err != nil {
			return nil, err
		}
	}
	if s.head.Revision > 0 {
		s.stats.Streams--
	}
	tx.writes.Delete(s.snapshotKey())
	s.head = statepb.Head{Generation: s.head.Generation + 1, Earlier: s.head.Earlier + s.head.Revision}
	tx.saveHead(s)
	return &commands.Result{Generation: &s.head.Generation}, nil
}

// purge replaces the retained events up to a revision with stubs.
func (tx *txn) purge(s *stream, through uint64) error {
	last := tx.eventAt(s.history(), through)
	if last == nil {
		return tx.err
	}
	// However many pins a stream has, a commit's first purge may look at them all.
	if tx.pinsMet > commands.MaxWork {
		return overBudget("each purge also looks at every group and feed of its stream, so send fewer at once")
	}
	pins := tx.pins(s.resource, s.id)
	tx.pinsMet += len(pins)
	// INVARIANT(pins-hold-history): No event is purged before every group and feed has finished it.
	if pin := lowestPin(pins); pin != nil && pin.Checkpoint < last.Sequence {
		return commands.ResourceExhausted.Errorf("%s pins the events of %s after sequence %d; let it catch up, or remove it",
			describePin(pin), s, pin.Checkpoint)
	}
	err := tx.rewrite(s, s.head.Purged, through, "purge up to an earlier revision first", func(e *event) []byte {
		stub := &statepb.Stub{
			Partition: e.partition, Source: e.source, Revision: e.Revision, Sequence: e.Sequence,
			Envelope: envelopeDigest(e.Type, e.SchemaVersion, e.Key, e.Occurred),
		}
		if !e.Erased {
			stub.Body = new(bodyDigest(e.Data, e.Headers))
		}
		s.stats.Count--
		return tx.encodeFiled(stubRecord, s.eventDigest(e.Id), stub)
	})
	if err != nil {
		return err
	}
	p := s.partition
	s.head.Purged = through
	s.stats.PurgedSequence = max(s.stats.PurgedSequence, last.Sequence)
	p.PurgedSequence, p.changed = max(p.PurgedSequence, last.Sequence), true
	tx.saveHead(s)
	if s.kind == topicKind {
		tx.saveOccupancy(s.resource, tx.oldestTime(s))
	}
	return nil
}

func describePin(pin *commands.Pin) string {
	if pin.Group != "" {
		return fmt.Sprintf("group %q", pin.Group)
	}
	return fmt.Sprintf("feed %q of principal %q", pin.Feed, pin.Principal)
}

func erase(tx *txn, source *resource, m *commands.Erase) (*commands.Result, error) {
	s, err := tx.streamAt(source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	low, high := max(m.GetFrom(), 1)-1, s.head.Revision
	if m.Through != nil {
		high = min(high, *m.Through)
	}
	// INVARIANT(erase-takes-snapshot): State that was computed from erased events goes with them.
	tx.writes.Delete(s.snapshotKey())
	if low < min(high, s.head.Purged) {
		s.head.Erased = max(s.head.Erased, min(high, s.head.Purged))
		tx.saveHead(s)
	}
	return &commands.Result{}, tx.rewrite(s, max(low, s.head.Purged), high, "erase in parts, with from and through", func(e *event) []byte {
		// INVARIANT(erase-removes-bodies): An erased event keeps neither data nor headers.
		e.Data, e.Headers, e.Erased = nil, nil, true
		return tx.encodeEvent(s, e.Event, e.committed)
	})
}

// rewrite replaces the records of the events above low and up to high with ones that have no body.
func (tx *txn) rewrite(s *stream, low, high uint64, advice string, replacement func(*event) []byte) error {
	if low >= high {
		return nil
	}
	if high-low > commands.MaxWork {
		return overBudget(advice)
	}
	tx.change(s.resource)
	// The store takes no write during a walk.
	var numbers []uint64
	var records [][]byte
	tx.walk(s.history(), low, high, false, func(e *event) bool {
		if !tx.spend(e.size) {
			return false
		}
		s.stats.Bytes -= uint64(len(e.Data) + len(e.Headers))
		numbers, records = append(numbers, e.record), append(records, bytes.Clone(replacement(e)))
		return true
	})
	if uint64(len(numbers)) < high-low {
		return overBudget(advice)
	}
	for i, number := range numbers {
		tx.writes.Rewrite(number, records[i])
	}
	return nil
}
