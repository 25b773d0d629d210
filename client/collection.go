package client

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/keyload/keyload/commands"
)

// A Collection holds documents of type T.
type Collection[T any] struct {
	client *Client
	name   string
}

// A Document is one value of a collection.
type Document[T any] struct {
	ID       string
	Revision uint64
	Data     T
	// Time is when it was last written.
	Time time.Time
	// Redacted says that protected fields were left out.
	Redacted bool
}

// NewCollection names a collection in the client's scope. It exists from its first write.
func NewCollection[T any](c *Client, name string) *Collection[T] {
	return &Collection[T]{client: c, name: name}
}

// Put creates or replaces a document.
func (c *Collection[T]) Put(id string, value T, options ...PutOption) Mutation {
	data, err := encode(c.client.codec(), value)
	put := &commands.PutDocument{Collection: c.name, Id: id, Data: data, ExpectedRevision: collect(options).revision}
	return c.client.mutation(&commands.Mutation{PutDocument: put}, err)
}

// Delete removes a document, and fails with NotFound if there is none.
func (c *Collection[T]) Delete(id string, options ...DeleteOption) Mutation {
	deletion := &commands.DeleteDocument{Collection: c.name, Id: id, ExpectedRevision: collect(options).revision}
	return c.client.mutation(&commands.Mutation{DeleteDocument: deletion}, nil)
}

// Erase removes a document, or what Delete left of it, from the disks too. It needs the permission
// purge. A document that never existed is no error.
func (c *Collection[T]) Erase(id string) Mutation {
	return c.client.mutation(&commands.Mutation{EraseDocument: &commands.EraseDocument{Collection: c.name, Id: id}}, nil)
}

// Check writes nothing, and fails its commit with RevisionConflict unless a document is at this
// revision. Zero means that it does not exist.
func (c *Collection[T]) Check(id string, revision uint64) Mutation {
	return c.client.mutation(&commands.Mutation{Check: &commands.Check{Collection: c.name, Id: id, ExpectedRevision: &revision}}, nil)
}

// Get reads a document. With NotFound it returns the zero Document, whose Revision is the one to
// Expect when creating it.
func (c *Collection[T]) Get(ctx context.Context, id string) (Document[T], error) {
	return c.get(ctx, &commands.GetDocumentRequest{Collection: c.name, Id: id})
}

// Find reads the document that has this value at one of the collection's unique pointers.
func (c *Collection[T]) Find(ctx context.Context, pointer string, value any) (Document[T], error) {
	unique, err := uniqueValue(pointer, value)
	if err != nil {
		return Document[T]{}, err
	}
	return c.get(ctx, &commands.GetDocumentRequest{Collection: c.name, Unique: unique})
}

func uniqueValue(pointer string, value any) (*commands.UniqueValue, error) {
	encoded, err := encode(JSON{}, value)
	if err != nil {
		return nil, commands.Validation.Errorf("the value to find: %v", err)
	}
	return &commands.UniqueValue{Pointer: pointer, Value: encoded}, nil
}

// GetMany reads up to 1,000 documents as of one moment, in the order of their IDs here. One that
// does not exist has the Revision 0.
func (c *Collection[T]) GetMany(ctx context.Context, ids ...string) ([]Document[T], error) {
	if len(ids) == 0 {
		return nil, nil
	}
	found, err := Call(ctx, c.client, commands.OpGetDocuments, &commands.GetDocumentsRequest{Collection: c.name, Ids: ids})
	if err != nil {
		return nil, err
	}
	return convertAll(found.Documents, c.decode)
}

func (c *Collection[T]) get(ctx context.Context, request *commands.GetDocumentRequest) (Document[T], error) {
	found, err := Call(ctx, c.client, commands.OpGetDocument, request)
	if err != nil {
		return Document[T]{}, err
	}
	return c.decode(found.Document)
}

// List yields the documents whose IDs start with prefix, in ID order.
func (c *Collection[T]) List(ctx context.Context, prefix string) iter.Seq2[Document[T], error] {
	return c.ByID().Prefix(prefix).All(ctx)
}

// A Listing is a collection's documents in the order of their IDs. Its methods derive new ones.
type Listing[T any] struct {
	collection               *Collection[T]
	prefix, after, direction string
}

// ByID lists all documents.
func (c *Collection[T]) ByID() Listing[T] { return Listing[T]{collection: c} }

// Prefix selects the IDs that start with a text.
func (l Listing[T]) Prefix(prefix string) Listing[T] {
	l.prefix = prefix
	return l
}

// After starts after an ID, in the listing's direction.
func (l Listing[T]) After(id string) Listing[T] {
	l.after = id
	return l
}

// Backward starts with the highest ID.
func (l Listing[T]) Backward() Listing[T] {
	l.direction = "backward"
	return l
}

func (l Listing[T]) request(limit int, cursor string) *commands.ListDocumentsRequest {
	paging := &commands.Paging{Prefix: l.prefix, Limit: pageLimit(limit), Cursor: cursor}
	return &commands.ListDocumentsRequest{Collection: l.collection.name, Paging: paging, After: l.after, Direction: l.direction}
}

// Page reads one page, as of one moment.
func (l Listing[T]) Page(ctx context.Context, limit int, cursor string) (Page[Document[T]], error) {
	return page(ctx, l.collection.client, commands.OpListDocuments, l.request(limit, cursor), (*commands.DocumentList).GetDocuments, l.collection.decode)
}

// All yields the documents, page after page.
func (l Listing[T]) All(ctx context.Context) iter.Seq2[Document[T], error] {
	return items(Pages(ctx, l.collection.client, commands.OpListDocuments, l.request(commands.MaxPageItems, "")), (*commands.DocumentList).GetDocuments, l.collection.decode)
}

// Configure changes the settings that are given, and keeps the rest. It waits for the indexes and
// unique pointers among them as Index.Create does.
func (c *Collection[T]) Configure(ctx context.Context, settings *commands.Settings) error {
	return c.put(ctx, &commands.PutResourceRequest{Settings: settings}, settings)
}

func (c *Client) configure(ctx context.Context, kind, name string, settings *commands.Settings) error {
	_, err := Call(ctx, c, commands.OpPutResource, &commands.PutResourceRequest{Kind: kind, Name: name, Settings: settings})
	return err
}

func (c *Collection[T]) decode(d *commands.Document) (Document[T], error) {
	document := Document[T]{ID: d.GetId(), Revision: d.GetRevision(), Redacted: d.GetRedacted()}
	if d.GetTime() != nil {
		document.Time = d.Time.AsTime()
	}
	if len(d.GetData()) == 0 { // It does not exist, or all of it is protected.
		return document, nil
	}
	var err error
	if document.Data, err = decode[T](c.client.codec(), d.Data); err != nil {
		return Document[T]{}, fmt.Errorf("document %q: %w", d.Id, err)
	}
	return document, nil
}
