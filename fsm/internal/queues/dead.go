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
		return removeMessage(tx, queue, t, row)
	})
}

func eachDeadMessage(tx *kernel.Txn, m *commands.DeadMessagesRequest, remedy func(*kernel.Resource, delivery.Table, *leasequeue.Row) error) (*commands.Count, error) {
	queue, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	ids := make([]uint64, len(m.Ids))
	for i, id := range m.Ids {
		ids[i], _ = findMessage(&tx.View, digestOf(queue, id))
	}
	return delivery.EachDead(tx, delivery.QueueRows(&tx.View, queue), ids, m.All, func(t delivery.Table, row *leasequeue.Row) error { return remedy(queue, t, row) })
}
