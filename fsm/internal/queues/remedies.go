package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

func redriveMessages(tx *kernel.Txn, m *commands.DeadMessagesRequest) (*commands.Count, error) {
	return eachDeadMessage(tx, m, func(_ *kernel.Resource, t delivery.Table, row *leasequeue.Row) error { return t.Redrive(row) })
}

func discardMessages(tx *kernel.Txn, m *commands.DeadMessagesRequest) (*commands.Count, error) {
	return eachDeadMessage(tx, m, func(queue *kernel.Resource, t delivery.Table, row *leasequeue.Row) error {
		tx.Undoable(kernel.Cancels)
		return removeMessage(tx, queue, t, row)
	})
}

func eachDeadMessage(tx *kernel.Txn, m *commands.DeadMessagesRequest, remedy func(*kernel.Resource, delivery.Table, *leasequeue.Row) error) (*commands.Count, error) {
	queue, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	apply := func(t delivery.Table, row *leasequeue.Row) error { return remedy(queue, t, row) }
	if m.All {
		return delivery.AllDead(tx, modifyRows(tx, queue), m.DiedBy, apply), nil
	}
	return delivery.EachIn(tx, modifyRows(tx, queue), leasequeue.Dead, rowIDs(&tx.View, queue, m.Ids), apply)
}

func retryMessages(tx *kernel.Txn, m *commands.RetryMessagesRequest) (*commands.Count, error) {
	queue, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	return delivery.EachIn(tx, modifyRows(tx, queue), leasequeue.Scheduled, rowIDs(&tx.View, queue, m.Ids), delivery.Table.Hasten)
}

// rowIDs has a zero for each message that has no row.
func rowIDs(v *kernel.View, queue *kernel.Resource, messages []string) []uint64 {
	ids := make([]uint64, len(messages))
	for i, id := range messages {
		ids[i], _ = findMessage(v, queue, id)
	}
	return ids
}
