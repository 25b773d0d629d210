// Package backlogs counts the unfinished work of all queues and groups of a database.
package backlogs

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/queues"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Operations: []kernel.Operation{kernel.OnRead(commands.OpListBacklogs, listBacklogs)}}

func listBacklogs(v *kernel.View, m *commands.ListBacklogsRequest) (*commands.BacklogList, error) {
	return kernel.List(v, kernel.PartitionName{Tenant: v.Tenant, Database: v.Database}.Key(), m.Paging,
		func(partition string, _ []byte) *commands.BacklogList {
			if found := backlogsOf(v, v.PartitionNamed(partition), m); len(found) > 0 {
				return &commands.BacklogList{Backlogs: found}
			}
			return nil
		},
		func(partitions []*commands.BacklogList, more *commands.More) *commands.BacklogList {
			page := &commands.BacklogList{Cut: v.Cut(), More: more}
			for _, p := range partitions {
				page.Backlogs = append(page.Backlogs, p.Backlogs...)
			}
			page.Total = sum(page.Backlogs)
			return page
		})
}

func backlogsOf(v *kernel.View, p *kernel.Partition, m *commands.ListBacklogsRequest) (found []*commands.Backlog) {
	add := func(b *commands.Backlog) {
		t := b.Tally
		stuck := t.Dead+t.Blocked > 0 || t.Ready > 0 && t.Oldest.AsDuration() >= m.StuckFor.AsDuration()
		if b.Partition = p.Name; stuck || m.StuckFor == nil && t.Scheduled+t.Leased > 0 {
			found = append(found, b)
		}
	}
	// INVARIANT(backlogs-need-a-grant): The totals show no queue or group that its own read would hide.
	shows := func(r *kernel.Resource, name, wanted, other string) bool {
		v.Spend(0)
		return other == "" && (wanted == "" || wanted == name) && v.MayWatch(r)
	}
	v.ResourcesOf(p, func(r *kernel.Resource) bool {
		if r.Kind == kernel.QueueKind && r.Stats.Count > 0 && shows(r, r.Name, m.Queue, m.Group) {
			tally, _ := delivery.Tally(v, delivery.QueueRows(v, r))
			add(&commands.Backlog{Queue: r.Name, Tally: tally, Paused: queues.IsPaused(r)})
		}
		return true
	})
	groups.EachIn(v, p, func(g *groups.Group) {
		if shows(g.Resource, g.Name(), m.Group, m.Queue) {
			tally, _ := g.Tally(v)
			add(&commands.Backlog{Group: g.Name(), Tally: tally, Paused: g.Paused()})
		}
	})
	return found
}

func sum(backlogs []*commands.Backlog) *commands.Tally {
	total := &commands.Tally{Oldest: delivery.Duration(0)}
	for _, b := range backlogs {
		t := b.Tally
		total.Ready, total.Blocked, total.Scheduled = total.Ready+t.Ready, total.Blocked+t.Blocked, total.Scheduled+t.Scheduled
		total.Leased, total.Dead = total.Leased+t.Leased, total.Dead+t.Dead
		if t.Oldest.AsDuration() > total.Oldest.AsDuration() {
			total.Oldest = t.Oldest
		}
	}
	return total
}
