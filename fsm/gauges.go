package fsm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/deletion"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/feeds"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/queues"
	"github.com/keyload/keyload/fsm/internal/schedules"
)

// maxBacklogs is how many queues, and how many groups, have metrics of their own.
const maxBacklogs = 500

// Backlog is the unfinished work of a queue or a group, over all partitions.
type Backlog struct {
	Tenant, Database, Name string
	// Lag counts all that is unfinished, timers included. Blocked is a part of Ready.
	Lag, Ready, Blocked, Dead uint64
	// Oldest is the longest that any ready item has been due.
	Oldest time.Duration
}

// Gauges are figures for metrics. Their number is bounded: those with the most lag are kept.
type Gauges struct {
	Queues, Groups []Backlog
	Pins           uint64
	// Unreclaimed counts what deletions have left to do.
	Unreclaimed uint64
	// FailingSchedules counts, by tenant, database and name, the partitions in which a schedule has an error.
	FailingSchedules map[[3]string]uint64
	SchedulesOverdue time.Duration
}

// Gauges reads this node's state.
func (m *Machine) Gauges(ctx context.Context, now time.Time) (gauges Gauges, err error) {
	err = m.inspect(ctx, now, func(v *kernel.View) error {
		ofQueues, ofGroups := backlogSums{}, backlogSums{}
		queues.Each(v, func(d *kernel.Definition, prefix kernel.Key) {
			tally, _ := delivery.Tally(v, delivery.OpenTable(v, prefix, 0))
			ofQueues.add(v, [3]string{d.Tenant, d.Database, d.Name}, tally)
		})
		groups.Each(v, func(g *groups.Group) {
			tally, _ := g.Tally(v)
			ofGroups.add(v, [3]string{g.Resource.Tenant, g.Resource.Database, g.Name()}, tally)
			gauges.Pins++
		})
		gauges.Pins += feeds.CountPins(v)
		gauges.Unreclaimed = deletion.CountUnreclaimed(v)
		gauges.FailingSchedules, gauges.SchedulesOverdue = failingSchedules(v), schedules.Overdue(v)
		gauges.Queues, gauges.Groups = ofQueues.largest(), ofGroups.largest()
		return nil
	})
	return gauges, err
}

func failingSchedules(v *kernel.View) map[[3]string]uint64 {
	counts := map[[3]string]uint64{}
	schedules.EachFailing(v, func(p kernel.PartitionName, name string) {
		if key := [3]string{p.Tenant, p.Database, name}; len(counts) < maxBacklogs || counts[key] > 0 {
			counts[key]++
		}
	})
	return counts
}

// backlogSums is by tenant, database and name.
type backlogSums map[[3]string]Backlog

func (s backlogSums) add(v *kernel.View, name [3]string, t *commands.Tally) {
	v.RenewBudget() // Each is counted as far as a request for it alone would.
	sum := s[name]
	s[name] = Backlog{
		Tenant: name[0], Database: name[1], Name: name[2], Lag: sum.Lag + t.Ready + t.Scheduled + t.Leased + t.Dead,
		Ready: sum.Ready + t.Ready, Blocked: sum.Blocked + t.Blocked, Dead: sum.Dead + t.Dead, Oldest: max(sum.Oldest, t.Oldest.AsDuration()),
	}
}

func (s backlogSums) largest() []Backlog {
	sorted := slices.SortedFunc(maps.Values(s), func(a, b Backlog) int {
		return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Database, b.Database), cmp.Compare(a.Name, b.Name))
	})
	return sorted[:min(len(sorted), maxBacklogs)]
}
