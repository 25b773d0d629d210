package fsm

import (
	"time"

	"github.com/keyload/keyload/internal/watch"
)

// Topics that concern no single resource.
const (
	// AnyChange is signalled after every entry.
	AnyChange    watch.Topic = iota
	accessChange             // keys, grants, settings or the pause
	creation                 // a new partition or resource
)

// Wait says when it is worth looking again: on a signal, or at Due unless that is zero.
type Wait struct {
	Topics []watch.Topic
	Due    time.Time
}

func (w Wait) orAccessChange() Wait {
	w.Topics = append(w.Topics, accessChange)
	return w
}

// topicOf is the topic of anything that has a number, within a partition.
func topicOf(partition, number uint64) watch.Topic {
	return watch.Topic((partition<<32 + number) * 0x9e3779b97f4a7c15 >> 32)
}

// topic is signalled when any event is added to the partition.
func (p *partition) topic() watch.Topic {
	if p.Id == 0 {
		return creation
	}
	return topicOf(p.Id, 0)
}

// topic is signalled when what the resource holds changes.
func (r *resource) topic() watch.Topic {
	if !r.exists() {
		return creation
	}
	return topicOf(r.partition.Id, r.Id)
}

// signal wakes a topic's waiters once the entry is visible.
func (tx *txn) signal(topic watch.Topic) { tx.signals = append(tx.signals, topic) }
