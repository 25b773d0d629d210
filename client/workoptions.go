package client

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/keyload/keyload/commands"
)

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
