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

// A claim is what a token that OpenByToken has accepted leads to.
type claim struct {
	delivery.Token
	rows delivery.Table
	pool delivery.Pool
}

// lastPool is that of the command's last token. The next is likely to have the same.
type lastPool struct {
	rows *leasequeue.Table
	pool delivery.Pool
}

var lastPools = kernel.PerRequest[lastPool]()

func claimOf(tx *kernel.Txn, source *kernel.Resource, text string) (c claim, err error) {
	c.Token = delivery.ParseToken(text)
	if c.rows, err = delivery.RowsOf(&tx.View, source.Partition, c.Token); err != nil {
		return c, err
	}
	last := lastPools.Shared(&tx.View)
	if last.rows != c.rows.Table {
		if c.Epoch == 0 {
			last.pool = queues.Pool{Queue: source.Definition}
		} else if last.pool = groups.OfEpoch(&tx.View, c.Epoch); tx.Err != nil {
			return c, tx.Err
		}
		last.rows = c.rows.Table
		delivery.Modify(tx, last.pool, source.Partition)
		tx.Signal(c.rows.Topic)
	}
	c.pool = last.pool
	return c, nil
}

// settle runs a step on the claim of a token.
func settle(tx *kernel.Txn, source *kernel.Resource, text string, sequences []uint64, step func(claim) error) (*commands.Result, error) {
	c, err := claimOf(tx, source, text)
	if err != nil {
		return nil, err
	}
	// A delivery with a token of its own can be named as one of a batch is.
	if c.Batch.Length == 0 && len(sequences) > 0 && (c.Epoch == 0 || len(sequences) > 1 || sequences[0] != c.Row) {
		return nil, commands.Validation.Errorf("the token is for one delivery, and sequences names another; leave it out")
	}
	switch err := step(c); {
	case errors.Is(err, leasequeue.ErrStale):
		return nil, commands.StaleLease.Errorf("the delivery was claimed again, nacked or finished, or has expired; drop it and receive again")
	case errors.Is(err, leasequeue.ErrBehind):
		return nil, commands.StaleLease.Errorf("an earlier delivery of the same key is not finished; settle a run in its order")
	case err != nil:
		return nil, err
	}
	return settled, delivery.Charge(tx, c.rows)
}

func ack(tx *kernel.Txn, source *kernel.Resource, m *commands.Ack) (*commands.Result, error) {
	return settle(tx, source, m.Token, m.Sequences, func(c claim) error {
		if c.Batch.Length > 0 {
			return c.rows.AckBatch(c.Batch, m.Sequences)
		}
		err := c.rows.Ack(c.Row, c.Claim)
		if err == nil && c.Epoch == 0 {
			queues.FinishMessage(tx, source, c.Row)
		}
		return err
	})
}

func nack(tx *kernel.Txn, source *kernel.Resource, m *commands.Nack) (*commands.Result, error) {
	failure := leasequeue.Failure{Error: m.Error, Final: m.Final, Release: m.Release}
	if m.Delay != nil {
		failure.Delay = new(int64(m.Delay.AsDuration()))
	}
	return settle(tx, source, m.Token, m.Sequences, func(c claim) error {
		policy := delivery.PolicyOf(c.pool.Settings().Retry, nil)
		if c.Batch.Length > 0 {
			return c.rows.NackBatch(c.Batch, m.Sequences, failure, policy)
		}
		return c.rows.Nack(c.Row, c.Claim, failure, policy)
	})
}

func extend(tx *kernel.Txn, source *kernel.Resource, m *commands.Extend) (*commands.Result, error) {
	return settle(tx, source, m.Token, m.Sequences, func(c claim) error {
		// INVARIANT(extend-passes-no-limit): A lease that has lapsed may have left its place to another.
		renewal := leasequeue.Renewal{Lease: int64(m.Lease.AsDuration()), RunningOnly: c.pool.Settings().LimitsLeases()}
		if c.Batch.Length > 0 {
			return c.rows.ExtendBatch(c.Batch, m.Sequences, renewal)
		}
		return c.rows.Extend(c.Row, c.Claim, renewal)
	})
}
