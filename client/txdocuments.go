package client

import (
	"errors"
	"slices"

	"github.com/keyload/keyload/commands"
)

// A TxDocument is a document within a transaction. Data and Exists follow the transaction's writes.
// The other fields stay as they were read.
type TxDocument[T any] struct {
	Document[T]
	// Exists is false for a document that is absent, whose Data is the zero T.
	Exists bool

	tx         *Tx
	collection *Collection[T]
	ownPut     *commands.Mutation // The latest, whose value Data has already.
}

// Put creates or replaces the document.
func (d *TxDocument[T]) Put(value T) {
	put := d.collection.Put(d.ID, value)
	d.Data, d.Exists, d.ownPut = value, true, put.wire
	d.tx.Add(put)
}

// Delete removes the document, if it exists.
func (d *TxDocument[T]) Delete() {
	if d.Exists {
		d.tx.Add(d.collection.Delete(d.ID))
	}
}

func (d *TxDocument[T]) follow(m *commands.Mutation) (err error) {
	if m == d.ownPut {
		return nil
	}
	var none T
	if d.Data, d.Exists = none, m.PutDocument != nil; d.Exists {
		d.Data, err = decode[T](d.collection.client.codec(), m.PutDocument.Data)
	}
	return err
}

// In reads a document within a transaction, which then depends on it, or on its absence. Asked
// again, it returns the same TxDocument.
func (c *Collection[T]) In(tx *Tx, id string) *TxDocument[T] {
	tx.enter(c.client)
	state := c.stateIn(tx, id)
	if state.document == nil {
		c.fetch(tx, []string{id})
	}
	return c.handleOf(tx, state)
}

// ManyIn is In for several documents, with one read.
func (c *Collection[T]) ManyIn(tx *Tx, ids ...string) []*TxDocument[T] {
	tx.enter(c.client)
	unread := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return c.stateIn(tx, id).document != nil })
	slices.Sort(unread)
	c.fetch(tx, slices.Compact(unread))
	documents := make([]*TxDocument[T], len(ids))
	for i, id := range ids {
		documents[i] = c.handleIn(tx, id)
	}
	return documents
}

// FindIn is Find within a transaction. It returns nil if no document has the value, and the
// transaction then depends on that. It must come before the transaction's writes to the collection.
func (c *Collection[T]) FindIn(tx *Tx, pointer string, value any) *TxDocument[T] {
	c.enterSearch(tx)
	unique, err := uniqueValue(pointer, value)
	tx.must(err)
	found, err := Call(tx.ctx, tx.reader, commands.OpGetDocument, &commands.GetDocumentRequest{Collection: c.name, Unique: unique})
	if errors.Is(err, commands.NotFound) {
		tx.noteRead(nil, &commands.Check{Collection: c.name, Unique: unique})
		return nil
	}
	tx.must(err)
	tx.noteRead(found.Cut, c.keep(tx, found.Document))
	return c.handleIn(tx, found.Document.Id)
}

// In reads the query's first documents, up to a limit of 1 to 1,000, within a transaction. That then
// depends on no other having come among them. It must come before the transaction's writes to the collection.
func (q Query[T]) In(tx *Tx, limit int) []*TxDocument[T] {
	c := q.collection
	c.enterSearch(tx)
	if tx.must(q.err); limit < 1 {
		tx.must(commands.Validation.Errorf("the limit of a query in a transaction is %d; it must be at least 1", limit))
	}
	expected := &commands.ExpectedRange{Range: q.wire(), Direction: q.direction}
	var cut *commands.Cut
	for cursor := ""; len(expected.First) < limit && expected.Count == nil; {
		reply, err := Call(tx.ctx, tx.reader, commands.OpQueryDocuments, q.request(limit-len(expected.First), cursor))
		tx.must(err)
		if cut = nil; cursor == "" {
			cut = reply.Cut
		} else {
			tx.mixed = true
		}
		for _, d := range reply.Documents {
			c.keep(tx, d)
			expected.First = append(expected.First, &commands.DocumentRevision{Id: d.Id, Revision: d.Revision})
		}
		if cursor = reply.More.GetCursor(); cursor == "" && len(expected.First) < limit {
			expected.Count = new(uint64(len(expected.First)))
		}
	}
	tx.noteRead(cut, &commands.Check{Collection: c.name, Range: expected})
	documents := make([]*TxDocument[T], len(expected.First))
	for i, d := range expected.First {
		documents[i] = c.handleIn(tx, d.Id)
	}
	return documents
}

// CountIn is Count within a transaction, which then depends on the count, and not on the documents.
// It must come before the transaction's writes to the collection.
func (q Query[T]) CountIn(tx *Tx) uint64 {
	q.collection.enterSearch(tx)
	reply, err := q.count(tx.ctx, tx.reader)
	tx.must(err)
	tx.noteRead(reply.Cut, &commands.Check{Collection: q.collection.name, Range: &commands.ExpectedRange{Range: q.wire(), Count: &reply.Count}})
	return reply.Count
}

// enterSearch refuses a read by value whose answer the transaction's own writes could have changed.
func (c *Collection[T]) enterSearch(tx *Tx) {
	tx.enter(c.client)
	if tx.wroteTo(c.name) {
		tx.must(commands.Validation.Errorf("a search of collection %q would miss the transaction's own writes to it; search before you write", c.name))
	}
}

func (tx *Tx) wroteTo(collection string) bool {
	for i, state := range tx.items {
		if !i.isStream && i.resource == collection && len(state.writes) > 0 {
			return true
		}
	}
	return false
}

func (c *Collection[T]) stateIn(tx *Tx, id string) *itemState {
	return tx.item(item{resource: c.name, name: id})
}

func (c *Collection[T]) fetch(tx *Tx, ids []string) {
	if len(ids) == 0 || tx.steps != nil {
		for _, id := range ids {
			tx.noteRead(nil, c.keep(tx, tx.steps.documents.document(tx, c.name, id)))
		}
		return
	}
	found, err := Call(tx.ctx, tx.reader, commands.OpGetDocuments, &commands.GetDocumentsRequest{Collection: c.name, Ids: ids})
	if errors.Is(err, commands.BudgetExceeded) && len(ids) > 1 {
		c.fetch(tx, ids[:len(ids)/2])
		c.fetch(tx, ids[len(ids)/2:])
		return
	}
	tx.must(err)
	checks := make([]*commands.Check, len(ids))
	for i, d := range found.Documents {
		checks[i] = c.keep(tx, d)
	}
	tx.noteRead(found.Cut, checks...)
}

// keep returns the check for a document that was read. The transaction goes on seeing its first read of it.
func (c *Collection[T]) keep(tx *Tx, d *commands.Document) *commands.Check {
	check := &commands.Check{Collection: c.name, Id: d.Id, ExpectedRevision: &d.Revision}
	if state := c.stateIn(tx, d.Id); state.document == nil {
		state.document, state.check = d, check
	}
	return check
}

func (c *Collection[T]) handleIn(tx *Tx, id string) *TxDocument[T] {
	return c.handleOf(tx, c.stateIn(tx, id))
}

func (c *Collection[T]) handleOf(tx *Tx, state *itemState) *TxDocument[T] {
	for _, handle := range state.handles {
		if same, ok := handle.(*TxDocument[T]); ok {
			return same
		}
	}
	stored := state.document
	if len(state.writes) > 0 { // Its data is of no more use.
		stored = &commands.Document{Id: stored.Id, Revision: stored.Revision, Time: stored.Time, Redacted: stored.Redacted}
	}
	read, err := c.decode(stored)
	tx.must(err)
	handle := &TxDocument[T]{Document: read, Exists: read.Revision > 0, tx: tx, collection: c}
	tx.hold(state, handle)
	return handle
}
