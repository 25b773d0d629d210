package client

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/client/internal/worker"
	"github.com/keyload/keyload/commands"
)

// A Handler does one job. Nil acknowledges it. An error or a panic gives it back, to be tried
// again after a backoff until it is out of attempts and dead.
//
// The context ends with the cause ErrLeaseLost before another worker can be given the job, and
// with ErrStopped when the worker's grace is over. A job can be delivered more than once.
type Handler[T any] func(ctx context.Context, job *Job[T]) error

// The causes with which a handler's context ends. A job that then fails is released, and the
// attempt is not counted. A handler can also return ErrStopped to release its job.
var (
	ErrLeaseLost = worker.ErrLeaseLost
	ErrStopped   = worker.ErrStopped
)

// A Job is one delivery of a queue's message or a group's event.
type Job[T any] struct {
	ID string
	// Key is what orders the job among others: for a group on a set, the stream.
	Key     string
	Data    T
	Headers json.RawMessage
	// Attempt counts the deliveries, from 1.
	Attempt uint32
	// Redacted says that protected fields were left out.
	Redacted bool
	// Event is the whole event, for a group. If it is erased, Data is the zero T.
	Event *commands.Event
	// IdempotencyKey is the same in each attempt of a queue's message, and no other message of any queue
	// has it. Give it to systems that drop repeats.
	IdempotencyKey string
	// Client acts in the job's partition.
	Client *Client

	effects      []Mutation
	transactions []func(*Tx) error
}

// WithAck has mutations committed together with the job's ack, and so exactly once, if the handler
// returns nil. They must be in the job's partition and domain. If they are refused, the job has
// failed. The next job of the same key starts only after they are committed.
func (j *Job[T]) WithAck(mutations ...Mutation) { j.effects = append(j.effects, mutations...) }

// WithTransaction is WithAck for writes that depend on reads. Once the handler has returned nil, decide
// runs as in Transact, after the job's other effects. A lost race runs decide again, not the handler, and
// costs no attempt. Its error is the handler's.
func (j *Job[T]) WithTransaction(decide func(tx *Tx) error) {
	j.transactions = append(j.transactions, decide)
}

// commitEffects commits them with the ack, if there are any.
func (j *Job[T]) commitEffects(ctx context.Context, delivered *worker.Job) error {
	if len(j.transactions) == 0 {
		effects, err := j.Client.unwrap(j.effects)
		if err != nil || len(effects) == 0 {
			return err
		}
		return delivered.Commit(&commands.CommitRequest{Mutations: effects}, conn.CallOptions{})
	}
	_, err := j.Client.decide(ctx, "", decision{intent: "job", commit: delivered.Commit, run: func(tx *Tx) error {
		tx.Add(j.effects...)
		for _, decide := range j.transactions {
			if err := decide(tx); err != nil {
				return err
			}
		}
		return nil
	}})
	return err
}

func checkWork(config worker.Config) error {
	switch {
	case config.Concurrency < 1:
		return commands.Validation.Errorf("the concurrency is %d; it must be at least 1", config.Concurrency)
	case config.Lease < 0 || config.Grace < 0:
		return commands.Validation.Errorf("the lease and the grace must not be negative")
	}
	return nil
}

// work runs a worker whose jobs are decoded for handle.
func work[T any](ctx context.Context, c *Client, config worker.Config, source worker.Source, decode func(*worker.Job) (T, error), handle Handler[T]) error {
	if err := checkWork(config); err != nil {
		return err
	}
	own := c.conn
	own.IDLifetime = min(own.IDLifetime, conn.WorkerIDLifetime)
	return worker.Run(ctx, &own, config, source, func(partition *conn.Conn) worker.Handler {
		client := &Client{*partition}
		return func(ctx context.Context, j *worker.Job) error {
			data, err := decode(j)
			if err != nil {
				return err
			}
			job := &Job[T]{Key: j.Key, Data: data, Attempt: j.Attempt, Event: j.Event, Client: client}
			if m, e := j.Message, j.Event; e != nil {
				job.ID, job.Headers, job.Redacted = e.Id, e.Headers, e.Redacted
			} else {
				job.ID, job.Headers, job.Redacted, job.IdempotencyKey = m.Id, m.Headers, m.Redacted, m.IdempotencyKey
			}
			if err := handle(ctx, job); err != nil {
				return err
			}
			return job.commitEffects(ctx, j)
		}
	})
}

// Permanent wraps a handler's error so that the job is dead at once.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &worker.Failure{Err: err, Final: true}
}

// RetryAfter wraps a handler's error so that the job comes back after delay, not after the backoff.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &worker.Failure{Err: err, Delay: min(delay, commands.MaxDuration)}
}

// Snooze is the error by which a handler has its job come back after delay, with no attempt counted.
// If it is wrapped, the whole text is listed with the job.
func Snooze(delay time.Duration) error {
	return &worker.Failure{Err: errors.New("snoozed"), Snooze: true, Delay: min(delay, commands.MaxDuration)}
}
