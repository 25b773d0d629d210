package client

import (
	"context"
	"iter"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// Pages calls an operation again and again while its reply says has_more, and yields each reply.
// That reads every page of a list, of streams/read and of events/read, and redrives or discards
// all dead items. An error is the last thing that it yields.
func Pages[Q commands.Request, R commands.Message](ctx context.Context, c *Client, op commands.Op[Q, R], request Q) iter.Seq2[R, error] {
	return conn.Pages(ctx, &c.conn, op, request)
}

// Pages is the function Pages for an operation that is chosen at run time.
func (c *Client) Pages(ctx context.Context, op *commands.Operation, request commands.Request) iter.Seq2[commands.Message, error] {
	return c.conn.Pages(ctx, op, request)
}

// items flattens pages, and converts each item. It stops at the first error.
func items[P, I, T any](pages iter.Seq2[P, error], list func(P) []I, convert func(I) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, err := range pages {
			if err != nil {
				yieldError(yield, err)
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
