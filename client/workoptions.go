package client

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/keyload/keyload/client/internal/worker"
)

// A QueueWorkOption changes how a queue's worker runs. Every WorkOption is one too.
type QueueWorkOption interface{ applyToWorker(*workOptions) }

// A WorkOption changes how any worker runs, a queue's or a group's.
type WorkOption interface {
	QueueWorkOption
	appliesToGroups()
}

type workOptions struct {
	worker.Config
	singleClaims bool
}

// A workOption fits every worker. Each constructor narrows it, by the type that it returns.
type workOption func(*workOptions)

func (set workOption) applyToWorker(o *workOptions) { set(o) }
func (workOption) appliesToGroups()                 {}

// The defaults of a worker.
const (
	DefaultConcurrency = 16
	DefaultGrace       = 20 * time.Second
)

func collectWork[O QueueWorkOption](options []O, subject slog.Attr) workOptions {
	o := workOptions{Config: worker.Config{Concurrency: DefaultConcurrency, Grace: DefaultGrace}}
	for _, option := range options {
		option.applyToWorker(&o)
	}
	o.Log = cmp.Or(o.Log, slog.Default()).With(subject)
	return o
}

// Concurrency is how many handlers run at once, at most. Default: DefaultConcurrency.
func Concurrency(n int) WorkOption { return workOption(func(o *workOptions) { o.Concurrency = n }) }

// Lease is how long the jobs of a worker that has died stay with it. A living worker renews its
// leases. Zero, the default, is the queue's or the group's setting.
func Lease(d time.Duration) WorkOption { return workOption(func(o *workOptions) { o.Lease = d }) }

// Grace is how long running handlers may go on once the worker is told to stop. Default: DefaultGrace.
func Grace(d time.Duration) WorkOption { return workOption(func(o *workOptions) { o.Grace = d }) }

// Logger receives the worker's warnings. Default: slog.Default.
func Logger(log *slog.Logger) WorkOption { return workOption(func(o *workOptions) { o.Log = log }) }

// UntilIdle stops the worker once it holds no job and none is due. By default it waits for more.
func UntilIdle() WorkOption { return workOption(func(o *workOptions) { o.UntilIdle = true }) }

// AllPartitions works every partition of the database in turn, new ones included, instead of the
// client's own. A group must have been created for that, and then needs it only if the client names a partition.
func AllPartitions() WorkOption {
	return workOption(func(o *workOptions) { o.AllPartitions = true })
}

// SingleClaims lists a queue's ready messages and claims them one by one, instead of by range. It
// is slower, polls while idle, and also needs the read permission.
func SingleClaims() QueueWorkOption {
	return workOption(func(o *workOptions) { o.singleClaims = true })
}
