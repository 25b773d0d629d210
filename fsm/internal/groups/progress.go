package groups

import (
	"cmp"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/streams"
	"github.com/keyload/keyload/internal/watch"
)

// progressRecheck bounds how late a waiter learns of what signals nothing: a last lease that lapses,
// or a receive that only passes events.
const progressRecheck = 100 * time.Millisecond

func progress(v *kernel.View, m *commands.WaitForGroupRequest) (*commands.GroupProgress, kernel.Wait, error) {
	g := find(v, m.Group)
	switch {
	case g == nil || !v.MayWatch(g.Resource):
		return nil, kernel.Wait{}, noGroup(v, m.Group)
	case m.Through > 0 && len(m.Sequences) > 0:
		return nil, kernel.Wait{}, commands.Validation.Errorf("give either sequences or through")
	}
	last, t := g.Resource.Partition.Sequence, g.Rows(v)
	reply := &commands.GroupProgress{Cut: v.Cut(), Through: cmp.Or(m.Through, last)}
	if len(m.Sequences) > 0 {
		reply.Through = slices.Max(m.Sequences)
	}
	if reply.Through > last || m.Time != nil && !committedAt(v, g.Resource.Partition, reply.Through, m.Time.AsTime()) {
		return nil, kernel.Wait{}, commands.Validation.Errorf("this partition has no such event at sequence %d; name the partition of the receipt", reply.Through)
	}
	lowest, err := t.Lowest()
	v.Fail(err)
	finished := lowest == 0 || lowest > reply.Through
	switch {
	case finished:
	case len(m.Sequences) == 0:
		reply.Dead = firstDead(v, t, reply.Through)
	default:
		finished, reply.Dead = g.onlyOthersFail(v, t, m.Sequences, reply.Through)
	}
	// INVARIANT(wait-sees-unread-events): A group has not passed an event that no receive has reached.
	if reply.Passed = finished && g.readThrough(v, reply.Through); reply.Passed || reply.Dead != nil {
		return reply, kernel.Wait{}, nil
	}
	return reply, kernel.Wait{Topics: []watch.Topic{t.Topic}, Due: time.Unix(0, v.Now).Add(progressRecheck)}, nil
}

// committedAt gives a purged event the benefit of the doubt.
func committedAt(v *kernel.View, p *kernel.Partition, sequence uint64, at time.Time) bool {
	if sequence == 0 {
		return false
	}
	e := streams.EventAt(v, streams.PartitionHistory(p), sequence)
	return e == nil || e.Purged() || at.Equal(time.Unix(0, e.CommitTime))
}

// readThrough reports whether the group has taken or left out every event up to a sequence.
func (g *Group) readThrough(v *kernel.View, sequence uint64) bool {
	if g.place.Offset.Sequence >= sequence {
		return true
	}
	var next uint64
	_, done := g.eachUnread(v, 0, func(e *streams.Event) bool {
		next = e.Sequence
		return false
	})
	return done || next > sequence
}

func firstDead(v *kernel.View, t delivery.Table, through uint64) (dead *uint64) {
	_, err := t.List(leasequeue.Dead, "", leasequeue.Position{}, func(row *leasequeue.Row) (bool, error) {
		if row.Id <= through {
			dead = new(row.Id)
		}
		return dead == nil, nil
	})
	v.Fail(err)
	return dead
}

// onlyOthersFail reports whether all that the group has taken up to a sequence, and not finished, is held
// up by failures of other keys than those of some events.
func (g *Group) onlyOthersFail(v *kernel.View, t delivery.Table, sequences []uint64, through uint64) (only bool, dead *uint64) {
	only = true
	for _, sequence := range sequences {
		// INVARIANT(wait-needs-own-events): A failure is passed over only if it holds up none of the events asked for.
		for _, row := range g.rowsBefore(v, t, sequence) {
			if only = false; row.State(t.Now()) == leasequeue.Dead {
				return false, &row.Id
			}
		}
	}
	moving, err := t.MovingThrough(through)
	v.Fail(err)
	return only && !moving, nil
}

// rowsBefore returns the rows that keep an event from counting as finished: the head of its key, unless
// that is later. Events without a key go with those that were published at the same time.
func (g *Group) rowsBefore(v *kernel.View, t delivery.Table, sequence uint64) (rows []*leasequeue.Row) {
	add := func(row *leasequeue.Row, err error) {
		if v.Fail(err); row != nil && row.Id <= sequence {
			rows = append(rows, row)
		}
	}
	switch e := g.eventAt(v, sequence); {
	case e == nil:
	case g.keyOf(e) != "":
		add(t.Head(g.keyOf(e)))
	default:
		published := e.CommitTime
		streams.Walk(v, g.History, 0, g.PositionOf(v, e), true, func(e *streams.Event) bool {
			if e.CommitTime == published && e.Key == "" {
				add(t.Get(e.Sequence))
			}
			return e.CommitTime == published && v.Spend(e.Size)
		})
	}
	return rows
}
