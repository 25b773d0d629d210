package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// Follow yields a partition's events page by page: first the past, then each new one. It goes on
// across failures of nodes with no gap or repeat. A page may be empty. It ends only with an error,
// such as the context's, or TokenInvalidated if the cluster was restored meanwhile.
func (c *Client) Follow(ctx context.Context, request *commands.ReadEventsRequest) iter.Seq2[*commands.EventPage, error] {
	return func(yield func(*commands.EventPage, error) bool) {
		cc, rest := c.conn, &commands.ReadEventsRequest{}
		proto.Merge(rest, request)
		err := cc.Resume(ctx, commands.OpFollowEvents.Operation, func(attempt conn.StreamAttempt) error {
			return conn.ReadStream(attempt, rest, func(message *commands.FollowMessage) error {
				page := message.Page
				if page == nil {
					return endOf(message.End)
				}
				// INVARIANT(follow-resumes-exactly): A follow goes on after the last page that it
				// yielded, and in the same incarnation.
				rest.After, rest.Start = page.Next, ""
				cc.Incarnation = page.Cut.GetIncarnation()
				return emit(yield, page)
			})
		})
		yieldError(yield, err)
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
		err := c.conn.Resume(ctx, commands.OpTailEventFeed.Operation, func(attempt conn.StreamAttempt) error {
			return conn.ReadStream(attempt, unlimited, func(message *commands.TailMessage) error {
				offer := message.Offer
				if offer == nil {
					return endOf(message.End)
				} else if offer.Token == lastToken {
					return nil
				}
				lastToken = offer.Token
				if delivered++; !yield(offer, nil) || delivered == request.GetLimit() {
					return conn.ErrDone
				}
				return nil
			})
		})
		yieldError(yield, err)
	}
}

// Backup writes one consistent cut of the whole cluster to w, and returns its size. Only admin may
// call it. After an error, what was written is no backup.
func (c *Client) Backup(ctx context.Context, w io.Writer) (size int64, err error) {
	op := &commands.Operation{Name: "backup", Path: wire.BackupPath, Method: commands.OpGetClusterStatus.Method}
	var failure error
	err = c.conn.Resume(ctx, op, func(attempt conn.StreamAttempt) error {
		err := conn.ReadStream(attempt, &commands.PlainRequest{}, func(chunk *wire.BackupChunk) error {
			n, err := w.Write(chunk.Data)
			size += int64(n)
			failure = err
			return err
		})
		switch {
		case failure != nil, errors.Is(err, io.EOF):
			return conn.ErrDone
		case size > 0 && !conn.IsRefusal(err):
			// INVARIANT(backup-is-one-cut): A backup that broke off is never continued from another cut.
			failure = errors.Join(commands.Unavailable.Errorf("the backup broke off (%v); discard it and start again", err), ctx.Err())
			return conn.ErrDone
		}
		return err
	})
	return size, cmp.Or(failure, err)
}

func emit[T any](yield func(T, error) bool, item T) error {
	if !yield(item, nil) {
		return conn.ErrDone
	}
	return nil
}

func yieldError[T any](yield func(T, error) bool, err error) {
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
