// Package settle ends or extends the deliveries of queues and groups.
package settle

import (
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/groups"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/queues"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Mutations: []kernel.Mutation{
	kernel.OnMutation((*commands.Mutation).GetAck, byToken[*commands.Ack], ack),
	kernel.OnMutation((*commands.Mutation).GetNack, byToken[*commands.Nack], nack),
	kernel.OnMutation((*commands.Mutation).GetExtend, byToken[*commands.Extend], extend),
}}

func byToken[M interface{ GetToken() string }](tx *kernel.Txn, m M) (*kernel.Resource, error) {
	return delivery.OpenByToken(tx, m.GetToken())
}

// settled is the result of every ack, nack and extend.
var settled = new(commands.Result)

// settleRow runs a step on the row of a token that openByToken has accepted.
func settleRow(tx *kernel.Txn, text string, step func(delivery.Table, delivery.Token) error) (*commands.Result, error) {
	t := delivery.ParseToken(text)
	table, err := delivery.RowsOf(&tx.View, t)
	if err != nil {
		return nil, err
	}
	switch err := step(table, t); {
	case errors.Is(err, leasequeue.ErrStale):
		return nil, commands.StaleLease.Errorf("the delivery was claimed again, nacked or finished, or has expired; drop it and receive again")
	case errors.Is(err, leasequeue.ErrBehind):
		return nil, commands.StaleLease.Errorf("an earlier delivery of the same key is not finished; settle a run in its order")
	case err != nil:
		return nil, err
	}
	return settled, delivery.Charge(tx, table)
}

func ack(tx *kernel.Txn, r *kernel.Resource, m *commands.Ack) (*commands.Result, error) {
	return settleRow(tx, m.Token, func(table delivery.Table, t delivery.Token) error {
		if err := table.Ack(t.Row, t.Claim); err != nil {
			return err
		}
		if t.Epoch == 0 {
			queues.FinishMessage(tx, r, t.Row)
		} else if table.Work > 1 { // Another row has become first of its key.
			tx.Signal(table.Topic)
		}
		return nil
	})
}

func nack(tx *kernel.Txn, r *kernel.Resource, m *commands.Nack) (*commands.Result, error) {
	failure := leasequeue.Failure{Error: m.Error, Final: m.Final, Release: m.Release}
	if m.Delay != nil {
		failure.Delay = new(int64(m.Delay.AsDuration()))
	}
	return settleRow(tx, m.Token, func(table delivery.Table, t delivery.Token) error {
		retry := r.Settings.GetRetry()
		if t.Epoch != 0 {
			retry = groups.RetryOfEpoch(&tx.View, t.Epoch)
		}
		tx.Signal(table.Topic)
		return table.Nack(t.Row, t.Claim, failure, delivery.PolicyOf(retry, nil))
	})
}

func extend(tx *kernel.Txn, _ *kernel.Resource, m *commands.Extend) (*commands.Result, error) {
	return settleRow(tx, m.Token, func(table delivery.Table, t delivery.Token) error {
		return table.Extend(t.Row, t.Claim, int64(m.Lease.AsDuration()))
	})
}
