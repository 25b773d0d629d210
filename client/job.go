package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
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

// A WorkOption changes how a worker runs.
type WorkOption func(*workOptions)

type workOptions struct {
	concurrency                            int
	lease, grace                           time.Duration
	log                                    *slog.Logger
	allPartitions, singleClaims, untilIdle bool
}

// The defaults of a worker.
const (
	DefaultConcurrency = 16
	DefaultGrace       = 20 * time.Second
)

func newWorkOptions(options []WorkOption) (workOptions, error) {
	o := workOptions{concurrency: DefaultConcurrency, grace: DefaultGrace}
	for _, option := range options {
		option(&o)
	}
	o.log = cmp.Or(o.log, slog.Default())
	switch {
	case o.concurrency < 1:
		return o, commands.Validation.Errorf("the concurrency is %d; it must be at least 1", o.concurrency)
	case o.lease < 0 || o.grace < 0:
		return o, commands.Validation.Errorf("the lease and the grace must not be negative")
	}
	return o, nil
}

// Concurrency is how many handlers run at once, at most.
func Concurrency(n int) WorkOption { return func(o *workOptions) { o.concurrency = n } }

// Lease is how long the jobs of a worker that has died stay with it. A living worker renews its
// leases. Zero, the default, is the queue's or the group's setting.
func Lease(d time.Duration) WorkOption { return func(o *workOptions) { o.lease = d } }

// Grace is how long running handlers may go on once the worker is told to stop.
func Grace(d time.Duration) WorkOption { return func(o *workOptions) { o.grace = d } }

// Logger receives the worker's warnings, instead of slog.Default.
func Logger(log *slog.Logger) WorkOption { return func(o *workOptions) { o.log = log } }

// AllPartitions works the queue in every partition of the database, new ones included. The
// concurrency is shared among them.
func AllPartitions() WorkOption { return func(o *workOptions) { o.allPartitions = true } }

// SingleClaims lists a queue's ready messages and claims them one by one, instead of by range. It
// is slower, polls while idle, and also needs the read permission.
func SingleClaims() WorkOption { return func(o *workOptions) { o.singleClaims = true } }

// UntilIdle stops the worker once it holds no job and none is due.
func UntilIdle() WorkOption { return func(o *workOptions) { o.untilIdle = true } }
