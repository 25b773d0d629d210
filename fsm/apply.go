package fsm

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/receipts"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
)

// Apply decides the commands of one entry, and returns an outcome for each: see DecodeOutcome. An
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
	outcomes = make([][]byte, 0, len(entry.Commands))
	defer func() {
		if cause := recover(); cause != nil {
			outcomes, err = nil, &logentry.Panic{Command: len(outcomes), Description: m.describeCommand(), Cause: fmt.Sprint(cause), Stack: debug.Stack()}
		}
	}()
	for i, encoded := range entry.Commands {
		outcomes = append(outcomes, m.decide(encoded, slices.Contains(entry.Skipped, i)))
		// INVARIANT(damage-is-no-outcome): What a replica decides on damaged data is never stored.
		if tx.Err != nil {
			return nil, tx.Err
		}
	}
	tx.Finish()
	m.accessVersion.Store(tx.Cluster.AccessVersion)
	return outcomes, tx.Err
}

// decide runs one command, whose writes are then kept whole or dropped whole.
func (m *Machine) decide(encoded []byte, skipped bool) []byte {
	tx, command := &m.tx, &m.command
	command.Reset()
	if !tx.Decode(encoded, command) || !m.knows(command) {
		return nil
	}
	tx.BeginCommand(command)
	if chore, isChore := chores[command.Operation]; isChore {
		m.runChore(chore, skipped)
		return nil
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
		return wire.AppendMessage(nil, &statepb.Outcome{Problem: tx.Refusal(err)})
	}
	tx.Keep()
	if receipt.Problem != nil {
		return wire.AppendMessage(nil, &statepb.Outcome{Problem: receipt.Problem})
	}
	m.reply = receipts.AppendReply(&tx.View, m.reply[:0], receipt)
	outcome, _ := (&statepb.Outcome{Reply: m.reply}).MarshalVT() // It has no way to fail.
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
