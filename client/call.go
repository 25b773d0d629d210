package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// Call runs any operation that has one reply:
//
//	page, err := client.Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{…})
//
// The client's scope fills in what the request's Meta leaves empty, and a write without a command
// ID gets a new one. The request itself is never changed.
func Call[Q commands.Request, R commands.Message](ctx context.Context, c *Client, op commands.Op[Q, R], request Q) (R, error) {
	reply, err := c.Do(ctx, op.Operation, request)
	typed, _ := reply.(R)
	return typed, err
}

// Do is Call for an operation that is chosen at run time. The request must be of op's type.
func (c *Client) Do(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
	return c.do(ctx, op, request, "", nil)
}

// do lets id stand in for the request's command ID. Once interrupt is ready, the node is asked to
// stop waiting, and only a call whose outcome is unknown is tried again.
func (c *Client) do(ctx context.Context, op *commands.Operation, request commands.Request, id string, interrupt <-chan struct{}) (commands.Message, error) {
	if op.Kind == commands.KindStream {
		return nil, commands.Validation.Errorf("%s is a stream; use Follow or Tail", op.Name)
	}
	if given := request.GetMeta().GetCommandId(); given != "" {
		id = given
	} else if id == "" && op.Kind == commands.KindWrite {
		id = rand.Text()
	}
	encoded, err := c.encode(op, request, id)
	if err != nil {
		return nil, err
	}
	e := exchange{router: c.router, op: op, id: id, request: encoded, interrupt: interrupt}
	answer, err := e.run(ctx)
	if err != nil {
		return nil, err
	}
	reply := op.NewReply()
	if err := wire.DecodeCopy(answer, reply); err != nil {
		e.unknown = true
		return nil, e.giveUp(fmt.Errorf("decode the reply: %w", err))
	}
	return reply, nil
}

// encode writes the client's defaults as a Meta of their own, in front of the request. Protobuf
// merges the two, and what the request says wins.
func (c *Client) encode(op *commands.Operation, request commands.Request, id string) ([]byte, error) {
	const metaField = 1
	if given, want := request.ProtoReflect().Descriptor(), op.Method.Input(); given != want {
		return nil, commands.Validation.Errorf("%s takes a %s, not a %s", op.Name, want.Name(), given.Name())
	}
	defaults := commands.Meta{
		Tenant: c.scope.Tenant, Database: c.scope.Database, Partition: c.scope.Partition,
		Incarnation: c.incarnation, CommandId: id,
	}
	if c.local && op.Kind != commands.KindWrite {
		defaults.Consistency, defaults.MinPosition = "local", c.minPosition
	}
	metaSize := defaults.SizeVT()
	prefix := protowire.SizeTag(metaField) + protowire.SizeBytes(metaSize)
	size := prefix + request.SizeVT()
	// A node ends the whole session over a message that is too large. Closer calls are its own.
	if size > (commands.MaxCommandBytes+commands.MaxMessageBytes)/2 {
		return nil, commands.BudgetExceeded.Errorf("the request is larger than %d bytes; split it into several", commands.MaxCommandBytes)
	}
	encoded := make([]byte, size)
	protowire.AppendVarint(protowire.AppendTag(encoded[:0], metaField, protowire.BytesType), uint64(metaSize))
	if _, err := defaults.MarshalToSizedBufferVT(encoded[:prefix]); err != nil {
		return nil, err
	}
	_, err := request.MarshalToSizedBufferVT(encoded)
	return encoded, err
}

// An exchange is all the attempts at one request.
type exchange struct {
	router    *router
	op        *commands.Operation
	id        string
	request   []byte // INVARIANT(retry-keeps-command-id): Every attempt sends the same bytes.
	interrupt <-chan struct{}

	unknown bool  // some attempt may have been applied
	last    error // why the last attempt failed
}

var errInterrupted = errors.New("the wait was interrupted")

func (e *exchange) run(ctx context.Context) ([]byte, error) {
	var failingSince time.Time
	if err := ctx.Err(); err != nil {
		return nil, e.giveUp(err)
	}
	for {
		s, err := e.router.session(ctx, e.interrupt)
		if isRefusal(err) {
			return nil, e.refused(commands.AsProblem(err))
		} else if err != nil {
			return nil, e.giveUp(err)
		}
		answer, err := e.attempt(ctx, s)
		switch {
		case err != nil:
			return nil, e.giveUp(err)
		case answer == nil:
			e.last = context.Cause(s.ctx)
		case answer.Problem == nil:
			return answer.Reply, nil
		case !commands.Retryable(answer.Problem):
			return nil, e.refused(answer.Problem)
		default:
			e.last = answer.Problem
			e.unknown = e.unknown || errors.Is(e.last, commands.UnknownWriteOutcome)
		}
		if !e.unknown && isReady(e.interrupt) {
			return nil, e.giveUp(errInterrupted)
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if err := e.router.wait(ctx, backoff(failingSince), nil); err != nil {
			return nil, e.giveUp(err)
		}
	}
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
func (e *exchange) attempt(ctx context.Context, s *session) (*wire.Answer, error) {
	c := s.start(e.op.Number, e.request)
	var answer *wire.Answer
	var err error
	for interrupt, waiting := e.interrupt, true; waiting; {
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
		e.unknown = true
	}
	return answer, err
}

// refused returns a node's refusal, unless it leaves open what became of an earlier attempt.
func (e *exchange) refused(problem *commands.Problem) error {
	settled := problem.Stored || problem.Is(commands.Validation) || problem.Is(commands.BudgetExceeded) || problem.Is(commands.Conflict)
	if e.unknown && e.op.Kind == commands.KindWrite && !settled {
		return e.giveUp(problem)
	}
	return problem
}

func (e *exchange) giveUp(cause error) error {
	var problem *commands.Problem
	switch {
	case e.unknown && e.op.Kind == commands.KindWrite:
		problem = commands.UnknownWriteOutcome.Errorf("the command may have been applied; send it again with the command ID %q", e.id)
		problem.CommandId = e.id
	case e.unknown && e.op.Kind == commands.KindCluster && e.op.Admin:
		problem = commands.UnknownWriteOutcome.Errorf("%s may have taken effect; look at the cluster's status", e.op.Name)
	default:
		problem = commands.Unavailable.Errorf("%s got no answer and changed nothing; check that the cluster is up, and try again", e.op.Name)
	}
	if e.last != nil {
		problem.Detail += fmt.Sprintf(" (last attempt: %v)", e.last)
	} else if troubles := e.router.troubles(); troubles != "" {
		problem.Detail += " (" + troubles + ")"
	}
	return fmt.Errorf("%w: %w", problem, cause)
}
