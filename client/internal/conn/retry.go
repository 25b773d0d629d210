package conn

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// A retrier sends one request until it is answered, and knows whether it may have been applied.
type retrier struct {
	conn      *Conn
	router    *router
	op        *commands.Operation
	message   commands.Request
	id        string
	own       *OwnID // nil if the ID is the caller's
	request   []byte // INVARIANT(retry-keeps-command-id): Every attempt under one ID sends the same bytes.
	interrupt <-chan struct{}

	unknown bool  // some attempt may have been applied
	last    error // why the last attempt failed
}

var errInterrupted = errors.New("the wait was interrupted")

// prepare encodes the request, or does so again if the client's own ID is no longer fit for it.
func (r *retrier) prepare() (err error) {
	if r.own != nil {
		lifetime := r.conn.IDLifetime + 2*wire.WaitOf(r.message) // Half a lifetime must outlast the wait.
		if r.own.renew(r.router.clock.now(), lifetime) || r.request == nil {
			r.id, r.request = r.own.text, nil
		}
	}
	if r.request == nil {
		r.request, err = r.conn.encode(r.op, r.message, r.id)
	}
	return err
}

// doubt notes that an attempt may have been applied.
func (r *retrier) doubt() {
	if r.unknown = true; r.own != nil {
		r.own.inDoubt = true
	}
}

func (r *retrier) run(ctx context.Context) ([]byte, error) {
	var failingSince time.Time
	if err := ctx.Err(); err != nil {
		return nil, r.giveUp(err)
	}
	for {
		s, err := r.router.session(ctx, r.interrupt)
		if IsRefusal(err) {
			return nil, r.refused(commands.AsProblem(err))
		} else if err != nil {
			return nil, r.giveUp(err)
		}
		if err := r.prepare(); err != nil { // Time has passed, or the session has brought the cluster's.
			return nil, err
		}
		answer, err := r.attempt(ctx, s)
		if problem := answer.GetProblem(); problem != nil {
			detach(problem)
		}
		switch {
		case err != nil:
			return nil, r.giveUp(err)
		case answer == nil:
			r.last = context.Cause(s.ctx)
		case answer.Problem == nil:
			return answer.Reply, nil
		// An earlier attempt may have got through on another way.
		case answer.Tag == proxyTag && r.unknown:
			return nil, r.giveUp(answer.Problem)
		case r.own != nil && answer.Problem.Is(commands.CommandExpired):
			r.router.clock.observe(answer.Problem.Time)
			if r.last, r.unknown = answer.Problem, r.own.inDoubt; r.unknown {
				return nil, r.giveUp(answer.Problem)
			}
		case !commands.Retryable(answer.Problem):
			return nil, r.refused(answer.Problem)
		default:
			if r.last = answer.Problem; errors.Is(r.last, commands.UnknownWriteOutcome) {
				r.doubt()
			}
		}
		if !r.unknown && isReady(r.interrupt) {
			return nil, r.giveUp(errInterrupted)
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if err := r.router.sleep(ctx, Backoff(failingSince), nil); err != nil {
			return nil, r.giveUp(err)
		}
	}
}

// outcomeGrace is how long a receive outlasts its context, if the node is that slow to answer.
const outcomeGrace = time.Second

// runToOutcome is run for a request that leases jobs. When ctx ends, it stops the node's waiting but
// still takes the answer.
func (r *retrier) runToOutcome(ctx context.Context) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, r.giveUp(err)
	}
	// INVARIANT(cancelled-receive-gets-its-claims): Jobs that were leased as the context ended reach the caller.
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(outcomeGrace, cancel) })()
	r.interrupt = ctx.Done()
	answer, err := r.run(lasting)
	if commands.Retryable(err) && ctx.Err() != nil {
		err = r.giveUp(ctx.Err())
	}
	return answer, err
}

func isReady(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// attempt returns neither an answer nor an error if the session ends.
func (r *retrier) attempt(ctx context.Context, s *session) (*wire.Answer, error) {
	c := s.start(r.op.Number, r.request)
	var answer *wire.Answer
	var err error
	for interrupt, waiting := r.interrupt, true; waiting; {
		select {
		case answer = <-c.done:
			waiting = false
		case <-ctx.Done():
			err, waiting = ctx.Err(), false
		case <-interrupt:
			s.interrupt(c)
			interrupt = nil
		}
	}
	if answer != nil {
		c.recycle()
	} else if s.withdraw(c) {
		// INVARIANT(unanswered-write-is-unknown): A write that was sent and not answered is never
		// reported as not applied, whatever later attempts meet.
		r.doubt()
	}
	return answer, err
}

// refused returns a node's refusal, unless it leaves open what became of an earlier attempt.
func (r *retrier) refused(problem *commands.Problem) error {
	final := problem.Stored || problem.Is(commands.Validation) || problem.Is(commands.BudgetExceeded) || problem.Is(commands.Conflict) ||
		problem.Is(commands.RevisionConflict)
	if r.unknown && r.op.Kind == commands.KindWrite && !final {
		return r.giveUp(problem)
	}
	return problem
}

func (r *retrier) giveUp(cause error) error {
	var problem *commands.Problem
	switch {
	case r.unknown && r.op.Kind == commands.KindWrite && errors.Is(cause, commands.CommandExpired):
		problem = commands.UnknownWriteOutcome.Errorf("the command may have been applied, and its ID has expired since; read the data to see whether it was")
		problem.CommandId = r.id
		return fmt.Errorf("%w: %w", problem, cause)
	case r.unknown && r.op.Kind == commands.KindWrite:
		problem = commands.UnknownWriteOutcome.Errorf("the command may have been applied; send it again with the command ID %q", r.id)
		problem.CommandId = r.id
	case r.unknown && r.op.Kind == commands.KindCluster && r.op.Admin:
		problem = commands.UnknownWriteOutcome.Errorf("%s may have taken effect; look at the cluster's status", r.op.Name)
	default:
		problem = commands.Unavailable.Errorf("%s got no answer and changed nothing; check that the cluster is up, and try again", r.op.Name)
	}
	if r.last != nil {
		problem.Detail += fmt.Sprintf(" (last attempt: %v)", r.last)
	} else if probeErrors := r.router.probeErrors(); probeErrors != "" {
		problem.Detail += " (" + probeErrors + ")"
	}
	return fmt.Errorf("%w: %w", problem, cause)
}

// Backoff is the pause before trying again what has been failing since start. It stays short for
// as long as an election can take.
func Backoff(start time.Time) time.Duration {
	pause := min(max(time.Since(start)/16, 4*time.Millisecond), time.Second)
	return pause/2 + rand.N(pause)
}

// IsRefusal reports whether err is an answer that sending the request again would not change.
func IsRefusal(err error) bool { return commands.AsProblem(err) != nil && !commands.Retryable(err) }
