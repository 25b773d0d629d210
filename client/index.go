package client

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/commands"
)

// An Index keeps a collection's documents in the order of some of their values. As a Query it selects them all.
type Index[T any] struct{ Query[T] }

// Index names an index of the collection.
func (c *Collection[T]) Index(name string) Index[T] {
	return Index[T]{Query[T]{collection: c, index: name}}
}

// Create gives the index its fields, as JSON pointers, and waits until it is ready. Every instance of
// a service may call it: an index that has these fields stays as it is, and so do all others. If ctx
// ends or a document blocks the build, the index stays, and its build goes on when it can.
func (i Index[T]) Create(ctx context.Context, fields ...string) error {
	added := []*commands.Index{{Name: i.index, Fields: fields}}
	return i.collection.put(ctx, &commands.PutResourceRequest{AddIndexes: added}, &commands.Settings{Indexes: added})
}

// Drop removes the index, if there is one.
func (i Index[T]) Drop(ctx context.Context) error {
	return i.collection.put(ctx, &commands.PutResourceRequest{DropIndexes: []string{i.index}}, nil)
}

// put changes settings, and waits for the builds of some.
func (c *Collection[T]) put(ctx context.Context, request *commands.PutResourceRequest, awaited *commands.Settings) error {
	request.Kind, request.Name = "collection", c.name
	if _, err := Call(ctx, c.client, commands.OpPutResource, request); err != nil {
		return err
	}
	for start, building := time.Now(), len(awaited.GetUnique())+len(awaited.GetIndexes()) > 0; building; {
		found, err := Call(ctx, c.client.linearizable(), commands.OpGetResource, &commands.GetResourceRequest{Kind: "collection", Name: c.name})
		if err != nil {
			return err
		}
		building = false
		for _, build := range found.Resource.Builds {
			if slices.Contains(awaited.Unique, build.Unique) || slices.ContainsFunc(awaited.Indexes, func(i *commands.Index) bool { return i.Name == build.Index }) {
				if building = true; build.Blocked != nil {
					return build.Blocked
				}
			}
		}
		if building {
			_ = c.client.conn.Sleep(ctx, conn.Backoff(start), nil) // The next call says why it ended.
		}
	}
	return nil
}

// A Query is one range of an index. Its methods derive new ones. Values go through the codec, so a
// time.Time is an instant.
type Query[T any] struct {
	collection   *Collection[T]
	index        string
	equal        [][]byte
	from, before []byte
	direction    string
	err          error
}

// Equal selects by the values of the index's first fields, after those of earlier calls.
func (q Query[T]) Equal(values ...any) Query[T] {
	q.equal = slices.Clip(q.equal)
	for _, value := range values {
		encoded := q.encode(value)
		q.equal = append(q.equal, encoded)
	}
	return q
}

// From gives the lowest value of the next field.
func (q Query[T]) From(value any) Query[T] {
	q.from = q.encode(value)
	return q
}

// Before gives the value that those of the next field are below.
func (q Query[T]) Before(value any) Query[T] {
	q.before = q.encode(value)
	return q
}

// Backward starts with the highest values.
func (q Query[T]) Backward() Query[T] {
	q.direction = "backward"
	return q
}

func (q *Query[T]) encode(value any) []byte {
	encoded, err := encode(q.collection.client.codec(), value)
	if err != nil {
		q.err = commands.Validation.Errorf("a value of the query: %v", err)
	}
	return encoded
}

func (q Query[T]) wire() *commands.IndexRange {
	return &commands.IndexRange{Index: q.index, Equal: q.equal, From: q.from, Before: q.before}
}

func (q Query[T]) request(limit int, cursor string) *commands.QueryDocumentsRequest {
	return &commands.QueryDocumentsRequest{Collection: q.collection.name, Range: q.wire(), Direction: q.direction, Limit: pageLimit(limit), Cursor: cursor}
}

// Page reads one page, as of one moment.
func (q Query[T]) Page(ctx context.Context, limit int, cursor string) (Page[Document[T]], error) {
	if q.err != nil {
		return Page[Document[T]]{}, q.err
	}
	return page(ctx, q.collection.client, commands.OpQueryDocuments, q.request(limit, cursor), (*commands.DocumentList).GetDocuments, q.collection.decode)
}

// All yields the documents, page after page. One that moves in the index meanwhile can be missed or repeated.
func (q Query[T]) All(ctx context.Context) iter.Seq2[Document[T], error] {
	if q.err != nil {
		return func(yield func(Document[T], error) bool) { yieldError(yield, q.err) }
	}
	return items(Pages(ctx, q.collection.client, commands.OpQueryDocuments, q.request(commands.MaxPageItems, "")), (*commands.DocumentList).GetDocuments, q.collection.decode)
}

// Count counts the documents, exactly.
func (q Query[T]) Count(ctx context.Context) (uint64, error) {
	reply, err := q.count(ctx, q.collection.client)
	return reply.GetCount(), err
}

func (q Query[T]) count(ctx context.Context, c *Client) (*commands.DocumentCount, error) {
	if q.err != nil {
		return nil, q.err
	}
	return Call(ctx, c, commands.OpCountDocuments, &commands.CountDocumentsRequest{Collection: q.collection.name, Range: q.wire()})
}
