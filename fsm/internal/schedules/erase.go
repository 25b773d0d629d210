package schedules

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// eraseSchedule names the queue, so that its grant can be checked even if the schedule is gone.
func eraseSchedule(tx *kernel.Txn, m *commands.EraseScheduleRequest) (*commands.Done, error) {
	if _, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayPurge); err != nil {
		return nil, err
	}
	if s := load(&tx.View, pathOf(tx.Partition().PartitionName, m.Schedule)); s != nil && s.Definition.Queue != m.Queue && maySee(&tx.View, s.queue(&tx.View)) {
		return nil, commands.Conflict.Errorf("schedule %q is for the queue %q; name that one", m.Schedule, s.Definition.Queue)
	}
	tx.Writes.MarkErasure()
	kernel.Repeat(tx, kernel.Erasures, m, removeFromQueue)
	removeFromQueue(tx, m)
	return &commands.Done{}, nil
}

func removeFromQueue(tx *kernel.Txn, m *commands.EraseScheduleRequest) kernel.Repeated {
	s := load(&tx.View, pathOf(tx.Partition().PartitionName, m.Schedule))
	if s == nil || s.Definition.Queue != m.Queue {
		return kernel.Needless
	}
	remove(tx, s)
	return kernel.Wholly
}
