package conn

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
)

// Pages is the method Pages with the operation's own types.
func Pages[Q commands.Request, R commands.Message](ctx context.Context, c *Conn, op commands.Op[Q, R], request Q) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		for reply, err := range c.Pages(ctx, op.Operation, request) {
			if typed, _ := reply.(R); !yield(typed, err) {
				return
			}
		}
	}
}

// Pages repeats a request while its reply says has_more, all in one incarnation of the cluster.
func (c *Conn) Pages(ctx context.Context, op *commands.Operation, request commands.Request) iter.Seq2[commands.Message, error] {
	return func(yield func(commands.Message, error) bool) {
		c, next := *c, request
		for step := 1; ; step++ {
			reply, err := c.Do(ctx, op, next, CallOptions{})
			if err != nil {
				yield(nil, err)
				return
			}
			// The consumer may change the reply, so the next request is made first.
			next = nextRequest(next, reply)
			if read, ok := reply.(interface{ GetCut() *commands.Cut }); ok {
				c.Incarnation = read.GetCut().GetIncarnation()
			}
			if !yield(reply, nil) || next == nil {
				return
			}
			if id := request.GetMeta().GetCommandId(); id != "" {
				next.GetMeta().CommandId = StepID(id, step)
			}
		}
	}
}

// nextRequest returns a new request for what comes after reply, or nil if nothing does.
func nextRequest(request commands.Request, reply commands.Message) commands.Request {
	var cursor string
	switch r := reply.(type) {
	case interface{ GetMore() *commands.More }:
		if cursor = r.GetMore().GetCursor(); !r.GetMore().GetHasMore() {
			return nil
		}
	case interface{ GetHasMore() bool }:
		if !r.GetHasMore() {
			return nil
		}
	default:
		return nil
	}
	next := proto.CloneOf(request)
	switch q := next.(type) {
	case *commands.ReadEventsRequest:
		if page := reply.(*commands.EventPage); q.Direction == "backward" {
			q.Before = new(page.Next)
		} else {
			q.After, q.Start = page.Next, ""
		}
	case *commands.ReadStreamRequest:
		q.After, q.Before, q.Cursor = nil, nil, cursor
	case *commands.DeadMessagesRequest:
		q.DiedBy = reply.(*commands.Count).DiedBy
	case *commands.DeadEventsRequest:
		q.DiedBy = reply.(*commands.Count).DiedBy
	default:
		holder := next.ProtoReflect()
		if paging := holder.Descriptor().Fields().ByName("paging"); paging != nil {
			holder = holder.Mutable(paging).Message()
		}
		if field := holder.Descriptor().Fields().ByName("cursor"); field != nil {
			holder.Set(field, protoreflect.ValueOfString(cursor))
		}
	}
	return next
}
