package streams

import (
	"cmp"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func (s *Stream) snapshotKey() kernel.Key { return s.Key(snapshotTable).Last(s.StreamID) }

func storeSnapshot(tx *kernel.Txn, set *kernel.Resource, m *commands.StoreSnapshot) (*commands.Result, error) {
	tx.Modify(set)
	s, err := LoadAt(&tx.View, set, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	var old statepb.Snapshot
	if tx.Load(s.snapshotKey(), &old); !tx.SpendBytes(len(old.State)) {
		return nil, kernel.OverBudget("replace fewer large snapshots at once")
	}
	if err := kernel.CheckRevision(m.ExpectedVersion, old.Version, "snapshot's version"); err != nil {
		return nil, err
	}
	// INVARIANT(snapshot-meets-its-tail): A snapshot never goes back, and every event after it is there.
	if lowest := max(old.Revision, s.Head.Purged); *m.Revision < lowest || *m.Revision > s.Head.Revision {
		return nil, commands.Validation.Errorf("a snapshot of %s must have a revision from %d to %d, not %d; replay it again",
			s, lowest, s.Head.Revision, *m.Revision)
	}
	version := old.Version + 1
	tx.Save(s.snapshotKey(), &statepb.Snapshot{Version: version, Revision: *m.Revision, Reducer: m.Reducer, StateSchema: m.StateSchema, State: m.State, ErasedVersion: old.ErasedVersion})
	return &commands.Result{Version: &version}, nil
}

// voidSnapshot follows the removal of a stream's events above a revision.
func voidSnapshot(tx *kernel.Txn, s *Stream, above uint64) {
	if !tx.Follows(rule.SnapshotVersionsRise) {
		tx.Writes.Delete(s.snapshotKey())
		return
	}
	slot := new(statepb.Snapshot)
	stored := tx.Load(s.snapshotKey(), slot)
	switch {
	case s.Kind != kernel.SetKind, above >= s.Head.Revision && (above > 0 || !stored): // Nothing is removed.
		return
	// INVARIANT(erase-takes-snapshot): State that was computed from erased events goes with them.
	case above < slot.Revision || above == 0:
		slot = &statepb.Snapshot{Version: slot.Version}
	}
	// INVARIANT(erase-outdates-loaded-state): State that was loaded before an erase cannot be stored after it.
	slot.Version++
	slot.ErasedVersion = slot.Version
	tx.Save(s.snapshotKey(), slot)
}

func replayStream(v *kernel.View, m *commands.ReplayRequest) (*commands.Replay, error) {
	set, err := v.Open(kernel.SetKind, m.Set, kernel.MayReplay)
	if err != nil {
		return nil, err
	}
	s, err := LoadAt(v, set, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	var stored statepb.Snapshot
	v.Load(s.snapshotKey(), &stored)
	reply := &commands.Replay{Cut: v.Cut(), Head: showHead(&s.Head), SnapshotVersion: stored.Version}
	if m.HeadOnly {
		reply.ErasedVersion = &stored.ErasedVersion
		return reply, nil
	}
	if len(stored.State) > 0 && !m.FromStart {
		// INVARIANT(snapshot-is-for-its-reducer): State is given only to the code that can read it.
		if stored.Reducer != m.Reducer || stored.StateSchema != m.StateSchema {
			return nil, commands.FormatUnsupported.Errorf("the snapshot is from reducer %q with state_schema %d; replay with from_start, and store a new one",
				stored.Reducer, stored.StateSchema)
		}
		reply.Snapshot = &commands.Snapshot{Version: stored.Version, Revision: stored.Revision, State: stored.State}
	}
	after := reply.Snapshot.GetRevision()
	tail, limit := s.Head.Revision-after, cmp.Or(m.MaxEvents, commands.MaxWork)
	switch {
	case after > s.Head.Revision:
		v.Damaged("the snapshot of %s is past its head", s)
		return nil, v.Err
	case after < s.Head.Purged:
		return nil, commands.HistoryUnavailable.Errorf("%s is purged through revision %d; store a snapshot at that revision or later", s, s.Head.Purged)
	case tail > uint64(limit):
		return nil, commands.BudgetExceeded.Errorf("%d events follow the snapshot, and the limit is %d; read them in pages, and store a later snapshot", tail, limit)
	}
	size := 0
	Walk(v, s.History(), after, s.Head.Revision, false, func(e *Event) bool {
		// INVARIANT(replay-is-whole): A replay has every event after its snapshot, with its body, or fails.
		if e.Erased {
			err = commands.HistoryUnavailable.Errorf("revision %d of %s is erased; store a snapshot at that revision or later", e.Revision, s)
		}
		reply.Events, size = append(reply.Events, Show(v, set, e)), size+e.SizeVT()
		return err == nil && v.Spend(e.Size) && size <= commands.MaxReplyBytes
	})
	if err != nil {
		return nil, err
	}
	if uint64(len(reply.Events)) < tail || v.Encoding.Size(reply) > commands.MaxReplyBytes {
		return nil, commands.BudgetExceeded.Errorf("the snapshot and its tail are larger than %d MiB; read the events in pages, and store a later snapshot", commands.MaxReplyBytes>>20)
	}
	return reply, nil
}
