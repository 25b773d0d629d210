package fsm

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/receipts"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
)

// An entry ends with the command that brings it to either of these. They are part of the rules.
const (
	entryLoad = commands.MaxWork
	// EntryOutcomeBytes and one reply bound the outcomes of an entry.
	EntryOutcomeBytes = 2 << 20
)

// Apply decides the commands of one entry, and returns an outcome for each: see DecodeOutcome. Those
// that come after the entry's work is done get none, and have no effect. An
// error means damage, something from a later release, or a *logentry.Panic. The caller then stores
// nothing of the entry, and stops.
func (m *Machine) Apply(writes *store.Txn, entry logentry.Entry) (outcomes [][]byte, err error) {
	if entry.Version > Version {
		return nil, fmt.Errorf("%w: the log is at version %d; upgrade this node", store.ErrFormat, entry.Version)
	}
	tx := &m.tx
	// INVARIANT(entry-keeps-its-version): An entry is decided by the rules of its own version.
	tx.Begin(&m.callers, writes, entry.Version, entry.Time)
	defer tx.End()
	tx.Later = m.later
	outcomes = make([][]byte, 0, len(entry.Commands))
	defer func() {
		if cause := recover(); cause != nil {
			outcomes, err = nil, &logentry.Panic{Command: len(outcomes), Description: m.describeCommand(), Cause: fmt.Sprint(cause), Stack: debug.Stack()}
		}
	}()
	if from := writes.Applied().ClusterVersion(); from < entry.Version {
		raise(tx, from)
	}
	load, size := 0, 0
	for i, encoded := range entry.Commands {
		outcome := m.decide(encoded, slices.Contains(entry.Skipped, i))
		// INVARIANT(damage-is-no-outcome): What a replica decides on damaged data is never stored.
		if tx.Err != nil {
			return nil, tx.Err
		}
		if tx.Follows(rule.BoundedEntries) {
			outcome.Load = uint64(tx.CommandLoad())
		}
		encoded, _ = outcome.MarshalVT() // It has no way to fail.
		outcomes, load, size = append(outcomes, encoded), load+int(outcome.Load), size+len(encoded)
		// INVARIANT(entry-work-is-bounded): However heavy its commands are, an entry holds up the log for little more than one of them.
		if tx.Follows(rule.BoundedEntries) && (load >= entryLoad || size >= EntryOutcomeBytes) {
			break
		}
		// INVARIANT(restore-stops-at-its-position): No later command of the same entry is restored.
		if m.Stopped() {
			break
		}
	}
	tx.Finish()
	m.accessVersion.Store(tx.Cluster.AccessVersion)
	return outcomes, tx.Err
}

func raise(tx *kernel.Txn, from uint32) {
	for _, s := range subjects {
		if s.Raised != nil {
			s.Raised(tx, from)
		}
	}
	tx.Keep()
}

// decide runs one command, whose writes are then kept whole or dropped whole. The outcome is valid until the next.
func (m *Machine) decide(encoded []byte, skipped bool) *statepb.Outcome {
	tx, command, outcome := &m.tx, &m.command, &m.outcome
	command.Reset()
	outcome.Reset()
	if !tx.Decode(encoded, command) || !m.knows(command) {
		return nil
	}
	tx.BeginCommand(command)
	if chore, isChore := chores[command.Operation]; isChore {
		m.runChore(chore, skipped)
		return outcome
	}
	write := operations[command.Operation].Write
	if write == nil {
		m.stopAtUnknown()
		return nil
	}
	call := Call{Op: commands.ByNumber(command.Operation), KeyID: command.KeyId}
	call.Request = call.Op.NewRequest()
	if !tx.Decode(command.Request, call.Request) {
		return nil
	}
	// INVARIANT(unknown-field-stops): A replica never ignores a part of a request, such as a precondition.
	if _, err := call.Op.VersionOf(call.Request, tx.Version); err != nil {
		m.stopAtUnknown()
		return nil
	}
	// INVARIANT(skip-is-a-refusal): A skipped command does not run, and its ID never will.
	if skipped {
		write = refuseSkipped
	}
	receipt, err := receipts.Once(tx, call, command.Fingerprint, write)
	if err != nil {
		tx.Drop()
		outcome.Problem = tx.Refusal(err)
		return outcome
	}
	tx.Keep()
	if outcome.Problem = receipt.Problem; outcome.Problem == nil {
		m.reply = receipts.AppendReply(&tx.View, m.reply[:0], receipt)
		outcome.Reply = m.reply
	}
	return outcome
}

// knows stops the replica if the current command is later than its entry, or a flat part of it has an unknown field.
func (m *Machine) knows(part commands.Message) bool {
	// INVARIANT(unknown-format-stops): A replica never guesses at anything from a later release.
	if m.command.Version > m.tx.Version || len(part.ProtoReflect().GetUnknown()) > 0 {
		m.stopAtUnknown()
	}
	return m.tx.Err == nil
}

func (m *Machine) stopAtUnknown() {
	m.tx.Fail(fmt.Errorf("%w: a command with the operation number %d holds something that version %d does not have; upgrade this node",
		store.ErrFormat, m.command.Operation, m.tx.Version))
}

func refuseSkipped(*kernel.Txn, commands.Request) (commands.Message, error) {
	return nil, commands.CommandSkipped.Errorf("the command met a bug in keyload, and the operator had it skipped; it had no effect, and may meet the bug again")
}

func (m *Machine) describeCommand() string {
	op := commands.ByNumber(m.command.Operation)
	switch tx := &m.tx; {
	case op == nil:
		return fmt.Sprintf("the cluster's own background work (chore %d)", m.command.Operation)
	case tx.Caller == nil:
		return op.Name
	default:
		return fmt.Sprintf("%s with command_id %q of principal %q", op.Name, tx.Meta.CommandId, tx.Caller.Principal)
	}
}
