// Package receipts gives each command ID one outcome.
package receipts

import (
	"bytes"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/internal/wire"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{kernel.OnRead(commands.OpGetReceipt, getReceipt)},
	Chores:     []kernel.Chore{kernel.OnPlannedChore(1040, forget, newForgetPlanner)},
	Raised:     noteOldReceipts,
}

var (
	commandDigest = kernel.Digests.Claim('c') // principal, command ID
	receiptRecord = kernel.Records.Claim('r') // filed: a statepb.Receipt

	newReceipts = kernel.PerView[newReceipt]()
)

// newReceipt is memory for the receipt of the current command.
type newReceipt struct {
	receipt statepb.Receipt
	reply   []byte
}

// Once returns the command's receipt: the stored one, or else a new one from running it. An error
// is a refusal that is not stored.
func Once(tx *kernel.Txn, call kernel.Call, fingerprint []byte, write kernel.WriteHandler) (*statepb.Receipt, error) {
	if err := tx.Enter(call); err != nil {
		return nil, err
	}
	intended := tx.Meta.Intent != ""
	if intended {
		fingerprint = intentFingerprint(&tx.View)
		skipLostTries(&tx.View)
	}
	id := slotOf(&tx.View)
	receipt, err := id.load(&tx.View)
	if err != nil {
		return nil, err
	}
	// INVARIANT(retry-returns-receipt): A command ID that has an outcome never runs again.
	if receipt != nil {
		// INVARIANT(changed-content-conflicts): A receipt answers only the content that earned it.
		if !bytes.Equal(receipt.Fingerprint, fingerprint) {
			return nil, usedID(&tx.View)
		}
		return receipt, mayShow(&tx.View, receipt)
	}
	reply, err := run(tx, call, write)
	problem := tx.Refusal(err)
	if err != nil {
		if problem == nil || !schema.Storable(commands.Code(problem.Code)) {
			return nil, err
		}
		// INVARIANT(lost-race-spends-no-id): Under an intent, a lost race is not the command's outcome.
		if intended && problem.Is(commands.RevisionConflict) {
			return nil, err
		}
		// INVARIANT(commit-is-atomic): Of a rejected command, only its receipt stays.
		tx.Drop()
		problem.Stored, problem.CommandId = true, tx.Meta.CommandId
		problem.Detail += " (this outcome is stored: a new attempt needs a new command_id)"
	}
	memory := newReceipts.Shared(&tx.View)
	receipt = blankReceipt(&tx.View, &memory.receipt)
	if receipt.Problem = problem; problem == nil {
		memory.reply = wire.AppendMessage(memory.reply[:0], reply)
		if receipt.Reply = memory.reply; tx.NoReceipt {
			return receipt, nil
		}
	}
	tx.Position++
	receipt.Position, receipt.Fingerprint, receipt.Intent = tx.Position, fingerprint, intended
	if !tx.Caller.Admin {
		receipt.Tenant, receipt.Database, receipt.Needs = tx.Tenant, tx.Meta.Database, tx.Needs
	}
	// INVARIANT(outcome-stored-with-effects): A receipt is written in the same step as its effects.
	id.save(tx, receipt)
	return receipt, nil
}

func usedID(v *kernel.View) error {
	return commands.Conflict.Errorf("command_id %q was already used for other content; give this command a new ID", v.Meta.CommandId)
}

func run(tx *kernel.Txn, call kernel.Call, write kernel.WriteHandler) (commands.Message, error) {
	if err := tx.CheckIncarnation(); err != nil {
		return nil, err
	}
	return write(tx, call.Request)
}

func blankReceipt(v *kernel.View, receipt *statepb.Receipt) *statepb.Receipt {
	*receipt = statepb.Receipt{Operation: v.Op.Number, Position: v.Position, Time: uint64(v.Now), Incarnation: uint32(len(v.Cluster.Incarnations) - 1)}
	return receipt
}

// EmptyReply has nothing but a stamp.
func EmptyReply(v *kernel.View) commands.Message {
	reply := v.Op.NewReply()
	v.Decode(AppendReply(v, nil, blankReceipt(v, new(statepb.Receipt))), reply)
	return reply
}

// HasOutcome reports whether the request's command ID is used, or else that it has expired.
func HasOutcome(v *kernel.View) (bool, error) {
	receipt, err := slotOf(v).load(v)
	return receipt != nil, err
}

func digestOfCommand(v *kernel.View) kernel.Digest {
	return append(make(kernel.Key, 0, 96), commandDigest).Name(v.Caller.Principal).Last(v.Meta.CommandId).Digest()
}

// INVARIANT(receipt-needs-grants): A receipt is shown only to a caller who could run its command today.
func mayShow(v *kernel.View, receipt *statepb.Receipt) error {
	if v.Caller.Admin {
		return nil
	}
	allowed := receipt.Tenant == v.Caller.Tenant
	for _, need := range receipt.Needs {
		name := kernel.ResourceName{Tenant: receipt.Tenant, Database: kernel.OrDefault(receipt.Database), Kind: kernel.Kind(need.Kind), Name: need.Name}
		allowed = allowed && v.AllowsAcross(need.Partitions, v.Definition(name), kernel.Permission(need.Permissions))
	}
	if !allowed {
		return commands.PermissionDenied.Errorf("the grants that this command needed are gone; ask the admin for them, then send it again")
	}
	return nil
}

// AppendReply encodes the whole reply. Every reply has its stamp where Done has, and encoded
// messages merge when joined.
func AppendReply(v *kernel.View, dst []byte, receipt *statepb.Receipt) []byte {
	done := commands.Done{Stamp: &commands.Stamp{
		CommandId: v.Meta.CommandId, Incarnation: v.Cluster.Incarnations[receipt.Incarnation],
		Position: receipt.Position, Time: kernel.Timestamp(int64(receipt.Time)),
	}}
	end := len(dst) + done.SizeVT()
	dst = slices.Grow(dst, end-len(dst)+len(receipt.Reply))[:end]
	_, err := done.MarshalToSizedBufferVT(dst) // A direct call keeps the stamp off the heap.
	v.Fail(err)
	return append(dst, receipt.Reply...)
}
