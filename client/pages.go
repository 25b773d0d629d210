package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
)

// Pages calls an operation again and again while its reply says has_more, and yields each reply.
// That reads every page of a list, of streams/read and of events/read, and redrives or discards
// all dead rows. An error is the last thing that it yields.
func Pages[Q commands.Request, R commands.Message](ctx context.Context, c *Client, op commands.Op[Q, R], request Q) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		for reply, err := range c.Pages(ctx, op.Operation, request) {
			if typed, _ := reply.(R); !yield(typed, err) {
				return
			}
		}
	}
}

// Pages is the function Pages for an operation that is chosen at run time.
func (c *Client) Pages(ctx context.Context, op *commands.Operation, request commands.Request) iter.Seq2[commands.Message, error] {
	return func(yield func(commands.Message, error) bool) {
		c, next := c, request
		for step := 1; ; step++ {
			reply, err := c.Do(ctx, op, next)
			if err != nil {
				yield(nil, err)
				return
			}
			// The consumer may change the reply, so the next request is made first.
			next = following(next, reply)
			if read, ok := reply.(interface{ GetCut() *commands.Cut }); ok && next != nil {
				c = c.Incarnation(read.GetCut().GetIncarnation())
			}
			if !yield(reply, nil) || next == nil {
				return
			}
			if id := request.GetMeta().GetCommandId(); id != "" {
				next.GetMeta().CommandId = stepID(id, step)
			}
		}
	}
}

// following returns a new request for what comes after reply, or nil if nothing does.
func following(request commands.Request, reply commands.Message) commands.Request {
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
		q.After, q.Start = reply.(*commands.EventPage).Next, ""
	case *commands.ReadStreamRequest:
		q.After, q.Before, q.Cursor = nil, nil, cursor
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

// items flattens pages, and converts each item. It stops at the first error.
func items[P, I, T any](pages iter.Seq2[P, error], list func(P) []I, convert func(I) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, err := range pages {
			if err != nil {
				finish(yield, err)
				return
			}
			for _, item := range list(page) {
				if converted, err := convert(item); !yield(converted, err) || err != nil {
					return
				}
			}
		}
	}
}

// Items flattens pages into their items:
//
//	for event, err := range client.Items(c.Follow(ctx, request), (*commands.EventPage).GetEvents) {
func Items[P, I any](pages iter.Seq2[P, error], list func(P) []I) iter.Seq2[I, error] {
	return items(pages, list, func(item I) (I, error) { return item, nil })
}
