package worker

import (
	"context"
	"errors"
	"time"

	"github.com/keyload/keyload/commands"
)

// A Job is one delivery, from a queue or a group.
type Job struct {
	ID, Key       string
	Data, Headers []byte
	Attempt       uint32
	Redacted      bool
	// Event is set for a group's jobs.
	Event *commands.Event

	token string
}

func sizeOf(jobs []Job) (bytes int) {
	for i := range jobs {
		bytes += len(jobs[i].Data) + len(jobs[i].Headers)
	}
	return bytes
}

// A Handler does one job, and returns the mutations to commit with its ack.
type Handler func(ctx context.Context, job *Job) ([]*commands.Mutation, error)

// The causes with which a handler's context ends.
var (
	ErrLeaseLost = errors.New("the job's lease could not be renewed")
	ErrStopped   = errors.New("the worker has stopped")
)

// A Failure is a handler's error that says what becomes of the job.
type Failure struct {
	Err error
	// Final makes the job dead. Otherwise it comes back after Delay.
	Final bool
	Delay time.Duration
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }
