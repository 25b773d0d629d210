package fsm

import (
	"context"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// maxChores bounds one round of chores, so that they never crowd out other commands.
const maxChores = 64

// Chores returns the commands that the leader should propose now: one for each topic that has
// events past its retention which no pin holds, and one for rows that a group has left behind.
func (m *Machine) Chores(ctx context.Context, now time.Time) (due [][]byte, err error) {
	err = m.inspect(ctx, now, func(v *view) error {
		due = v.sweeps()
		// INVARIANT(restored-keeps-events): Until it is resumed, a restored cluster has all the
		// events of its backup, however old they are by now.
		if v.cluster.Paused {
			return nil
		}
		events := uint64(0)
		v.scan(key{retentionTable}, func(rest, _ []byte) bool {
			id, _ := cutNumber(rest)
			d := v.definitionNumbered(id)
			v.scan(newKey(occupancyTable).number(id), func(_, value []byte) bool {
				var o statepb.Occupancy
				if v.decodeCopy(value, &o); o.Oldest < v.retainedSince(d) {
					s := v.topicIn(d, o.Partition)
					if n := v.expired(s); n > 0 {
						due, events = append(due, encodeChore(expireChore, &statepb.Expiry{Topic: id, Partition: o.Partition})), events+n
					}
				}
				return len(due) < maxChores && events < commands.MaxWork
			})
			return len(due) < maxChores && events < commands.MaxWork
		})
		return nil
	})
	return due, err
}

func expire(tx *txn, request []byte) {
	var m statepb.Expiry
	if !tx.decodeCopy(request, &m) {
		return
	}
	s := tx.topicIn(tx.definitionNumbered(m.Topic), m.Partition)
	if n := tx.expired(s); n > 0 {
		tx.fail(tx.purge(s, s.head.Purged+n))
		tx.position++
	}
}

func (v *view) topicIn(d *definition, partition string) *stream {
	v.tenant, v.database = d.tenant, d.database
	return v.stream(v.resourceIn(v.partitionNamed(partition), d), "")
}

func (v *view) retainedSince(d *definition) int64 {
	if retain := d.Settings.GetRetain(); retain != nil {
		return v.now - int64(retain.AsDuration())
	}
	return 0
}

// expired counts the oldest events of a topic that one command can purge for their age.
func (v *view) expired(s *stream) (count uint64) {
	since, pin, size := v.retainedSince(s.definition), lowestPin(v.pins(s.resource, s.id)), 0
	v.walk(s.history(), s.head.Purged, s.head.Revision, false, func(e *event) bool {
		// INVARIANT(retention-takes-only-the-old): Retention purges no event that is young or pinned.
		if e.committed >= since || pin != nil && pin.Checkpoint < e.Sequence {
			return false
		}
		count, size = count+1, size+e.size
		// Well within the budget, since callers wait meanwhile.
		return count < commands.MaxWork/2 && size < commands.MaxWorkBytes/8
	})
	return count
}

// oldestTime is when a stream's first retained event was committed, or 0.
func (v *view) oldestTime(s *stream) (oldest int64) {
	v.walk(s.history(), s.head.Purged, s.head.Revision, false, func(e *event) bool {
		oldest = e.committed
		return false
	})
	return oldest
}
