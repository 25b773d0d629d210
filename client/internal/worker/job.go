package worker

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// A Job is one delivery, of a queue's message or else of a group's event.
type Job struct {
	Message *commands.Delivery
	Event   *commands.Event
	Key     string
	Attempt uint32

	// token may stand for a whole batch of a group's events, of which the worker has batchSize.
	token, partition string
	batchSize        int32
	run              *run
	acked, abandoned bool
}

func (j *Job) id() string { return j.Message.GetId() + j.Event.GetId() }

// sequences names the job within its token.
func (j *Job) sequences() []uint64 {
	if j.Event == nil {
		return nil
	}
	return []uint64{j.Event.Sequence}
}

func (j *Job) ack() *commands.Mutation {
	return &commands.Mutation{Ack: &commands.Ack{Token: j.token, Sequences: j.sequences()}}
}

func (j *Job) release() *commands.Mutation {
	return &commands.Mutation{Nack: &commands.Nack{Token: j.token, Sequences: j.sequences(), Release: true}}
}

func (j *Job) extend(lease time.Duration) *commands.Mutation {
	return &commands.Mutation{Extend: &commands.Extend{Token: j.token, Sequences: j.sequences(), Lease: durationpb.New(lease)}}
}

func sizeOf(jobs []Job) (bytes int) {
	for i := range jobs {
		m, e := jobs[i].Message, jobs[i].Event
		bytes += len(m.GetData()) + len(m.GetHeaders()) + len(e.GetData()) + len(e.GetHeaders())
	}
	return bytes
}

// A Handler does one job. Unless it fails or has called Commit, the job is then acknowledged.
type Handler func(ctx context.Context, job *Job) error

// The causes with which a handler's context ends.
var (
	ErrLeaseLost = errors.New("the job's lease could not be renewed")
	ErrStopped   = errors.New("the worker has stopped")
)

// A Failure is a handler's error that says what becomes of the job.
type Failure struct {
	Err error
	// Final makes the job dead. Otherwise it comes back after Delay, and with Snooze has used no attempt.
	Final, Snooze bool
	Delay         time.Duration
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }
