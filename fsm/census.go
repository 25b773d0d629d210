package fsm

import (
	"bytes"

	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Census counts what a backup holds, from its table entries in key order.
type Census struct {
	Incarnation string
	Position    uint64

	Partitions, Streams, Events, Documents, Messages, Principals uint64

	kinds map[string]kind // by encoded resource number
}

// Add counts one table entry.
func (c *Census) Add(k, value []byte) error {
	var v view
	switch {
	case bytes.Equal(k, clusterKey):
		v.cluster = new(statepb.Cluster)
		v.decodeCopy(value, v.cluster)
		c.Incarnation = v.incarnation()
	case bytes.Equal(k, positionKey):
		var position statepb.Counter
		v.decode(value, &position)
		c.Position = position.Value
	case bytes.HasPrefix(k, key{principalTable}):
		c.Principals++
	case bytes.HasPrefix(k, key{partitionTable}):
		c.Partitions++
	case bytes.HasPrefix(k, key{nameTable}):
		var name statepb.ResourceName
		v.decode(value, &name)
		if c.kinds == nil {
			c.kinds = map[string]kind{}
		}
		c.kinds[string(k[1:])] = kind(name.Kind)
	case bytes.HasPrefix(k, key{statsTable}):
		var stats statepb.Stats
		v.decode(value, &stats)
		_, resource := cutNumber(k[1:])
		c.count(c.kinds[string(resource)], &stats)
	}
	return v.err
}

func (c *Census) count(k kind, stats *statepb.Stats) {
	switch k {
	case collectionKind:
		c.Documents += stats.Count
	case queueKind:
		c.Messages += stats.Count
	case setKind, topicKind:
		c.Events += stats.Count
		c.Streams += stats.Streams
	}
}
