package api

import (
	"context"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/watch"
)

// await is the one waiting loop. It calls look until that is done or fails, and in between waits
// for what look named. It reports false if the deadline comes first.
func (s *Service) await(ctx context.Context, deadline time.Time, look func() (done bool, wait fsm.Wait, err error)) (bool, error) {
	for {
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		if err := s.checkOwnCopy(); err != nil {
			return false, err
		}
		// INVARIANT(subscribe-before-looking): A change that a look just misses still ends the wait.
		ticket := s.machine.Hub().Subscribe()
		done, wait, err := look()
		if done || err != nil {
			return done, err
		}
		if !s.sleep(ctx, ticket, wait, deadline) {
			return false, nil
		}
	}
}

// sleep returns true when there is a reason to go round again, and false at the deadline.
func (s *Service) sleep(ctx context.Context, since watch.Ticket, wait fsm.Wait, deadline time.Time) bool {
	for {
		pause := min(recheckInterval, time.Until(deadline))
		if pause <= 0 {
			return false
		}
		if !wait.Due.IsZero() {
			if pause = min(pause, wait.Due.Sub(s.node.Now())); pause <= 0 {
				return true
			}
		}
		if s.machine.Hub().Wait(ctx, since, wait.Topics, pause) || ctx.Err() != nil || s.checkOwnCopy() != nil {
			return true
		}
	}
}

// INVARIANT(cut-off-node-stops-serving): A node that may have missed a revocation serves its own
// copy for a bounded time only.
func (s *Service) checkOwnCopy() error {
	if s.node.Contact() > s.limits.CutOff {
		return commands.Unavailable.Errorf("the node has lost touch with the cluster's leader; try another")
	}
	return s.node.CheckReplica()
}

// untilDrained returns a context that also ends when the node starts to shut down.
func (s *Service) untilDrained(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	if s.draining.Err() != nil {
		cancel(Stopping())
	}
	stop := context.AfterFunc(s.draining, func() { cancel(Stopping()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
