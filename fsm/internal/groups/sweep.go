package groups

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// dropRows deletes what is stored under an epoch that has ended. What is too much for one command is
// left to the leader's chores.
func dropRows(tx *kernel.Txn, epoch uint64) {
	left := dropTable(tx, epoch, commands.MaxWork)
	left -= tx.DeleteUnder(delivery.PoolKey(epoch), left)
	left = dropPlaces(tx, epoch, left)
	if k := kernel.NewKey(sweepTable).Number(epoch); left == 0 {
		tx.Writes.Put(k, []byte{})
	} else {
		tx.Writes.Delete(k)
	}
}

// dropTable deletes so many keys of an epoch's rows at most, and returns how many more it could have.
func dropTable(tx *kernel.Txn, epoch uint64, left int) int {
	left -= tx.DeleteUnder(delivery.GroupRowsKey(epoch), left)
	return left - tx.DeleteUnder(append(kernel.Key{delivery.KeyHeadTable}, delivery.GroupRowsKey(epoch)...), left)
}

// dropPlaces is dropTable for the places of a wide group.
func dropPlaces(tx *kernel.Txn, epoch uint64, left int) int {
	for left > 0 {
		var place statepb.Group
		var key kernel.Key
		tx.Scan(placesKey(epoch), func(partition, value []byte) bool {
			key = append(placesKey(epoch), partition...)
			tx.DecodeCopy(value, &place)
			return false
		})
		if key == nil {
			break
		}
		if left = dropTable(tx, place.Epoch, left); left > 0 {
			tx.Writes.Delete(delivery.EpochKey(place.Epoch))
			tx.Writes.Delete(key)
			left--
		}
	}
	return left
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
