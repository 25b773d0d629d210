package receipts

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

var intentDigest = kernel.Digests.Claim('I') // tenant, database, partition, intent

// intentFingerprint stands for the content of a commit that has an intent.
func intentFingerprint(v *kernel.View) []byte {
	// INVARIANT(intent-is-scoped): One intent in another partition, database or tenant is another command.
	d := kernel.NewKey(intentDigest).Name(v.Tenant).Name(v.Database).Name(kernel.OrDefault(v.Meta.Partition)).Last(v.Meta.Intent).Digest()
	return d[:12]
}

// CheckUndecided refuses a read that is part of a decision which has its outcome.
func CheckUndecided(v *kernel.View) error {
	if v.Meta.Intent == "" || v.Op == commands.OpGetReceipt.Operation {
		return nil
	}
	skipLostTries(v)
	// INVARIANT(decision-never-sees-itself): No read for a decision shows that decision's own effects.
	if decided, err := HasOutcome(v); !decided {
		return err
	}
	return commands.AlreadyDecided.Errorf("command_id %q has its outcome; do not decide again, but call receipts/get", v.Meta.CommandId)
}

// skipLostTries moves the request on to the ID of its decision's last try. Without intents, the first Go
// client spent an ID on each lost race, and derived the next from the caller's.
func skipLostTries(v *kernel.View) {
	asked := v.Meta
	// INVARIANT(earlier-decisions-stand): A decision that was made without an intent is not made again with one.
	for try := 1; lostRace(v); try++ {
		sum := sha256.Sum256([]byte(asked.CommandId))
		v.Meta = proto.CloneOf(asked)
		v.Meta.CommandId = fmt.Sprintf("%x-%d", sum[:16], try)
	}
}

func lostRace(v *kernel.View) bool {
	receipt, _ := slotOf(v).load(v) // The caller meets an expired ID itself.
	problem := receipt.GetProblem()
	return problem != nil && problem.Is(commands.RevisionConflict) && problem.Mutation != nil && *problem.Mutation == 0
}
