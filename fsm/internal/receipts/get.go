package receipts

import (
	"bytes"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
)

func getReceipt(v *kernel.View, _ *commands.PlainRequest) (*commands.StoredOutcome, error) {
	asked, fingerprint := v.Meta, intentFingerprint(v)
	if v.Follows(rule.LastTryIsTheOutcome) {
		skipLostTries(v)
	}
	receipt, err := slotOf(v).load(v)
	if receipt == nil && asked.Intent == "" { // A plain commit that lost a race has no later try.
		v.Meta = asked
		receipt, err = slotOf(v).load(v)
	}
	switch {
	case err != nil:
		return nil, err
	case receipt == nil:
		return nil, commands.NotFound.Errorf("no outcome is stored under command_id %q; it is safe to send the command under that ID", asked.CommandId)
	// INVARIANT(receipt-answers-its-intent): A decision never gets the outcome of another under its ID.
	case asked.Intent != "" && receipt.Intent && !bytes.Equal(receipt.Fingerprint, fingerprint):
		return nil, usedID(v)
	}
	if err := mayShow(v, receipt); err != nil {
		return nil, err
	}
	op := commands.ByNumber(receipt.Operation)
	outcome := &commands.StoredOutcome{Operation: op.Name, Error: receipt.Problem}
	if receipt.Intent {
		outcome.HadIntent = new(true)
	}
	if receipt.Problem != nil {
		return outcome, nil
	}
	reply := op.NewReply()
	v.Decode(AppendReply(v, nil, receipt), reply)
	outcome.Receipt, err = commands.EncodeJSON(reply)
	return outcome, err
}
