package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// errEnough is how the consumer of a stream ends it.
var errEnough = errors.New("the consumer has had enough")

// Follow yields a partition's events page by page: first the past, then each new one. It goes on
// across failures of nodes with no gap or repeat. A page may be empty. It ends only with an error,
// such as the context's, or TokenInvalidated if the cluster was restored meanwhile.
func (c *Client) Follow(ctx context.Context, request *commands.ReadEventsRequest) iter.Seq2[*commands.EventPage, error] {
	return func(yield func(*commands.EventPage, error) bool) {
		c, rest := c, &commands.ReadEventsRequest{}
		proto.Merge(rest, request)
		err := c.resume(ctx, commands.OpFollowEvents.Operation, func(s *session) error {
			return serverStream(ctx, c, s, commands.OpFollowEvents.Operation, rest, func(message *commands.FollowMessage) error {
				page := message.Page
				if page == nil {
					return endOf(message.End)
				}
				// INVARIANT(follow-resumes-exactly): A follow goes on after the last page that it
				// yielded, and in the same incarnation.
				rest.After, rest.Start = page.Next, ""
				c = c.Incarnation(page.Cut.GetIncarnation())
				return emit(yield, page)
			})
		})
		finish(yield, err)
	}
}

// Tail yields a feed's open offer and each later one, once each, across failures of nodes. It
// makes no offer and acknowledges none. It ends after the request's limit, or with an error.
func (c *Client) Tail(ctx context.Context, request *commands.TailRequest) iter.Seq2[*commands.Offer, error] {
	return func(yield func(*commands.Offer, error) bool) {
		// The limit is counted here, since a new node starts with the open offer again.
		unlimited := &commands.TailRequest{Meta: request.GetMeta(), Feed: request.GetFeed()}
		var delivered uint32
		var lastToken string
		err := c.resume(ctx, commands.OpTailEventFeed.Operation, func(s *session) error {
			return serverStream(ctx, c, s, commands.OpTailEventFeed.Operation, unlimited, func(message *commands.TailMessage) error {
				offer := message.Offer
				if offer == nil {
					return endOf(message.End)
				} else if offer.Token == lastToken {
					return nil
				}
				lastToken = offer.Token
				if delivered++; !yield(offer, nil) || delivered == request.GetLimit() {
					return errEnough
				}
				return nil
			})
		})
		finish(yield, err)
	}
}

// Backup writes one consistent cut of the whole cluster to w, and returns its size. Only admin may
// call it. After an error, what was written is no backup.
func (c *Client) Backup(ctx context.Context, w io.Writer) (size int64, err error) {
	op := &commands.Operation{Name: "backup", Path: wire.BackupPath, Method: commands.OpGetClusterStatus.Method}
	var failure error
	err = c.resume(ctx, op, func(s *session) error {
		err := serverStream(ctx, c, s, op, &commands.PlainRequest{}, func(chunk *wire.BackupChunk) error {
			n, err := w.Write(chunk.Data)
			size += int64(n)
			failure = err
			return err
		})
		switch {
		case failure != nil, errors.Is(err, io.EOF):
			return errEnough
		case size > 0 && !isRefusal(err):
			// INVARIANT(backup-is-one-cut): A backup that broke off is never continued from another cut.
			failure = errors.Join(commands.Unavailable.Errorf("the backup broke off (%v); discard it and start again", err), ctx.Err())
			return errEnough
		}
		return err
	})
	return size, cmp.Or(failure, err)
}

func emit[T any](yield func(T, error) bool, item T) error {
	if !yield(item, nil) {
		return errEnough
	}
	return nil
}

func finish[T any](yield func(T, error) bool, err error) {
	if err != nil {
		var none T
		yield(none, err)
	}
}

func endOf(end *commands.End) error {
	if problem := end.GetError(); problem != nil {
		return problem
	}
	return io.EOF
}

// resume runs attempt on node after node, until it stops, is refused or ctx ends.
func (c *Client) resume(ctx context.Context, op *commands.Operation, attempt func(*session) error) error {
	e := exchange{router: c.router, op: op}
	for failingSince := time.Now(); ; {
		s, err := c.router.session(ctx, nil)
		began := time.Now()
		if err == nil {
			err = attempt(s)
		}
		switch {
		case errors.Is(err, errEnough):
			return nil
		case isRefusal(err):
			return err
		case s != nil && ctx.Err() == nil:
			e.last = err
		}
		if s != nil && time.Since(began) > time.Second {
			failingSince = time.Now()
		}
		if err := c.router.wait(ctx, backoff(failingSince), nil); err != nil {
			return e.giveUp(err)
		}
	}
}

// serverStream hands each message of one call to handle. It returns io.EOF at the proper end.
func serverStream[M any](ctx context.Context, c *Client, s *session, op *commands.Operation, request commands.Request, handle func(*M) error) error {
	encoded, err := c.encode(op, request, "")
	if err != nil {
		return err
	}
	merged := request.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(encoded, merged); err != nil {
		return commands.Validation.Errorf("the request cannot be encoded: %v", err)
	}
	s.addStreams(1)
	defer s.addStreams(-1)
	key, _ := metadata.FromOutgoingContext(s.ctx)
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, key))
	defer cancel()
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, op.Path)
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
		s.heard.Store(true)
		if err := handle(message); err != nil {
			return err
		}
	}
}
