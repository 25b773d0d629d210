package worker

import (
	"context"
	"time"
)

// A runContext is the context of a run's handler. Most handlers of quick jobs never look at theirs, so
// it is made when one does.
type runContext struct{ run *run }

func (c runContext) made() context.Context {
	r := c.run
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx == nil {
		if r.ctx, r.cancel = context.WithCancelCause(r.partition.worker.handling); r.cause != nil {
			r.cancel(r.cause)
		}
	}
	return r.ctx
}

func (c runContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c runContext) Done() <-chan struct{}       { return c.made().Done() }
func (c runContext) Err() error                  { return c.made().Err() }
func (c runContext) Value(key any) any           { return c.made().Value(key) }

// interrupt ends the context of the run's handler. The caller holds the run's lock.
func (r *run) interrupt(cause error) {
	if r.cause == nil {
		r.cause = cause
	}
	if r.cancel != nil {
		r.cancel(cause)
	}
}

// cancelHandler ends the context of the run's handler, since its lease is lost.
func (r *run) cancelHandler() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupt(ErrLeaseLost)
}
