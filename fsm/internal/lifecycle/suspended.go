package lifecycle

import (
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// suspendedTable is by the digest of a chore that the operator has skipped.
var suspendedTable = kernel.Tables.Claim('x')

func suspendedKey(chore *statepb.Command) kernel.Key {
	d := append(kernel.Key(nil).Number(uint64(chore.Operation)), chore.Request...).Digest()
	return append(kernel.Key{suspendedTable}, d[:]...)
}

// Suspend keeps a chore from being proposed until cluster/resume.
func Suspend(tx *kernel.Txn, chore *statepb.Command) {
	// INVARIANT(skipped-chore-stays-off): The leader does not stop the cluster again with a chore that was skipped.
	tx.Writes.Put(suspendedKey(chore), []byte{})
}

// IsSuspended reports whether a chore was skipped since the last cluster/resume.
func IsSuspended(v *kernel.View, chore *statepb.Command) bool {
	return v.Get(suspendedKey(chore)) != nil
}
