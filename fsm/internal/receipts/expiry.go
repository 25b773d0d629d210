package receipts

import (
	"encoding/binary"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// expiringTable has receipts by their deadline, so that any number of them go in one step.
var expiringTable = kernel.Tables.Claim('R') // deadline in seconds (8), digest

// forgetAfter is how many seconds an expired receipt may stay, so that a chore takes many at once.
const forgetAfter = 5

// A slot is where the receipt of a command ID belongs.
type slot struct {
	digest   kernel.Digest
	expires  bool
	deadline int64
}

func slotOf(v *kernel.View) slot {
	deadline, expires := commands.DeadlineOf(v.Meta.CommandId)
	return slot{digestOfCommand(v), expires && v.Follows(rule.ExpiringIDs), deadline.Unix()}
}

func deadlineKey(buf kernel.Key, deadline int64) kernel.Key {
	return binary.BigEndian.AppendUint64(append(buf, expiringTable), uint64(deadline))
}

type slotKey [1 + 8 + len(kernel.Digest{})]byte

var slotKeys = kernel.PerRequest[slotKey]()

func (s slot) key(v *kernel.View) kernel.Key {
	return append(deadlineKey(slotKeys.Shared(v)[:0], s.deadline), s.digest[:]...)
}

func seconds(v *kernel.View) int64 { return v.Now / int64(time.Second) }

// load returns the slot's receipt, or nil if its command has no outcome.
func (s slot) load(v *kernel.View) (*statepb.Receipt, error) {
	var stored []byte
	// INVARIANT(old-receipts-stay): A receipt of version 1 is kept for ever, whatever its ID looks like.
	if !s.expires || v.Cluster.OldReceipts {
		stored = v.Find(receiptRecord, s.digest)
	}
	if stored == nil && s.expires {
		// INVARIANT(expired-id-never-runs): From its deadline on, an ID is refused, whether or not its receipt has gone.
		if seconds(v) >= s.deadline {
			return nil, expired(v)
		}
		stored = v.Get(s.key(v))
	}
	if stored == nil {
		return nil, nil
	}
	receipt := new(statepb.Receipt)
	v.DecodeCopy(stored, receipt)
	return receipt, nil
}

func (s slot) save(tx *kernel.Txn, receipt *statepb.Receipt) {
	if s.expires {
		tx.Save(s.key(&tx.View), receipt)
	} else {
		tx.Writes.Index(s.digest.Hash(), tx.Writes.Append(tx.EncodeFiled(receiptRecord, s.digest, receipt)))
	}
}

// noteOldReceipts spares a cluster that has none the search for them.
func noteOldReceipts(tx *kernel.Txn, from uint32) {
	if from < uint32(rule.ExpiringIDs) && tx.Position > 0 {
		tx.Cluster.OldReceipts = true
		tx.SaveCluster()
	}
}

func expired(v *kernel.View) error {
	problem := commands.CommandExpired.Errorf("the deadline of command_id %q has passed by the cluster's clock, and its outcome is no longer known; "+
		"if it was never sent before, use a later deadline, and otherwise read the data to see whether it took effect", v.Meta.CommandId)
	problem.CommandId, problem.Time = v.Meta.CommandId, kernel.Timestamp(v.Now)
	return problem
}

func forget(tx *kernel.Txn, _ *statepb.Forgetting) {
	// INVARIANT(receipts-outlast-their-ids): A receipt goes only by replicated time, once its ID is refused.
	tx.Writes.DeleteRange(kernel.Key{expiringTable}, deadlineKey(nil, seconds(&tx.View)+1))
}

func newForgetPlanner() func(*kernel.View) []*statepb.Forgetting {
	var nextLook int64
	return func(v *kernel.View) []*statepb.Forgetting {
		if seconds(v) < nextLook {
			return nil
		}
		first, err := v.Store.First(kernel.Key{expiringTable}, deadlineKey(nil, seconds(v)+1))
		if v.Fail(err); err != nil {
			return nil
		}
		// Whatever is stored from now on has a later deadline.
		earliest := seconds(v)
		if first != nil {
			earliest = int64(binary.BigEndian.Uint64(first[1:]))
		}
		// INVARIANT(nothing-to-forget-writes-nothing): The chore is proposed only for a receipt that is due to go.
		if nextLook = earliest + forgetAfter; seconds(v) < nextLook {
			return nil
		}
		return []*statepb.Forgetting{{}}
	}
}
