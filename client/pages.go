package client

import (
	"context"
	"iter"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// A Page is a part of a list. The methods that return one take a limit of up to 1,000 items, or 0
// for 100, and a cursor, which is empty for the first page.
type Page[T any] struct {
	Items []T
	// Cursor asks for the next page, and is empty on the last. It is good for a day, for the same
	// principal and list, and safe in a URL.
	Cursor string
}

// pageLimit turns a limit that is out of range into one that the node refuses.
func pageLimit(limit int) uint32 { return uint32(min(uint(limit), commands.MaxPageItems+1)) }

type pagedReply interface {
	commands.Message
	GetMore() *commands.More
}

// page reads one page, and converts each item.
func page[Q commands.Request, R pagedReply, I, T any](ctx context.Context, c *Client, op commands.Op[Q, R], request Q, list func(R) []I, convert func(I) (T, error)) (Page[T], error) {
	reply, err := Call(ctx, c, op, request)
	if err != nil {
		return Page[T]{}, err
	}
	converted, err := convertAll(list(reply), convert)
	if err != nil {
		return Page[T]{}, err
	}
	return Page[T]{Items: converted, Cursor: reply.GetMore().GetCursor()}, nil
}

func convertAll[I, T any](items []I, convert func(I) (T, error)) ([]T, error) {
	converted := make([]T, len(items))
	for i, item := range items {
		var err error
		if converted[i], err = convert(item); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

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
