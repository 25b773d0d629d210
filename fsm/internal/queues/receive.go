package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

func peekMessages(v *kernel.View, m *commands.ReceiveRequest) (bool, kernel.Wait, error) {
	queue, err := v.Open(kernel.QueueKind, m.Queue, kernel.MayConsume)
	if err != nil {
		return false, kernel.Wait{}, err
	}
	ready, wait := delivery.PeekRows(v, delivery.QueueRows(v, queue))
	return ready, wait, nil
}

func receiveMessages(tx *kernel.Txn, m *commands.ReceiveRequest) (*commands.Deliveries, error) {
	queue, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayConsume)
	if err != nil {
		return nil, err
	}
	t, policy := delivery.QueueRows(&tx.View, queue), delivery.PolicyOf(queue.Settings.GetRetry(), m.Claiming.Lease)
	taken := delivery.Claim(tx, t, m.Claiming, policy, nil)
	reply := &commands.Deliveries{Deliveries: make([]*commands.Delivery, len(taken)), Lease: delivery.Duration(policy.Lease), Incomplete: tx.Incomplete(t.Exhausted())}
	for i, row := range taken {
		reply.Deliveries[i] = claimedMessage(&tx.View, queue, row)
	}
	return reply, nil
}

// claimedMessage is what a receipt keeps of a claimed message.
func claimedMessage(v *kernel.View, queue *kernel.Resource, row *leasequeue.Row) *commands.Delivery {
	return &commands.Delivery{Id: loadMessage(v, row.Id).id, Key: row.Key, Attempt: row.Attempts, Token: delivery.IssueToken(v, queue, 0, row)}
}

func claimMessage(tx *kernel.Txn, m *commands.ClaimRequest) (*commands.Claim, error) {
	queue, err := tx.Open(kernel.QueueKind, m.Queue, kernel.MayConsume)
	if err != nil {
		return nil, err
	}
	id, _ := findMessage(&tx.View, digestOf(queue, m.Id))
	policy := delivery.PolicyOf(queue.Settings.GetRetry(), m.Lease)
	row, err := delivery.QueueRows(&tx.View, queue).Claim(id, m.Due.AsTime().UnixNano(), delivery.ClaimNumber(tx), policy)
	if tx.NoReceipt = row == nil; row == nil || err != nil {
		return &commands.Claim{}, err
	}
	return &commands.Claim{Granted: true, Delivery: claimedMessage(&tx.View, queue, row), Lease: delivery.Duration(policy.Lease)}, nil
}

func loadReceived(v *kernel.View, m *commands.ReceiveRequest, reply *commands.Deliveries) error {
	return loadMessages(v, m.Queue, reply.Stamp, reply.Deliveries...)
}

func loadClaimed(v *kernel.View, m *commands.ClaimRequest, reply *commands.Claim) error {
	if !reply.Granted {
		return nil
	}
	return loadMessages(v, m.Queue, reply.Stamp, reply.Delivery)
}

func loadMessages(v *kernel.View, name string, stamp *commands.Stamp, deliveries ...*commands.Delivery) error {
	queue, err := v.Open(kernel.QueueKind, name, kernel.MayConsume)
	if err != nil {
		return err
	}
	for _, d := range deliveries {
		if row := delivery.HeldRow(v, delivery.ParseToken(d.Token), stamp); row != nil {
			var m message
			m, d.Redacted = showMessage(v, queue, row.Id)
			d.Data, d.Headers = m.data, m.headers
		}
	}
	return nil
}
