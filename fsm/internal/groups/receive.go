package groups

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/streams"
)

func openDispatching(v *kernel.View, m *commands.GroupReceiveRequest) (*Group, error) {
	everywhere := m.Claiming.AllPartitions
	switch g, err := openToReceive(v, m.Group, everywhere); {
	case err != nil:
		return nil, err
	case everywhere && !g.wide():
		return nil, commands.Validation.Errorf("group %q reads one partition only; leave out all_partitions, or create a group with it", m.Group)
	case g.definition.Paused:
		return nil, commands.DispatchPaused.Errorf("group %q is paused; call groups/resume", m.Group)
	case g.place.Paused && !everywhere:
		return nil, commands.DispatchPaused.Errorf("group %q is paused in this partition; call groups/resume there", m.Group)
	default:
		return g, nil
	}
}

func openToReceive(v *kernel.View, name string, everywhere bool) (*Group, error) {
	if everywhere {
		if g := Load(v, v.Partition(), name, true); g != nil {
			if delivery.RequireConsume(v, g.Resource, true) == nil {
				return g, nil
			}
			return permitted(v, g, name, kernel.MayConsume)
		}
	}
	return open(v, name, kernel.MayConsume)
}

func peekEvents(v *kernel.View, m *commands.GroupReceiveRequest) (bool, kernel.Wait, error) {
	g, err := openDispatching(v, m)
	if err != nil {
		return false, kernel.Wait{}, err
	}
	ready, wait := delivery.Peek(v, g, m.Claiming)
	return ready, wait, nil
}

var (
	claimedEvents = kernel.PerRequest[commands.Event]()
	deliveries    = kernel.PerRequest[commands.EventDelivery]()
)

func receiveEvents(tx *kernel.Txn, m *commands.GroupReceiveRequest) (*commands.EventDeliveries, error) {
	named, err := openDispatching(&tx.View, m)
	if err != nil {
		return nil, err
	}
	v, reply := &tx.View, new(commands.EventDeliveries)
	outcome := delivery.Receive(tx, named, m.Claiming, func(p *kernel.Partition, q leasequeue.Request) (leasequeue.Taken, delivery.Table) {
		g := named.in(v, p)
		if g.place.Offset.Position < g.History.Length {
			g.ensurePlace(tx)
		}
		t := g.Rows(v)
		source := newEventSource(v, g, t, q.Max, m.Batch)
		q.Source, q.Pack = source, m.Batch
		taken, err := t.Receive(q)
		tx.Fail(err)
		source.finish(tx)
		// This is what a receipt keeps of a row, or of a whole batch.
		add := func(sequence uint64, attempt uint32, token string) {
			d := deliveries.New(v)
			d.Event, d.Attempt, d.Token = claimedEvents.New(v), attempt, token
			if d.Event.Sequence = sequence; m.Claiming.AllPartitions {
				d.Partition = p.Name
			}
			reply.Deliveries = append(reply.Deliveries, d)
		}
		for _, row := range taken.Rows {
			add(row.Id, row.Attempts, delivery.IssueToken(v, g.Resource, g.place.Epoch, row))
		}
		if taken.Batch.Length > 0 {
			add(taken.Batch.First, 1, delivery.IssueBatchToken(v, g.Resource, g.place.Epoch, taken.Batch))
		}
		return taken, t
	})
	reply.Lease, reply.Incomplete, reply.Alone, reply.AloneWaiting = delivery.Duration(outcome.Lease), outcome.Incomplete, outcome.Alone, outcome.AloneWaiting
	reply.Limited = outcome.Limited
	return reply, nil
}

// loadEvents goes by the tokens, because the group may be gone.
func loadEvents(v *kernel.View, _ *commands.GroupReceiveRequest, reply *commands.EventDeliveries) error {
	var held []heldEvent
	var records []uint64
	claims := reply.Deliveries
	reply.Deliveries = nil
	for _, claim := range claims {
		p, t := delivery.PartitionOf(v, claim.Partition), delivery.ParseToken(claim.Token)
		if t.Row <= p.Origin || delivery.SourceOf(v, p, t) == nil { // Its events were deleted.
			reply.Deliveries = append(reply.Deliveries, claim)
			continue
		}
		source, err := delivery.OpenClaimed(v, p, t)
		if err != nil {
			return err
		}
		reply.Deliveries, held, records = slices.Grow(reply.Deliveries, t.Batch.Length), slices.Grow(held, t.Batch.Length), slices.Grow(records, t.Batch.Length)
		var last *commands.EventDelivery
		delivery.EachHeld(v, p, t, reply.Stamp, func(sequence, record uint64) {
			last = deliveries.New(v)
			last.Attempt, last.Partition = claim.Attempt, claim.Partition
			reply.Deliveries, held, records = append(reply.Deliveries, last), append(held, heldEvent{last, source, sequence}), append(records, record)
		})
		if last != nil {
			last.Token = claim.Token
			continue
		}
		if e := streams.EventAt(v, streams.PartitionHistory(p), t.Row); e != nil {
			e.Data, e.Headers = nil, nil
			claim.Event = streams.Show(v, source, e)
		} else {
			claim.Event = streams.Show(v, source, &streams.Event{Event: &commands.Event{Sequence: t.Row}})
		}
		reply.Deliveries = append(reply.Deliveries, claim)
	}
	streams.EventsNumbered(v, records, func(i int, e *streams.Event) {
		held[i].delivery.Event = showEvent(v, held[i].source, held[i].sequence, e)
	})
	return nil
}

// heldEvent is a delivery whose claim still holds, and which waits for its body.
type heldEvent struct {
	delivery *commands.EventDelivery
	source   *kernel.Resource
	sequence uint64
}

// showEvent returns what the caller may see of an event that a group has not finished.
func showEvent(v *kernel.View, source *kernel.Resource, sequence uint64, e *streams.Event) *commands.Event {
	if e == nil || e.Purged() || e.Sequence != sequence || e.PartitionID != source.Partition.Id {
		v.Damaged("the event of row %d is missing, or is another", sequence)
		return nil
	}
	return streams.Show(v, source, e)
}
