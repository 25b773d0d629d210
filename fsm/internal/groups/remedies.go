package groups

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

func eachDeadEvent(remedy delivery.Remedy) func(*kernel.Txn, *commands.DeadEventsRequest) (*commands.Count, error) {
	return func(tx *kernel.Txn, m *commands.DeadEventsRequest) (*commands.Count, error) {
		g, err := open(&tx.View, m.Group, kernel.MayManage)
		if err != nil {
			return nil, err
		} else if m.All {
			return delivery.AllDead(tx, g.modifyRows(tx), m.DiedBy, remedy), nil
		}
		return delivery.EachIn(tx, g.modifyRows(tx), leasequeue.Dead, m.Sequences, remedy)
	}
}

func retryEvents(tx *kernel.Txn, m *commands.RetryEventsRequest) (*commands.Count, error) {
	g, err := open(&tx.View, m.Group, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	return delivery.EachIn(tx, g.modifyRows(tx), leasequeue.Scheduled, m.Sequences, delivery.Table.Hasten)
}
