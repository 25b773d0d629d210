package documents

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// erasedKey holds the last revision of an erased document.
func (d *document) erasedKey() kernel.Key {
	digest := d.key().Digest()
	return append(d.collection.Key(erasedTable), digest[:]...)
}

// eraseDocument answers with the last revision that it erased, so that it can be repeated with through.
func eraseDocument(tx *kernel.Txn, collection *kernel.Resource, m *commands.EraseDocument) (*commands.Result, error) {
	d := load(&tx.View, collection, m.Id)
	if m.Through == nil || d.Revision <= *m.Through { // Also if it is gone: a restore may bring it back.
		kernel.Repeat(tx, kernel.Erasures, m, repeatErase)
	}
	// INVARIANT(erase-spares-later-documents): An erase that is repeated leaves what was written since.
	if d.Revision == 0 || m.Through != nil && d.Revision > *m.Through {
		return &commands.Result{Revision: new(uint64)}, nil
	}
	tx.Modify(collection)
	if d.exists() {
		if _, err := replaceDocument(tx, d, nil); err != nil {
			return nil, err
		}
	}
	// INVARIANT(erase-forgets-the-id): Of an erased document's ID, only a digest stays.
	tx.Writes.Delete(d.key())
	tx.Save(d.erasedKey(), &statepb.Counter{Value: d.Revision})
	collection.Stats.Erased++
	return &commands.Result{Revision: &d.Revision}, nil
}

func repeatErase(tx *kernel.Txn, m *commands.EraseDocument) kernel.Repeated {
	result, err := eraseDocument(tx, tx.Resource(kernel.CollectionKind, m.Collection), m)
	if tx.Fail(err); result.GetRevision() == 0 {
		return kernel.Needless
	}
	return kernel.Wholly
}

// recallRevision comes before a document is put.
func recallRevision(tx *kernel.Txn, d *document) {
	var last statepb.Counter
	// INVARIANT(erased-revision-never-reused): An erased document keeps its count too.
	if d.Revision == 0 && d.collection.Stats.Erased > 0 && tx.Load(d.erasedKey(), &last) {
		d.Revision = last.Value
		tx.Writes.Delete(d.erasedKey())
		d.collection.Stats.Erased--
	}
	d.Revision = max(d.Revision, d.collection.Floor())
}
