package kernel

import (
	"time"

	"github.com/keyload/keyload/internal/watch"
)

// Topics that concern no single resource.
const (
	// AnyChange is signalled after every entry.
	AnyChange    watch.Topic = iota
	AccessChange             // keys, grants, settings or the pause
	creation                 // a new partition or resource
)

// Wait says when it is worth looking again: on a signal, or at Due unless that is zero.
type Wait struct {
	Topics []watch.Topic
	Due    time.Time
	// Unhurried says of chores that are due that the next may wait, so that they take only a part of a node.
	Unhurried bool
	// Limited says that something is due already, and held back.
	Limited bool
}

// OrAccessChange adds what every waiter must look again after.
func (w Wait) OrAccessChange() Wait {
	w.Topics = append(w.Topics, AccessChange)
	return w
}

// TopicOf is the topic of anything that has a number, within a partition.
func TopicOf(partition, number uint64) watch.Topic {
	return watch.Topic((partition<<32 + number) * 0x9e3779b97f4a7c15 >> 32)
}

// Topic is signalled when any event is added to the partition.
func (p *Partition) Topic() watch.Topic {
	if p.Id == 0 {
		return creation
	}
	return TopicOf(p.Id, 0)
}

// TopicOfAllPartitions is signalled when what the resource holds changes in any partition.
func (d *Definition) TopicOfAllPartitions() watch.Topic {
	if d.Id == 0 {
		return creation
	}
	return TopicOf(0, d.Id)
}

// Topic is signalled when what the resource holds changes.
func (r *Resource) Topic() watch.Topic {
	if !r.exists() {
		return creation
	}
	return TopicOf(r.Partition.Id, r.Id)
}

// Signal wakes a topic's waiters once the entry is visible.
func (tx *Txn) Signal(topic watch.Topic) { tx.Signals = append(tx.Signals, topic) }
