package fsm

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// document is what a collection knows of an ID. Its revision goes on counting after a delete.
type document struct {
	statepb.Document
	collection *resource
	id         string
}

func (v *view) document(collection *resource, id string) *document {
	d := &document{collection: collection, id: id}
	v.load(d.key(), &d.Document)
	return d
}

func (d *document) key() key     { return d.collection.key(documentTable).last(d.id) }
func (d *document) exists() bool { return len(d.Data) > 0 }

// liveRevision is what an expectation meets: 0 for a document that does not exist.
func (d *document) liveRevision() uint64 {
	if !d.exists() {
		return 0
	}
	return d.Revision
}

func (d *document) notFound() error {
	return commands.NotFound.Errorf("collection %q has no document %q; check the ID and the partition", d.collection.name, d.id)
}

func putDocument(tx *txn, collection *resource, m *commands.PutDocument) (*commands.Result, error) {
	tx.change(collection)
	d := tx.document(collection, m.Id)
	// INVARIANT(no-blind-overwrite): A caller who cannot see a field cannot lose it by writing back
	// what they read.
	if _, _, redacted := tx.hiddenIn(collection).redact(d.Data, nil); redacted {
		return nil, tx.require(collection, mayRaw)
	}
	if err := checkRevision(m.ExpectedRevision, d.liveRevision(), "document"); err != nil {
		return nil, err
	}
	return tx.replaceDocument(d, m.Data)
}

func deleteDocument(tx *txn, collection *resource, m *commands.DeleteDocument) (*commands.Result, error) {
	d := tx.document(collection, m.Id)
	if !d.exists() {
		return nil, d.notFound()
	}
	if err := checkRevision(m.ExpectedRevision, d.Revision, "document"); err != nil {
		return nil, err
	}
	tx.change(collection)
	return tx.replaceDocument(d, nil)
}

// replaceDocument gives a document its next revision. Without data, that deletes it.
func (tx *txn) replaceDocument(d *document, data []byte) (*commands.Result, error) {
	if !tx.spendBytes(len(d.Data)) {
		return nil, overBudget("replace fewer large documents at once")
	}
	stats, wasEmpty := &d.collection.stats, d.collection.stats.Count == 0
	if d.exists() {
		stats.Count, stats.Bytes = stats.Count-1, stats.Bytes-uint64(len(d.Data))
	}
	// INVARIANT(document-revision-never-reused): A deleted document keeps its count.
	d.Revision++
	d.Data, d.Time = data, tx.now
	if d.exists() {
		stats.Count, stats.Bytes = stats.Count+1, stats.Bytes+uint64(len(d.Data))
	}
	if wasEmpty != (stats.Count == 0) {
		tx.saveOccupancy(d.collection, 0)
	}
	if err := tx.takeUniqueValues(d); err != nil {
		return nil, err
	}
	tx.save(d.key(), &d.Document)
	return &commands.Result{Revision: &d.Revision}, nil
}

func (v *view) showDocument(d *document) *commands.Document {
	shown := &commands.Document{Id: d.id, Revision: d.Revision, Time: timestamp(d.Time)}
	shown.Data, _, shown.Redacted = v.hiddenIn(d.collection).redact(d.Data, nil)
	return shown
}

func getDocument(v *view, m *commands.GetDocumentRequest) (*commands.FoundDocument, error) {
	collection, err := v.open(collectionKind, m.Collection, mayRead)
	if err != nil {
		return nil, err
	}
	id := m.Id
	if m.Unique != nil {
		if id, err = v.holderOf(collection, m.Unique); err != nil {
			return nil, err
		}
	}
	d := v.document(collection, id)
	if !d.exists() {
		return nil, d.notFound()
	}
	return &commands.FoundDocument{Cut: v.cut(), Document: v.showDocument(d)}, nil
}

func listDocuments(v *view, m *commands.ListDocumentsRequest) (*commands.DocumentList, error) {
	collection, err := v.open(collectionKind, m.Collection, mayRead)
	if err != nil {
		return nil, err
	}
	return list(v, collection.key(documentTable), m.Paging,
		func(id string, value []byte) *commands.Document {
			d := &document{collection: collection, id: id}
			if v.decodeCopy(value, &d.Document); !d.exists() {
				return nil
			}
			return v.showDocument(d)
		},
		func(items []*commands.Document, more *commands.More) *commands.DocumentList {
			return &commands.DocumentList{Cut: v.cut(), Documents: items, More: more}
		})
}
