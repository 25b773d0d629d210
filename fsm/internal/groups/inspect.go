package groups

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// eachUnread visits the events beyond a position that the group has yet to take. If visit refuses one,
// or the budget ends, it returns false and the position to go on from.
func (g *Group) eachUnread(v *kernel.View, position uint64, visit func(*streams.Event) bool) (rest uint64, done bool) {
	start, taken := g.place.Offset.Position, g.taken()
	position = max(position, start)
	streams.WalkOn(v, g.History, position, func(e *streams.Event) bool {
		if !v.Spend(e.Size) || !e.Purged() && taken.Bit(int(position-start)) == 0 && !g.leavesOut(e) && !visit(e) {
			return false
		}
		position = e.Position
		return true
	})
	return position, position >= g.History.Length
}

// standingOfUnread explains an event that no receive has taken.
func (g *Group) standingOfUnread(v *kernel.View, t delivery.Table, e *streams.Event) delivery.Standing {
	head, err := t.Head(g.keyOf(e))
	if v.Fail(err); head != nil && head.Blocks(t.Now()) {
		return delivery.Standing{State: leasequeue.Blocked, Blocker: head}
	}
	return delivery.Standing{State: leasequeue.Ready}
}

// Tally is delivery.Tally with the events that the group has yet to take.
func (g *Group) Tally(v *kernel.View) (tally *commands.Tally, estimated bool) {
	t := g.Rows(v)
	tally, estimated = delivery.Tally(v, t)
	if g.Unread() == 0 {
		return tally, estimated
	}
	tally.Ready += g.Unread()
	if first := streams.EventAfter(v, g.History, g.place.Offset.Position); first != nil && !first.Purged() {
		tally.Oldest = delivery.Duration(max(int64(tally.Oldest.AsDuration()), t.Now()-first.CommitTime))
	}
	if tally.Dead+tally.Scheduled > 0 {
		_, done := g.eachUnread(v, 0, func(e *streams.Event) bool {
			if g.standingOfUnread(v, t, e).Blocker != nil {
				tally.Blocked++
			}
			return true
		})
		estimated = estimated || !done
	}
	return tally, estimated
}

func describe(v *kernel.View, g *Group) *commands.Group {
	d, rows := g.definition, g.Rows(v)
	counts, err := rows.Count()
	v.Fail(err)
	info := &commands.Group{
		Group: g.name, Source: d.Source, Retry: d.Retry, Limits: d.Limits, Paused: g.Paused(), Checkpoint: Checkpoint(v, g),
		Lag: rows.Len() + g.Unread(), Leased: counts[leasequeue.Leased], Dead: counts[leasequeue.Dead],
	}
	if v.Follows(rule.StuckWorkExplained) {
		t, estimated := g.Tally(v)
		info.Scheduled, info.Blocked, info.BlockedEstimated, info.Oldest = &t.Scheduled, &t.Blocked, estimated, t.Oldest
	}
	return info
}

func getGroup(v *kernel.View, m *commands.GroupRequest) (*commands.FoundGroup, error) {
	g := find(v, m.Group)
	if g == nil || !v.MayWatch(g.Resource) {
		return nil, noGroup(v, m.Group)
	}
	return &commands.FoundGroup{Cut: v.Cut(), Info: describe(v, g)}, nil
}

func listGroups(v *kernel.View, m *commands.ListRequest) (*commands.GroupList, error) {
	p := v.Partition().PartitionName
	names := kernel.NamesSpan(groupsKey(p), m.Paging)
	names.Also = wideGroupsKey(p)
	return kernel.ListSpan(v, names, names.Prefix, m.Paging.Limit, m.Paging.Cursor,
		func(name string, _ []byte) *commands.Group {
			if g := find(v, name); g != nil && v.MayWatch(g.Resource) {
				return describe(v, g)
			}
			return nil
		},
		func(items []*commands.Group, more *commands.More) *commands.GroupList {
			return &commands.GroupList{Cut: v.Cut(), Groups: items, More: more}
		})
}

func pending(e *commands.Event, due int64, attempt uint32, s delivery.Standing) *commands.PendingEvent {
	shown := &commands.PendingEvent{Event: e, Due: kernel.Timestamp(due), Attempt: attempt, Error: s.Error, Died: s.Died, Cause: s.Cause}
	if s.Blocker != nil {
		shown.BlockedBy = &s.Blocker.Id
	}
	return shown
}

func (g *Group) showRow(v *kernel.View, row *leasequeue.Row, s delivery.Standing) *commands.PendingEvent {
	return pending(showEvent(v, g.Resource, row.Id, streams.EventNumbered(v, row.Ref)), row.Due, row.Attempts, s)
}

// listEvents lists the events that have been taken, and then those that have not.
func listEvents(v *kernel.View, m *commands.ListGroupEventsRequest) (*commands.PendingEventList, error) {
	g, err := open(v, m.Group, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	t, state := g.Rows(v), delivery.StateNamed(m.State)
	page, err := delivery.NewListing(v, t, state, "", m.Limit, m.Cursor)
	if err != nil {
		return nil, err
	}
	reply := &commands.PendingEventList{Cut: v.Cut()}
	var next *leasequeue.Position
	var from uint64
	// A cursor among the unread events has no time, and a position in their history.
	if page.From.Time == leasequeue.Never {
		from = page.From.ID
	} else {
		next = page.Rows(func(row *leasequeue.Row, s delivery.Standing) {
			reply.Events = append(reply.Events, g.showRow(v, row, s))
		})
	}
	if next == nil && (state == leasequeue.Ready || state == leasequeue.Blocked) {
		rest, done := g.eachUnread(v, from, func(e *streams.Event) bool {
			s := g.standingOfUnread(v, t, e)
			if state == leasequeue.Blocked && s.Blocker == nil {
				return true
			} else if !page.Takes(streams.EventSize(g.Resource, e), "") {
				return false
			}
			reply.Events = append(reply.Events, pending(streams.Show(v, g.Resource, e), e.CommitTime, 0, s))
			return true
		})
		if !done {
			next = &leasequeue.Position{Time: leasequeue.Never, ID: rest}
		}
	}
	reply.More = page.More(next)
	return reply, nil
}

func listDeadEvents(v *kernel.View, m *commands.ListDeadEventsRequest) (*commands.DeadEventList, error) {
	page, err := listEvents(v, &commands.ListGroupEventsRequest{Group: m.Group, State: "dead", Limit: m.Limit, Cursor: m.Cursor})
	if err != nil {
		return nil, err
	}
	reply := &commands.DeadEventList{Cut: page.Cut, More: page.More}
	for _, e := range page.Events {
		reply.Dead = append(reply.Dead, &commands.DeadEvent{Event: e.Event, Attempt: e.Attempt, Error: e.Error, Died: e.Died, Cause: e.Cause})
	}
	return reply, nil
}

func inspectEvent(v *kernel.View, m *commands.InspectEventRequest) (*commands.InspectedEvent, error) {
	g, err := open(v, m.Group, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	e := g.eventAt(v, m.Sequence)
	if e == nil {
		return nil, commands.NotFound.Errorf("the source of group %q has no event at sequence %d of this partition; check both", m.Group, m.Sequence)
	}
	t := g.Rows(v)
	row, err := t.Find(e.Sequence)
	v.Fail(err)
	reply := &commands.InspectedEvent{Cut: v.Cut()}
	var s delivery.Standing
	switch position, start := g.PositionOf(v, e), g.place.Offset.Position; {
	case row != nil:
		s = delivery.StandingOf(v, t, row)
		reply.Pending, reply.Errors = g.showRow(v, row, s), delivery.FailedAttempts(v, t, row)
	case position > start && g.taken().Bit(int(position-1-start)) == 0 && !g.leavesOut(e):
		s = g.standingOfUnread(v, t, e)
		reply.Pending = pending(streams.Show(v, g.Resource, e), e.CommitTime, 0, s)
	default:
		reply.State, reply.Pending = delivery.Finished, &commands.PendingEvent{Event: streams.Show(v, g.Resource, e)}
		return reply, nil
	}
	first, err := t.FirstOf(g.keyOf(e))
	if v.Fail(err); first != 0 && first != e.Sequence {
		reply.Behind = &first
	}
	reply.State = s.StateName()
	return reply, nil
}

// eventAt returns the retained event at a sequence if it belongs to the group's source, or nil.
func (g *Group) eventAt(v *kernel.View, sequence uint64) *streams.Event {
	if sequence > g.Resource.Partition.Sequence {
		return nil
	}
	e, stream := streams.EventAt(v, streams.PartitionHistory(g.Resource.Partition), sequence), g.definition.Source.Stream
	if e == nil || e.Purged() || e.SourceID != g.Resource.Id || stream != "" && e.Stream != stream {
		return nil
	}
	return e
}
