package groups

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

func listDeadEvents(v *kernel.View, m *commands.ListDeadEventsRequest) (*commands.DeadEventList, error) {
	g, err := open(v, m.Group, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	t, reply := delivery.GroupRows(v, g.Epoch), &commands.DeadEventList{Cut: v.Cut()}
	reply.More, err = delivery.ListRows(v, t, leasequeue.Dead, "", m.Limit, m.Cursor, func(row *leasequeue.Row, lastError string) {
		reply.Dead = append(reply.Dead, &commands.DeadEvent{Event: showRow(v, g.Resource, row), Attempt: row.Attempts, Error: lastError})
	})
	return reply, err
}

func eachDeadEvent(remedy func(delivery.Table, *leasequeue.Row) error) func(*kernel.Txn, *commands.DeadEventsRequest) (*commands.Count, error) {
	return func(tx *kernel.Txn, m *commands.DeadEventsRequest) (*commands.Count, error) {
		g, err := open(&tx.View, m.Group, kernel.MayManage)
		if err != nil {
			return nil, err
		}
		return delivery.EachDead(tx, delivery.GroupRows(&tx.View, g.Epoch), m.Sequences, m.All, remedy)
	}
}
