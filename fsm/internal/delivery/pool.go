package delivery

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/internal/watch"
)

// A Pool is a queue or a group, over all its partitions.
type Pool interface {
	// Settings has the Number 0 until the pool exists.
	Settings() Settings
	// In opens its part in a partition.
	In(v *kernel.View, p *kernel.Partition) Part
	// AppendedAfter is streams.AppendedAfter for the source of a group. A queue has none.
	AppendedAfter(v *kernel.View, position uint64, visit func(position uint64, partition string) bool)
}

// Settings is what holds for all of a pool.
type Settings struct {
	Number uint64
	// Resource is the queue, or the group's source, on which its workers need their grants.
	Resource *kernel.Definition
	Retry    *commands.Retry
	Limits   *commands.Limits
	// Local says that the pool has one partition only.
	Local bool
	// Topic is signalled when anything is added in any partition.
	Topic watch.Topic
}

// Part is the work of a pool in one partition.
type Part struct {
	Table
	Partition *kernel.Partition
	Paused    bool
	// SourceEnd is the length of a group's history while it has events to read, and else zero.
	// SourceTopic is signalled when that grows.
	SourceEnd   uint64
	SourceTopic watch.Topic
}

// nextDue returns when a receive that takes no suspect has something to do, limits aside.
func (p Part) nextDue(v *kernel.View) int64 {
	next := int64(leasequeue.Never)
	if p.SourceEnd > 0 {
		next = p.SourceDue(p.SourceEnd)
	}
	if next > v.Now {
		due, err := p.NextDue()
		v.Fail(err)
		next = min(next, due)
	}
	return next
}

// poolTable is by a pool's number, and then one of the spaces below.
var poolTable = kernel.Tables.Claim('D')

const (
	spaceLoneClaim = iota
	spaceRate      // a partition's name or none; then a time, for all but the total
	spaceDirectory
	spaceEntries   // a partition's name
	spaceTimelines // One for each timeline: a time and a turn. It holds a partition's name.
)

// PoolKey starts the keys of what a pool stores beside its parts.
func PoolKey(number uint64) kernel.Key { return kernel.NewKey(poolTable).Number(number) }

func (s Settings) key(space byte) kernel.Key { return append(PoolKey(s.Number), space) }

// changes is signalled when a pool's directory changes.
func (s Settings) changes() watch.Topic { return kernel.TopicOf(0, s.Number) }
