package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// Pool is a queue as a delivery.Pool.
type Pool struct{ Queue *kernel.Definition }

// Settings implements delivery.Pool.
func (p Pool) Settings() delivery.Settings {
	q := p.Queue
	return delivery.Settings{Number: q.Id, Resource: q, Retry: q.Settings.GetRetry(), Limits: q.Settings.GetLimits(), Topic: q.TopicOfAllPartitions()}
}

// In implements delivery.Pool.
func (p Pool) In(v *kernel.View, partition *kernel.Partition) delivery.Part {
	queue := v.ResourceIn(partition, p.Queue)
	return delivery.Part{Table: delivery.QueueRows(v, queue), Partition: partition, Paused: queue.Stats.Paused, SourceTopic: queue.Topic()}
}

// AppendedAfter implements delivery.Pool.
func (Pool) AppendedAfter(*kernel.View, uint64, func(uint64, string) bool) {}

// modifyRows opens a queue's rows for a change.
func modifyRows(tx *kernel.Txn, queue *kernel.Resource) delivery.Table {
	delivery.Modify(tx, Pool{queue.Definition}, queue.Partition)
	return delivery.QueueRows(&tx.View, queue)
}

func pauseQueue(paused bool) func(*kernel.Txn, *commands.QueueRequest) (*commands.Done, error) {
	return func(tx *kernel.Txn, m *commands.QueueRequest) (*commands.Done, error) {
		queue := tx.Resource(kernel.QueueKind, m.Queue)
		if err := tx.RequireIn(m.Meta.Partition, queue.Definition, kernel.MayManage); err != nil {
			return nil, err
		}
		if m.Meta.Partition == kernel.AllPartitions {
			tx.Define(queue.Definition)
			queue.Paused = paused
			tx.Save(queue.Definition.Key(), &queue.Resource)
			tx.Signal(kernel.AccessChange)
		} else {
			tx.Modify(queue)
			modifyRows(tx, queue)
			queue.Stats.Paused = paused
		}
		return &commands.Done{}, nil
	}
}
