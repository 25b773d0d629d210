package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// Enqueue adds a message for another subject, and returns its ID. It checks no grant.
func Enqueue(tx *kernel.Txn, queue *kernel.Resource, m *commands.Enqueue) (id string, err error) {
	result, err := enqueue(tx, queue, m)
	return result.GetId(), err
}

// IsPending reports whether a queue holds a message that is neither finished nor dead.
func IsPending(v *kernel.View, queue *kernel.Resource, id string) bool {
	number, _ := findMessage(v, queue, id)
	if number == 0 {
		return false
	}
	t := delivery.QueueRows(v, queue)
	row, err := t.Get(number)
	v.Fail(err)
	return row != nil && row.State(t.Now()) != leasequeue.Dead
}
