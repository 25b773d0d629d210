package groups

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// dropRows deletes the rows of an epoch that has ended. What is too much for one command is left to
// the leader's chores.
func dropRows(tx *kernel.Txn, epoch uint64) {
	left := commands.MaxWork
	left -= tx.DeleteUnder(delivery.GroupRowsKey(epoch), left)
	left -= tx.DeleteUnder(append(kernel.Key{delivery.KeyHeadTable}, delivery.GroupRowsKey(epoch)...), left)
	if k := kernel.NewKey(sweepTable).Number(epoch); left == 0 {
		tx.Writes.Put(k, []byte{})
	} else {
		tx.Writes.Delete(k)
	}
}

// dueSweeps names an ended epoch that still has rows, if there is one.
func dueSweeps(v *kernel.View) (due []*statepb.Counter) {
	v.Scan(kernel.Key{sweepTable}, func(rest, _ []byte) bool {
		epoch, _ := kernel.CutNumber(rest)
		due = append(due, &statepb.Counter{Value: epoch})
		return false
	})
	return due
}

func sweep(tx *kernel.Txn, epoch *statepb.Counter) { dropRows(tx, epoch.Value) }
