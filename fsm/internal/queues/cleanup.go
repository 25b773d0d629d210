package queues

import (
	"slices"

	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
)

var cleanup = kernel.Cleanup{
	Detach:   detach,
	Reclaim:  reclaim,
	Prefixes: []kernel.Key{{delivery.QueueRowsTable}, {delivery.KeyHeadTable, delivery.QueueRowsTable}, {holdersTable}},
}

// namedList has the messages that came with an ID. Nothing else leads to them once they are finished.
var namedList = kernel.Lists.Claim('q') // partition number, resource number

func listNamed(tx *kernel.Txn, queue *kernel.Resource, record uint64) {
	if tx.Follows(rule.KeptIDsAreListed) {
		queue.Stats.Named++
		tx.Writes.Extend(queue.Within(append(make(kernel.Key, 0, 24), namedList)), queue.Stats.Named, record)
	}
}

func detach(tx *kernel.Txn, d *kernel.Deletion) error {
	for _, queue := range d.Resources {
		switch {
		case queue.Kind != kernel.QueueKind:
		case d.Partition != nil:
			delivery.Leave(tx, Pool{queue}, d.Partition)
		default:
			tx.DeleteAllUnder(delivery.PoolKey(queue.Id))
		}
	}
	return nil
}

func reclaim(tx *kernel.Txn, remains kernel.Remains) {
	if remains.Stats.Events != 0 { // It was a set or a topic.
		return
	}
	pages := kernel.Key(leasequeue.PagesUnder(remains.Under(delivery.QueueRowsTable)))
	var keys []kernel.Key
	var messages []uint64
	tx.Scan(pages, func(rest, page []byte) bool {
		keys, messages = append(keys, slices.Concat(pages, rest)), slices.AppendSeq(messages, leasequeue.IDsIn(rest, page))
		return len(messages) < tx.StepLeft()
	})
	for _, key := range keys {
		tx.Writes.Delete(key)
	}
	for _, record := range messages {
		tx.Writes.Remove(record)
	}
	if tx.Work += len(messages); tx.StepLeft() > 0 {
		tx.RemoveListed(remains.Under(namedList), nil)
	}
}
