package retention

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// retentionTable is by the resource number of each topic that has a retention.
var retentionTable = kernel.Tables.Claim('t')

// TrackRetention follows a change of a resource's settings.
func TrackRetention(tx *kernel.Txn, d *kernel.Definition) {
	if k := kernel.NewKey(retentionTable).Number(d.Id); d.Settings.Retain != nil {
		tx.Writes.Put(k, []byte{})
	} else {
		tx.Writes.Delete(k)
	}
}

func stopRetention(tx *kernel.Txn, d *kernel.Deletion) error {
	for _, r := range d.Resources {
		if r.Settings.GetRetain() != nil && d.Partition == nil {
			tx.Writes.Delete(kernel.NewKey(retentionTable).Number(r.Id))
		}
	}
	return nil
}

func expire(tx *kernel.Txn, m *statepb.Expiry) {
	topic := tx.DefinitionNumbered(m.Topic)
	if topic == nil {
		return
	}
	s := topicIn(&tx.View, topic, m.Partition)
	if n, _ := countExpired(&tx.View, s); n > 0 {
		tx.Fail(purgeUnpinned(tx, s, s.Head.Purged+n))
		tx.Position++
	}
}

func topicIn(v *kernel.View, d *kernel.Definition, partition string) *streams.Stream {
	v.Tenant, v.Database = d.Tenant, d.Database
	return streams.Load(v, v.ResourceIn(v.PartitionNamed(partition), d), "")
}

func retainedSince(v *kernel.View, d *kernel.Definition) int64 {
	if retain := d.Settings.GetRetain(); retain != nil {
		return v.Now - int64(retain.AsDuration())
	}
	return 0
}

// countExpired counts the oldest events of a topic that one command can purge for their age, and
// reports whether that is as many as it may.
func countExpired(v *kernel.View, s *streams.Stream) (count uint64, more bool) {
	since, pin, size := retainedSince(v, s.Definition), lowestPin(pinsOn(v, s.Resource, s.StreamID)), 0
	streams.Walk(v, s.History(), s.Head.Purged, s.Head.Revision, false, func(e *streams.Event) bool {
		// INVARIANT(retention-takes-only-the-old): Retention purges no event that is young or pinned.
		if e.CommitTime >= since || pin != nil && pin.Checkpoint < e.Sequence {
			return false
		}
		count, size = count+1, size+e.RemovalCost()
		// Well within the budget, since callers wait meanwhile.
		more = count == commands.MaxWork/2 || size >= commands.MaxWorkBytes/8
		return !more
	})
	return count, more
}
