package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/internal/idempotency"
)

func openDispatching(v *kernel.View, name string, allPartitions bool) (*kernel.Resource, error) {
	queue := v.Resource(kernel.QueueKind, name)
	switch err := delivery.RequireConsume(v, queue, allPartitions); {
	case err != nil:
		return nil, err
	// INVARIANT(paused-queues-deliver-nothing): No receive or claim gets past a pause.
	case queue.Paused:
		return nil, commands.DispatchPaused.Errorf("queue %q is paused; call queues/resume, with no partition", name)
	case queue.Stats.Paused && !allPartitions:
		return nil, commands.DispatchPaused.Errorf("queue %q is paused in this partition; call queues/resume there", name)
	default:
		return queue, nil
	}
}

func peekMessages(v *kernel.View, m *commands.ReceiveRequest) (bool, kernel.Wait, error) {
	queue, err := openDispatching(v, m.Queue, m.Claiming.AllPartitions)
	if err != nil {
		return false, kernel.Wait{}, err
	}
	ready, wait := delivery.Peek(v, Pool{queue.Definition}, m.Claiming)
	return ready, wait, nil
}

// claimWith receives from a queue, with a way to choose among its rows.
func claimWith(tx *kernel.Txn, name string, m *commands.Claiming, choose func(*kernel.Resource, delivery.Table, leasequeue.Request) (leasequeue.Taken, error)) (*commands.Deliveries, error) {
	named, err := openDispatching(&tx.View, name, m.AllPartitions)
	if err != nil {
		return nil, err
	}
	reply := new(commands.Deliveries)
	outcome := delivery.Receive(tx, Pool{named.Definition}, m, func(p *kernel.Partition, q leasequeue.Request) (leasequeue.Taken, delivery.Table) {
		queue := tx.ResourceIn(p, named.Definition)
		t := delivery.QueueRows(&tx.View, queue)
		taken, err := choose(queue, t, q)
		tx.Fail(err)
		for _, row := range taken.Rows {
			// This is what a receipt keeps of a claimed message.
			d := &commands.Delivery{Id: loadMessage(&tx.View, row.Id).id, Key: shownKey(row), Attempt: row.Attempts, Token: delivery.IssueToken(&tx.View, queue, 0, row)}
			if m.AllPartitions {
				d.Partition = p.Name
			}
			reply.Deliveries = append(reply.Deliveries, d)
		}
		return taken, t
	})
	reply.Lease, reply.Incomplete, reply.Alone, reply.AloneWaiting = delivery.Duration(outcome.Lease), outcome.Incomplete, outcome.Alone, outcome.AloneWaiting
	reply.Limited = outcome.Limited
	return reply, nil
}

func shownKey(row *leasequeue.Row) string {
	if row.HiddenKey {
		return ""
	}
	return row.Key
}

func receiveMessages(tx *kernel.Txn, m *commands.ReceiveRequest) (*commands.Deliveries, error) {
	return claimWith(tx, m.Queue, m.Claiming, func(_ *kernel.Resource, t delivery.Table, q leasequeue.Request) (leasequeue.Taken, error) {
		return t.Receive(q)
	})
}

func claimMessage(tx *kernel.Txn, m *commands.ClaimRequest) (*commands.Claim, error) {
	got, err := claimWith(tx, m.Queue, &commands.Claiming{Lease: m.Lease, Busy: m.Busy}, func(queue *kernel.Resource, t delivery.Table, q leasequeue.Request) (leasequeue.Taken, error) {
		id, _ := findMessage(&tx.View, queue, m.Id)
		return t.Claim(id, m.Due.AsTime().UnixNano(), q)
	})
	if len(got.GetDeliveries()) == 0 {
		return &commands.Claim{AloneWaiting: got.GetAloneWaiting(), Limited: got.GetLimited()}, err
	}
	return &commands.Claim{Granted: true, Delivery: got.Deliveries[0], Lease: got.Lease, Alone: got.Alone}, nil
}

func loadReceived(v *kernel.View, m *commands.ReceiveRequest, reply *commands.Deliveries) error {
	if err := delivery.RequireConsume(v, v.Resource(kernel.QueueKind, m.Queue), m.Claiming.AllPartitions); err != nil {
		return err
	}
	return loadMessages(v, m.Queue, reply.Stamp, reply.Deliveries...)
}

func loadClaimed(v *kernel.View, m *commands.ClaimRequest, reply *commands.Claim) error {
	if !reply.Granted {
		return nil
	}
	return loadMessages(v, m.Queue, reply.Stamp, reply.Delivery)
}

func loadMessages(v *kernel.View, name string, stamp *commands.Stamp, deliveries ...*commands.Delivery) error {
	for _, d := range deliveries {
		p, t := delivery.PartitionOf(v, d.Partition), delivery.ParseToken(d.Token)
		if delivery.SourceOf(v, p, t) == nil {
			continue // Like any claim that was lost, it gets no body.
		}
		queue, err := delivery.OpenClaimed(v, p, t)
		if err != nil {
			return err
		}
		delivery.EachHeld(v, p, t, stamp, func(row, _ uint64) {
			var m message
			m, d.Redacted = showMessage(v, queue, row)
			d.Data, d.Headers = m.data, m.headers
			// INVARIANT(old-messages-keep-their-key): A receiver that saw a message before the upgrade knows it after.
			if m.scopedKey {
				d.IdempotencyKey = idempotency.Key(p.Tenant, p.Database, p.Name, name, m.id)
			} else if v.Follows(rule.IdempotencyKeys) {
				d.IdempotencyKey = idempotency.Unscoped(p.Name, m.id)
			}
		})
	}
	return nil
}
