package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// ErrDisagrees is wrapped by the error of a replica that ran a command which its cluster skipped,
// or cannot run one that its cluster ran.
var ErrDisagrees = errors.New("this node disagrees with its cluster")

// CommandError is a panic that skipping one command would avoid.
type CommandError struct {
	Skip logentry.Skip
	*logentry.Panic
}

// hold is an entry that is not applied until a skip is committed. Raft goes on meanwhile, and the
// entries that it hands over are read from the log again later.
type hold struct {
	entry uint64
	// wanted is set if the operator has asked for the skip, and the log has no record of it yet.
	wanted *logentry.Skip
}

// errHeld means that an entry waits for a skip.
var errHeld = errors.New("the entry is held")

// Held reports whether the replica waits for a skip to be committed.
func (r *Replica) Held() bool { return r.hold.Load() != nil }

// WantedSkip returns the skip that the replica waits for a leader to record.
func (r *Replica) WantedSkip() (logentry.Skip, bool) {
	if h := r.hold.Load(); h != nil && h.wanted != nil {
		return *h.wanted, true
	}
	return logentry.Skip{}, false
}

// LastSkip returns the index of the last record of a skip that was applied since the start, or 0.
func (r *Replica) LastSkip() uint64 { return r.lastSkip.Load() }

// applyWithSkips applies an entry without the commands that the log says to skip, or else holds it.
func (r *Replica) applyWithSkips(entry *raft.Log) ([][]byte, error) {
	if commandsOf(entry.Index, r.ahead.uncommitted) != nil {
		r.hold.Store(&hold{entry: entry.Index})
		return nil, errHeld
	}
	recorded, isRecord := skipIn(entry)
	// INVARIANT(run-command-meets-its-skip): A replica that has run a command stops at the record of
	// its skip. One that was sent a later state never saw the command.
	if past := r.Log.Stable().Get(); isRecord && recorded.Entry > past.Installed && !slices.Contains(past.Skipped, recorded) {
		return nil, fmt.Errorf("%w: it has run the command %v, which the cluster then skipped", ErrDisagrees, recorded)
	}
	// INVARIANT(skip-holds-everywhere): A recorded skip needs neither the flag nor the bug.
	skipped := commandsOf(entry.Index, r.ahead.committed)
	for _, command := range skipped {
		r.rememberSkip(logentry.Skip{Entry: entry.Index, Command: command})
	}
	outcomes, err := r.applier.Apply(entry, skipped)
	// INVARIANT(flag-needs-the-panic): The operator's flag counts only for the command that has just panicked.
	if bug, ok := errors.AsType[*CommandError](err); ok && slices.Contains(r.Skip, bug.Skip) {
		r.hold.Store(&hold{entry.Index, &bug.Skip})
		return nil, errHeld
	}
	if r.hold.Store(nil); isRecord && err == nil {
		r.lastSkip.Store(entry.Index)
	}
	return outcomes, err
}

// rememberSkip comes before the entry's own transaction, since a restart may come between the entry
// and the record of its skip.
func (r *Replica) rememberSkip(skip logentry.Skip) {
	if stable := r.Log.Stable(); !slices.Contains(stable.Get().Skipped, skip) {
		stable.Update(func(past *raftlog.Record) { past.Skipped = append(slices.Clip(past.Skipped), skip) })
		r.Logger.Warn("skipping a command, as the log records", "skip", skip.String())
	}
}
