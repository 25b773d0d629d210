package fsm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyload/keyload/fsm/internal/statepb"
)

// maxBacklogs is how many queues, and how many groups, have metrics of their own.
const maxBacklogs = 500

// Backlog is the unfinished work of a queue or a group, over all partitions.
type Backlog struct {
	Tenant, Database, Name string
	Lag, Dead              uint64
}

// Gauges are figures for metrics. Their number is bounded: those with the most lag are kept.
type Gauges struct {
	Queues, Groups []Backlog
	Pins           uint64
}

// Gauges reads this node's state.
func (m *Machine) Gauges(ctx context.Context, now time.Time) (gauges Gauges, err error) {
	err = m.inspect(ctx, now, func(v *view) error {
		queues, groups := backlogSums{}, backlogSums{}
		v.eachQueue(func(d *definition, prefix key) {
			queues.add(v, [3]string{d.tenant, d.database, d.name}, v.table(prefix, 0), 0)
		})
		v.eachGroup(func(p partitionName, name string, _ *statepb.Group) {
			v.tenant, v.database = p.tenant, p.database
			if g := v.group(v.partitionNamed(p.name), name); g != nil {
				groups.add(v, [3]string{p.tenant, p.database, name}, v.groupRows(g.Epoch), g.unread(g.Place))
				gauges.Pins++
			}
		})
		v.scan(key{feedTable}, func(_, value []byte) bool {
			var f statepb.Feed
			v.decode(value, &f)
			gauges.Pins += f.Pins
			return true
		})
		gauges.Queues, gauges.Groups = queues.largest(), groups.largest()
		return nil
	})
	return gauges, err
}

// backlogSums is by tenant, database and name.
type backlogSums map[[3]string]Backlog

func (s backlogSums) add(v *view, name [3]string, t table, unread uint64) {
	v.spend(0) // It notices the end of the context.
	dead, err := t.CountDead()
	v.fail(err)
	s[name] = Backlog{name[0], name[1], name[2], s[name].Lag + t.Len() + unread, s[name].Dead + dead}
}

func (s backlogSums) largest() []Backlog {
	sorted := slices.SortedFunc(maps.Values(s), func(a, b Backlog) int {
		return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Database, b.Database), cmp.Compare(a.Name, b.Name))
	})
	return sorted[:min(len(sorted), maxBacklogs)]
}
