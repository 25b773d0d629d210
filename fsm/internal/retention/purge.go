// Package retention removes events, by command or by age, as far as the pins of groups and feeds allow.
package retention

import (
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{kernel.OnRead(commands.OpListPins, listPins)},
	Mutations: []kernel.Mutation{
		kernel.OnMutation((*commands.Mutation).GetPurge, purgeTarget, purge).Sweeping(),
		kernel.OnMutation((*commands.Mutation).GetDeleteStream, kernel.Needs(kernel.MayPurge, kernel.SetKind, (*commands.DeleteStream).GetSet), deleteStream).Sweeping(),
	},
	Chores:  []kernel.Chore{kernel.OnPlannedChore(1001, expire, newPlanner)},
	Cleanup: kernel.Cleanup{Detach: stopRetention},
}

func purgeTarget(tx *kernel.Txn, m *commands.Purge) (*kernel.Resource, error) {
	return tx.OpenSource(m.Log.Set, m.Log.Topic, kernel.MayPurge)
}

func purge(tx *kernel.Txn, source *kernel.Resource, m *commands.Purge) (*commands.Result, error) {
	s, err := streams.LoadAt(&tx.View, source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	if m.Through <= s.Head.Purged || m.Through > s.Head.Revision {
		return nil, commands.Validation.Errorf("through is %d, but %s has first_revision %d and revision %d; choose one from the first to the last",
			m.Through, s, s.Head.Purged+1, s.Head.Revision)
	}
	if err := purgeUnpinned(tx, s, m.Through); err != nil {
		return nil, err
	}
	tx.Undoable(kernel.Purges)
	return &commands.Result{FirstRevision: new(m.Through + 1)}, nil
}

func deleteStream(tx *kernel.Txn, set *kernel.Resource, m *commands.DeleteStream) (*commands.Result, error) {
	tx.Modify(set)
	s := streams.Load(&tx.View, set, m.Stream)
	if err := kernel.CheckRevision(m.ExpectedRevision, s.Head.Revision, "stream"); err != nil {
		return nil, err
	}
	if s.Head.Purged < s.Head.Revision {
		if err := purgeUnpinned(tx, s, s.Head.Revision); err != nil {
			return nil, err
		}
	}
	streams.NextGeneration(tx, s)
	tx.Undoable(kernel.Deletes)
	return &commands.Result{Generation: &s.Head.Generation}, nil
}

// pinCounts has how many pins the purges of a command have looked at.
var pinCounts = kernel.PerRequest[int]()

// purgeUnpinned drops the events up to a revision, unless one of them is pinned.
func purgeUnpinned(tx *kernel.Txn, s *streams.Stream, through uint64) error {
	last := streams.EventAt(&tx.View, s.History(), through)
	if last == nil {
		return tx.Err
	}
	pinsMet := pinCounts.Shared(&tx.View)
	// However many pins a stream has, a commit's first purge may look at them all.
	if *pinsMet > commands.MaxWork {
		return kernel.OverBudget("each purge also looks at every group and feed of its stream, so send fewer at once")
	}
	pins := pinsOn(&tx.View, s.Resource, s.StreamID)
	*pinsMet += len(pins)
	// INVARIANT(pins-hold-history): No event is purged before every group and feed has finished it.
	if pin := lowestPin(pins); pin != nil && pin.Checkpoint < last.Sequence {
		return commands.ResourceExhausted.Errorf("%s pins the events of %s after sequence %d; let it catch up, or remove it",
			describePin(pin), s, pin.Checkpoint)
	}
	return streams.Truncate(tx, s, last)
}

func describePin(pin *commands.Pin) string {
	if pin.Group != "" {
		return fmt.Sprintf("group %q", pin.Group)
	}
	return fmt.Sprintf("feed %q of principal %q", pin.Feed, pin.Principal)
}
