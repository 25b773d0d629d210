package streams

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// snapshots is what a stream has stored of its state. One version counts the changes to all of them.
type snapshots struct {
	version, erasedVersion uint64
	all                    []*statepb.Snapshot // The last stored first.
	bytes                  int
}

func (s *Stream) snapshotKey() kernel.Key { return s.Key(snapshotTable).Last(s.StreamID) }

func loadSnapshots(v *kernel.View, s *Stream) (stored snapshots) {
	last := new(statepb.Snapshot)
	if !v.Load(s.snapshotKey(), last) {
		last.Version, last.ErasedVersion = s.Floor(), s.Floor()
	}
	stored.version, stored.erasedVersion = last.Version, last.ErasedVersion
	if len(last.State) > 0 {
		stored.all = append([]*statepb.Snapshot{last}, last.Others...)
	}
	last.ErasedVersion, last.Others = 0, nil
	for _, snapshot := range stored.all {
		stored.bytes += len(snapshot.State)
	}
	return stored
}

func (stored *snapshots) save(tx *kernel.Txn, s *Stream) {
	last := new(statepb.Snapshot)
	if len(stored.all) > 0 {
		last = stored.all[0]
		last.Others = stored.all[1:]
	}
	last.Version, last.ErasedVersion = stored.version, stored.erasedVersion
	tx.Save(s.snapshotKey(), last)
}

// of returns the snapshot of one version of a reducer, or nil.
func (stored *snapshots) of(reducer string, stateSchema uint32) *statepb.Snapshot {
	for _, snapshot := range stored.all {
		// INVARIANT(snapshot-is-for-its-reducer): State is given only to the code that can read it.
		if snapshot.Reducer == reducer && snapshot.StateSchema == stateSchema {
			return snapshot
		}
	}
	return nil
}

func storeSnapshot(tx *kernel.Txn, set *kernel.Resource, m *commands.StoreSnapshot) (*commands.Result, error) {
	tx.Modify(set)
	s, err := LoadAt(&tx.View, set, m.Stream, m.Generation)
	if err != nil {
		return nil, err
	}
	stored := loadSnapshots(&tx.View, s)
	if !tx.SpendBytes(stored.bytes) {
		return nil, kernel.OverBudget("replace fewer large snapshots at once")
	}
	if err := kernel.CheckRevision(m.ExpectedVersion, stored.version, "snapshot's version"); err != nil {
		return nil, err
	}
	old := stored.of(m.Reducer, m.StateSchema)
	if !tx.Follows(rule.SnapshotForEachReducer) && len(stored.all) > 0 {
		old = stored.all[0]
	}
	// INVARIANT(snapshot-meets-its-tail): A snapshot never goes back, and every event after it is there.
	if lowest := max(old.GetRevision(), s.Head.Purged); *m.Revision < lowest || *m.Revision > s.Head.Revision {
		return nil, commands.Validation.Errorf("a snapshot of %s must have a revision from %d to %d, not %d; replay it again",
			s, lowest, s.Head.Revision, *m.Revision)
	}
	others := slices.DeleteFunc(stored.all, func(other *statepb.Snapshot) bool { return other == old || other.Revision < s.Head.Purged })
	stored.version++
	stored.all = slices.Insert(others[:min(len(others), commands.MaxSnapshots-1)], 0, &statepb.Snapshot{
		Revision: *m.Revision, Reducer: m.Reducer, StateSchema: m.StateSchema, State: m.State, SkippedTypes: m.SkippedTypes,
	})
	stored.save(tx, s)
	return &commands.Result{Version: &stored.version}, nil
}

// voidSnapshot follows the removal of a stream's events above a revision.
func voidSnapshot(tx *kernel.Txn, s *Stream, above uint64) {
	if !tx.Follows(rule.SnapshotVersionsRise) {
		tx.Writes.Delete(s.snapshotKey())
		return
	}
	stored := loadSnapshots(&tx.View, s)
	if s.Kind != kernel.SetKind || above >= s.Head.Revision && (above > 0 || stored.version == 0) { // Nothing is removed.
		return
	}
	// INVARIANT(erase-takes-snapshot): State that was computed from erased events goes with them.
	stored.all = slices.DeleteFunc(stored.all, func(snapshot *statepb.Snapshot) bool { return above < snapshot.Revision || above == 0 })
	// INVARIANT(erase-outdates-loaded-state): State that was loaded before an erase cannot be stored after it.
	stored.version++
	stored.erasedVersion = stored.version
	stored.save(tx, s)
}
