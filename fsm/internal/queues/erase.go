package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// eraseMessage counts even if the message is finished: its bytes may still be on the disks, or come back with a restore.
func eraseMessage(tx *kernel.Txn, queue *kernel.Resource, m *commands.EraseMessage) (*commands.Result, error) {
	tx.Writes.MarkErasure()
	kernel.Repeat(tx, kernel.Erasures, m, repeatErase)
	return removeNamed(tx, queue, m.Id)
}

func repeatErase(tx *kernel.Txn, m *commands.EraseMessage) kernel.Repeated {
	result, err := removeNamed(tx, tx.Resource(kernel.QueueKind, m.Queue), m.Id)
	if tx.Fail(err); !result.GetCancelled() {
		return kernel.Needless
	}
	return kernel.Wholly
}
