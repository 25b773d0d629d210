package groups

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// eventSource turns the events after a group's offset into rows, as a receive asks for them.
type eventSource struct {
	view  *kernel.View
	group *Group
	table delivery.Table
	batch int
	ahead []*streams.Event // read, and not yet passed
	next  *leasequeue.Row  // for the first of them
}

// Peek implements leasequeue.Source. It passes the events that the group leaves out.
func (in *eventSource) Peek() (*leasequeue.Row, error) {
	for g := in.group; in.next == nil && !in.table.Exhausted() && in.readAhead(); {
		e := in.ahead[0]
		if e.Purged() || len(g.Source.Types) > 0 && !slices.Contains(g.Source.Types, e.Type) {
			in.table.Work++
			in.Advance()
			continue
		}
		in.next = delivery.NewRow(in.view)
		*in.next = leasequeue.Row{Id: e.Sequence, Ref: e.Record, Size: streams.EventSize(g.Resource, e), Key: e.Key, Due: e.CommitTime}
		if g.Resource.Kind == kernel.SetKind {
			in.next.Key = e.Stream
		}
	}
	return in.next, in.view.Err
}

// Advance implements leasequeue.Source.
func (in *eventSource) Advance() {
	streams.Advance(in.group.Offset, in.ahead[0])
	in.ahead, in.next = in.ahead[1:], nil
}

func (in *eventSource) readAhead() bool {
	if v, g := in.view, in.group; len(in.ahead) == 0 {
		bytes := 0
		streams.Walk(v, g.History.Expecting(in.batch), g.Offset.Position, g.History.Length, false, func(e *streams.Event) bool {
			if !v.Spend(e.Size) {
				return false
			}
			in.ahead, bytes = append(in.ahead, e), bytes+e.Size
			return len(in.ahead) < in.batch && bytes < commands.MaxPayloadBytes
		})
		in.batch = 16 // The first batch usually fills the receive, and what is read in vain is read again.
	}
	return len(in.ahead) > 0
}

func openDispatching(v *kernel.View, name string) (*Group, error) {
	g, err := open(v, name, kernel.MayConsume)
	if err == nil && g.Paused {
		return nil, commands.DispatchPaused.Errorf("group %q is paused; call groups/resume", name)
	}
	return g, err
}

func peekEvents(v *kernel.View, m *commands.GroupReceiveRequest) (bool, kernel.Wait, error) {
	g, err := openDispatching(v, m.Group)
	if err != nil {
		return false, kernel.Wait{}, err
	}
	ready, wait := delivery.PeekRows(v, delivery.GroupRows(v, g.Epoch))
	wait.Topics = append(wait.Topics, g.Resource.Topic())
	return ready || g.Offset.Position < g.History.Length, wait, nil
}

var claimedEvents = kernel.PerRequest[commands.Event]()

func receiveEvents(tx *kernel.Txn, m *commands.GroupReceiveRequest) (*commands.EventDeliveries, error) {
	g, err := openDispatching(&tx.View, m.Group)
	if err != nil {
		return nil, err
	}
	t, policy, before := delivery.GroupRows(&tx.View, g.Epoch), delivery.PolicyOf(g.Retry, m.Claiming.Lease), g.Offset.Position
	source := &eventSource{view: &tx.View, group: g, table: t, batch: max(int(m.Claiming.Max), 1)}
	taken := delivery.Claim(tx, t, m.Claiming, policy, source)
	if len(g.Source.Types) > 0 {
		// What is left out after the last delivery need not wait for another receive.
		_, err = source.Peek()
	}
	if g.Offset.Position != before {
		save(tx, g)
	}
	reply := &commands.EventDeliveries{Deliveries: make([]*commands.EventDelivery, len(taken)), Lease: delivery.Duration(policy.Lease), Incomplete: tx.Incomplete(t.Exhausted())}
	for i, row := range taken {
		e := claimedEvents.New(&tx.View)
		e.Sequence = row.Id
		reply.Deliveries[i] = &commands.EventDelivery{Event: e, Attempt: row.Attempts, Token: delivery.IssueToken(&tx.View, g.Resource, g.Epoch, row)}
	}
	return reply, err
}

// loadEvents goes by the tokens, because the group may be gone.
func loadEvents(v *kernel.View, _ *commands.GroupReceiveRequest, reply *commands.EventDeliveries) error {
	if len(reply.Deliveries) == 0 {
		return nil
	}
	source := delivery.SourceOf(v, delivery.ParseToken(reply.Deliveries[0].Token))
	if err := v.Require(source, kernel.MayConsume); err != nil {
		return err
	}
	for _, d := range reply.Deliveries {
		t := delivery.ParseToken(d.Token)
		if row := delivery.HeldRow(v, t, reply.Stamp); row != nil {
			d.Event = showRow(v, source, row)
		} else if e := streams.EventAt(v, streams.PartitionHistory(source.Partition), t.Row); e != nil {
			e.Data, e.Headers = nil, nil
			d.Event = streams.Show(v, source, e)
		}
	}
	return nil
}

// showRow returns what the caller may see of the event of a group's row.
func showRow(v *kernel.View, source *kernel.Resource, row *leasequeue.Row) *commands.Event {
	e := streams.EventNumbered(v, row.Ref)
	if e == nil || e.Purged() || e.Sequence != row.Id || e.PartitionID != source.Partition.Id {
		v.Damaged("the event of row %d is missing, or is another", row.Id)
		return nil
	}
	return streams.Show(v, source, e)
}
