package replica

import (
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// Replay applies as much of a stopped node's log as can be read, committed or not. It skips the
// commands that the log says to, and those of the allowed ones that panic.
func (a *Applier) Replay(logDir string, allowed []logentry.Skip) (raftlog.Salvaged, error) {
	var recorded []logentry.Skip
	findSkips := func(entry *raft.Log) error {
		// INVARIANT(backup-keeps-skips): A backup from a folder lacks the commands that its cluster skipped.
		if skip, found := skipIn(entry); found {
			recorded = append(recorded, skip)
		}
		return nil
	}
	return raftlog.Salvage(logDir, Position(a.Store.Applied()), findSkips, func(entry *raft.Log) error {
		for skipped := commandsOf(entry.Index, recorded); ; {
			_, err := a.Apply(entry, skipped)
			bug, ok := errors.AsType[*CommandError](err)
			if !ok || !slices.Contains(allowed, bug.Skip) {
				return err
			}
			skipped = append(skipped, bug.Skip.Command)
		}
	})
}
