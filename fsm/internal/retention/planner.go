package retention

import (
	"bytes"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// The bounds of a round of retention, which must neither crowd out callers nor busy an idle node.
const (
	maxExpiries = 64
	maxVisits   = 20_000
	// pinnedPerLap is about how many of the topics that a pin held in the last lap are looked at again.
	pinnedPerLap = 200
	// restTime is how long a topic is left alone once all that was due has expired, so that its events go in batches.
	restTime = int64(time.Second)
)

// A planner goes round all partitions of all topics that have a retention, in laps of one or more
// rounds. It is the leader's own, and decides only what is proposed when.
type planner struct {
	// Where the next round begins: keys of retentionTable and of the occupancy table.
	topic, partition kernel.Key

	lap               uint64
	overdue, previous map[string]finding // Of this lap and the last, by occupancy key.
	pinned, wasPinned uint64
}

// finding is what a lap found in a topic's partition that had events past its retention.
type finding struct {
	pinned    bool
	expiredAt int64 // When it was last relieved of all that was due.
}

func newPlanner() func(*kernel.View) []*statepb.Expiry {
	return (&planner{overdue: map[string]finding{}}).due
}

func (p *planner) due(v *kernel.View) (due []*statepb.Expiry) {
	// INVARIANT(restored-keeps-events): Until it is resumed, a restored cluster has all the
	// events of its backup, however old they are by now.
	if v.Cluster.Paused {
		return nil
	}
	visits, events, lapDone := 0, uint64(0), true
	// INVARIANT(retention-reaches-all): A round goes on where the last one stopped, so no topic starves another.
	firstTopic, firstPartition := p.topic, p.partition
	v.ScanFrom(kernel.Key{retentionTable}, firstTopic, func(number, _ []byte) bool {
		id, _ := kernel.CutNumber(number)
		d, from := v.DefinitionNumbered(id), firstPartition
		if d == nil {
			v.Damaged("topic %d has a retention, and no name", id)
			return false
		} else if !bytes.Equal(number, firstTopic) {
			from = nil
		}
		v.ScanFrom(kernel.NewKey(kernel.OccupancyTable).Number(id), from, func(partition, value []byte) bool {
			if visits++; visits > maxVisits || len(due) == maxExpiries || events >= commands.MaxWork {
				p.topic, p.partition, lapDone = bytes.Clone(number), bytes.Clone(partition), false
				return false
			}
			var o statepb.Occupancy
			if v.Decode(value, &o); o.Oldest < retainedSince(v, d) {
				if n := p.visit(v, string(number)+string(partition), d, o.Partition); n > 0 {
					due, events = append(due, &statepb.Expiry{Topic: id, Partition: strings.Clone(o.Partition)}), events+n
				}
			}
			return true
		})
		return lapDone
	})
	if lapDone {
		*p = planner{lap: p.lap + 1, overdue: map[string]finding{}, previous: p.overdue, wasPinned: p.pinned}
		if len(due) == 0 && firstTopic != nil {
			return p.due(v) // What lies before this round's start may be due.
		}
	}
	return due
}

// visit returns how many events of an overdue partition to expire now.
func (p *planner) visit(v *kernel.View, key string, d *kernel.Definition, partition string) (count uint64) {
	f := p.previous[key]
	resting := f.expiredAt < v.Now && v.Now < f.expiredAt+restTime
	if turn := (p.lap+p.pinned)%(1+p.wasPinned/pinnedPerLap) == 0; !resting && (turn || !f.pinned) {
		var more bool
		count, more = countExpired(v, topicIn(v, d, partition))
		if f = (finding{pinned: count == 0}); count > 0 && !more {
			f.expiredAt = v.Now
		}
	}
	if p.overdue[key] = f; f.pinned {
		p.pinned++
	}
	return count
}
