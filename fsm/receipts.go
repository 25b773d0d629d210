package fsm

import (
	"bytes"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/internal/wire"
)

// once returns the command's receipt: the stored one, or else a new one from running it. An error
// is a refusal that is not stored.
func (tx *txn) once(call Call, fingerprint []byte, write writeHandler) (*statepb.Receipt, error) {
	if err := tx.enter(call); err != nil {
		return nil, err
	}
	id := tx.commandDigest()
	// INVARIANT(retry-returns-receipt): A command ID that has an outcome never runs again.
	if receipt := tx.receipt(id); receipt != nil {
		// INVARIANT(changed-content-conflicts): A receipt answers only the content that earned it.
		if !bytes.Equal(receipt.Fingerprint, fingerprint) {
			return nil, commands.Conflict.Errorf("command_id %q was already used for other content; give this command a new ID", tx.meta.CommandId)
		}
		return receipt, tx.mayShow(receipt)
	}
	receipt := tx.blankReceipt(&tx.ownReceipt)
	reply, err := tx.run(call, write)
	if err == nil {
		tx.reply = wire.AppendMessage(tx.reply[:0], reply)
		if receipt.Reply = tx.reply; tx.noReceipt {
			return receipt, nil
		}
	} else {
		problem := tx.refusal(err)
		if problem == nil || !schema.Storable(commands.Code(problem.Code)) {
			return nil, err
		}
		// INVARIANT(commit-is-atomic): Of a rejected command, only its receipt stays.
		tx.drop()
		problem.Stored, problem.CommandId = true, tx.meta.CommandId
		problem.Detail += " (this outcome is stored: a new attempt needs a new command_id)"
		receipt.Problem = problem
	}
	tx.position++
	receipt.Position, receipt.Fingerprint = tx.position, fingerprint
	if !tx.caller.admin {
		receipt.Tenant, receipt.Database, receipt.Needs = tx.tenant, tx.meta.Database, tx.needs
	}
	// INVARIANT(outcome-stored-with-effects): A receipt is written in the same step as its effects.
	tx.writes.Index(id.hash(), tx.writes.Append(tx.encodeFiled(receiptRecord, id, receipt)))
	return receipt, nil
}

func (tx *txn) run(call Call, write writeHandler) (commands.Message, error) {
	if err := tx.checkIncarnation(); err != nil {
		return nil, err
	}
	return write(tx, call.Request)
}

func (v *view) blankReceipt(receipt *statepb.Receipt) *statepb.Receipt {
	*receipt = statepb.Receipt{Operation: v.op.Number, Position: v.position, Time: uint64(v.now), Life: uint32(len(v.cluster.Incarnations) - 1)}
	return receipt
}

func (v *view) commandDigest() digest {
	return append(make(key, 0, 96), commandDigest).name(v.caller.Principal).last(v.meta.CommandId).digest()
}

func (v *view) receipt(id digest) *statepb.Receipt {
	stored := v.find(receiptRecord, id)
	if stored == nil {
		return nil
	}
	receipt := new(statepb.Receipt)
	v.decodeCopy(stored, receipt)
	return receipt
}

// INVARIANT(receipt-needs-grants): A receipt is shown only to a caller who could run its command today.
func (v *view) mayShow(receipt *statepb.Receipt) error {
	if v.caller.admin {
		return nil
	}
	allowed := receipt.Tenant == v.caller.Tenant
	for _, need := range receipt.Needs {
		name := resourceName{receipt.Tenant, orDefault(receipt.Database), kind(need.Kind), need.Name}
		allowed = allowed && v.lacks(v.definition(name), permission(need.Permissions)) == 0
	}
	if !allowed {
		return commands.PermissionDenied.Errorf("the grants that this command needed are gone; ask the admin for them, then send it again")
	}
	return nil
}

// appendReply encodes the whole reply. Every reply has its stamp where Done has, and encoded
// messages merge when joined.
func (v *view) appendReply(dst []byte, receipt *statepb.Receipt) []byte {
	done := commands.Done{Stamp: &commands.Stamp{
		CommandId: v.meta.CommandId, Incarnation: v.cluster.Incarnations[receipt.Life],
		Position: receipt.Position, Time: timestamp(int64(receipt.Time)),
	}}
	end := len(dst) + done.SizeVT()
	dst = slices.Grow(dst, end-len(dst)+len(receipt.Reply))[:end]
	_, err := done.MarshalToSizedBufferVT(dst) // A direct call keeps the stamp off the heap.
	v.fail(err)
	return append(dst, receipt.Reply...)
}

func getReceipt(v *view, _ *commands.PlainRequest) (*commands.StoredOutcome, error) {
	receipt := v.receipt(v.commandDigest())
	if receipt == nil {
		return nil, commands.NotFound.Errorf("no outcome is stored under command_id %q; it is safe to send the command under that ID", v.meta.CommandId)
	}
	if err := v.mayShow(receipt); err != nil {
		return nil, err
	}
	op := commands.ByNumber(receipt.Operation)
	outcome := &commands.StoredOutcome{Operation: op.Name, Error: receipt.Problem}
	if receipt.Problem != nil {
		return outcome, nil
	}
	reply := op.NewReply()
	v.decode(v.appendReply(nil, receipt), reply)
	var err error
	outcome.Receipt, err = commands.EncodeJSON(reply)
	return outcome, err
}
