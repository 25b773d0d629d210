package fsm

import (
	"bytes"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Census counts what a backup holds, from its table entries in key order.
type Census struct {
	Incarnation string
	Position    uint64

	Partitions, Streams, Events, Documents, Messages, Principals uint64

	kinds   map[string]kernel.Kind // by encoded resource number
	garbage map[string]bool        // encoded numbers of what was deleted
}

// Add counts one table entry.
func (c *Census) Add(k, value []byte) error {
	var v kernel.View
	switch {
	case bytes.Equal(k, kernel.ClusterKey):
		v.Cluster = new(statepb.Cluster)
		v.DecodeCopy(value, v.Cluster)
		c.Incarnation = v.Incarnation()
	case bytes.Equal(k, kernel.PositionKey):
		var position statepb.Counter
		v.Decode(value, &position)
		c.Position = position.Value
	case bytes.HasPrefix(k, kernel.Key{kernel.PrincipalTable}):
		c.Principals++
	case bytes.HasPrefix(k, kernel.Key{kernel.PartitionTable}):
		c.Partitions++
	case bytes.HasPrefix(k, kernel.Key{kernel.GarbageTable}):
		if c.garbage == nil {
			c.garbage = map[string]bool{}
		}
		c.garbage[string(k[1:])] = true
	case bytes.HasPrefix(k, kernel.Key{kernel.NameTable}):
		var name statepb.ResourceName
		v.Decode(value, &name)
		if c.kinds == nil {
			c.kinds = map[string]kernel.Kind{}
		}
		c.kinds[string(k[1:])] = kernel.Kind(name.Kind)
	case bytes.HasPrefix(k, kernel.Key{kernel.StatsTable}):
		var stats statepb.Stats
		v.Decode(value, &stats)
		_, resource := kernel.CutNumber(k[1:])
		if kind, named := c.kinds[string(resource)]; named && !c.garbage[string(k[1:len(k)-len(resource)])] {
			c.count(kind, &stats)
		}
	}
	return v.Err
}

func (c *Census) count(k kernel.Kind, stats *statepb.Stats) {
	switch k {
	case kernel.CollectionKind:
		c.Documents += stats.Count
	case kernel.QueueKind:
		c.Messages += stats.Count
	case kernel.SetKind, kernel.TopicKind:
		c.Events += stats.Count
		c.Streams += stats.Streams
	}
}
