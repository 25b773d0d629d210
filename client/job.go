package client

import (
	"context"
	"encoding/json"
	"errors"
	"time"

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
	ErrLeaseLost = errors.New("the job's lease could not be renewed")
	ErrStopped   = errors.New("the worker has stopped")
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
	// Client acts in the job's partition.
	Client *Client

	effects []Mutation
}

// WithAck has mutations committed together with the job's ack, and so exactly once, if the handler
// returns nil. They must be in the job's partition and domain. If they are refused, the job has
// failed. The next job of the same key starts only after they are committed.
func (j *Job[T]) WithAck(mutations ...Mutation) { j.effects = append(j.effects, mutations...) }

// A task is a Handler without its type. It returns the effects to commit with the ack.
type task func(ctx context.Context, c *Client, claim *claim) ([]Mutation, error)

func adapt[T any](handle Handler[T], decode func(*claim) (T, error)) task {
	return func(ctx context.Context, client *Client, c *claim) ([]Mutation, error) {
		data, err := decode(c)
		if err != nil {
			return nil, err
		}
		job := &Job[T]{ID: c.id, Key: c.key, Data: data, Headers: c.headers, Attempt: c.attempt, Redacted: c.redacted, Event: c.event, Client: client}
		err = handle(ctx, job)
		return job.effects, err
	}
}

// jobError is a handler's error, with what should become of the job.
type jobError struct {
	error
	final bool
	delay time.Duration
}

func (e *jobError) Unwrap() error { return e.error }

// Permanent wraps a handler's error so that the job is dead at once.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &jobError{error: err, final: true}
}

// RetryAfter wraps a handler's error so that the job comes back after delay, not after the backoff.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &jobError{error: err, delay: min(max(delay, 0), commands.MaxDuration)}
}
