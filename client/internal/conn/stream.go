package conn

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// ErrDone is how the consumer of a stream ends it.
var ErrDone = errors.New("the stream is no longer wanted")

// A StreamAttempt is one try at a streaming operation, on one node.
type StreamAttempt struct {
	ctx     context.Context
	conn    *Conn
	op      *commands.Operation
	session *session
}

// Resume calls try for node after node, until it returns ErrDone or a refusal, or ctx ends.
func (c *Conn) Resume(ctx context.Context, op *commands.Operation, try func(StreamAttempt) error) error {
	r := retrier{router: c.router, op: op}
	for failingSince := time.Now(); ; {
		s, err := c.router.session(ctx, nil)
		began := time.Now()
		if err == nil {
			err = try(StreamAttempt{ctx, c, op, s})
		}
		switch {
		case errors.Is(err, ErrDone):
			return nil
		case IsRefusal(err):
			return err
		case s != nil && ctx.Err() == nil:
			r.last = err
		}
		if s != nil && time.Since(began) > time.Second {
			failingSince = time.Now()
		}
		if err := c.Sleep(ctx, Backoff(failingSince), nil); err != nil {
			return r.giveUp(err)
		}
	}
}

// ReadStream sends the request, and hands each reply to handle. It returns io.EOF at the proper end.
func ReadStream[M any](attempt StreamAttempt, request commands.Request, handle func(*M) error) error {
	encoded, err := attempt.conn.encode(attempt.op, request, "")
	if err != nil {
		return err
	}
	merged := request.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(encoded, merged); err != nil {
		return commands.Validation.Errorf("the request cannot be encoded: %v", err)
	}
	s := attempt.session
	s.addStreams(1)
	defer s.addStreams(-1)
	key, _ := metadata.FromOutgoingContext(s.ctx)
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(attempt.ctx, key))
	defer cancel()
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, attempt.op.Path)
	if err != nil {
		return fromStatus(s.address, err)
	}
	_ = stream.SendMsg(merged) // RecvMsg reports a failure, with its cause.
	for {
		message := new(M)
		if err := stream.RecvMsg(message); errors.Is(err, io.EOF) {
			return io.EOF
		} else if err != nil {
			return fromStatus(s.address, err)
		}
		s.received.Store(true)
		if err := handle(message); err != nil {
			return err
		}
	}
}
