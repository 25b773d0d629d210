// Package documents stores JSON documents, with their indexes and unique values.
package documents

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnRead(commands.OpGetDocument, getDocument),
		kernel.OnRead(commands.OpGetDocuments, getDocuments),
		kernel.OnRead(commands.OpListDocuments, listDocuments),
		kernel.OnRead(commands.OpQueryDocuments, queryDocuments),
		kernel.OnRead(commands.OpCountDocuments, countDocuments),
	},
	Mutations: []kernel.Mutation{
		kernel.OnMutation((*commands.Mutation).GetPutDocument, kernel.Needs(kernel.MayWrite, kernel.CollectionKind, (*commands.PutDocument).GetCollection), putDocument).Growing(),
		kernel.OnMutation((*commands.Mutation).GetDeleteDocument, kernel.Needs(kernel.MayWrite, kernel.CollectionKind, (*commands.DeleteDocument).GetCollection), deleteDocument),
		kernel.OnMutation((*commands.Mutation).GetEraseDocument, kernel.Needs(kernel.MayPurge, kernel.CollectionKind, (*commands.EraseDocument).GetCollection), eraseDocument),
	},
	Conditions: []kernel.Condition{collectionCondition},
	Chores:     []kernel.Chore{kernel.OnTimedChore(1020, runBuildStep, planBuilds)},
	Cleanup:    cleanup,
}

var (
	documentTable = kernel.Tables.Claim('d') // partition number, resource number, ID
	uniqueTable   = kernel.Tables.Claim('u') // partition number, resource number, digest of a pointer and a value
	erasedTable   = kernel.Tables.Claim('z') // partition number, resource number, digest of an ID
	entryTable    = kernel.Tables.Claim('y') // index number, partition number, entry
	blockTable    = kernel.Tables.Claim('j') // index number, partition number, bound
	buildTable    = kernel.Tables.Claim('J') // resource number, build number; of builds that are not blocked
)

// document is what a collection knows of an ID. Its revision goes on counting after a delete.
type document struct {
	statepb.Document
	collection *kernel.Resource
	id         string
	keyBuf     [64]byte
}

var documentArena = kernel.PerRequest[document]()

// load returns a document on loan, with data that points into the store.
func load(v *kernel.View, collection *kernel.Resource, id string) *document {
	d := documentArena.New(v)
	d.collection, d.id = collection, id
	if stored := v.Get(d.key()); stored != nil {
		v.Decode(stored, &d.Document)
	}
	return d
}

func (d *document) key() kernel.Key {
	return d.collection.Within(append(d.keyBuf[:0], documentTable)).Last(d.id)
}

func (d *document) exists() bool { return len(d.Data) > 0 }

// liveRevision is what an expectation meets: 0 for a document that does not exist.
func (d *document) liveRevision() uint64 {
	if !d.exists() {
		return 0
	}
	return d.Revision
}

func (d *document) notFound() *commands.Problem {
	return commands.NotFound.Errorf("collection %q has no document %q; check the ID and the partition", d.collection.Name, d.id)
}

func putDocument(tx *kernel.Txn, collection *kernel.Resource, m *commands.PutDocument) (*commands.Result, error) {
	tx.Modify(collection)
	d := load(&tx.View, collection, m.Id)
	// INVARIANT(no-blind-overwrite): A caller who cannot see a field cannot lose it by writing back
	// what they read.
	if _, _, redacted := tx.Redact(collection, d.Data, nil); redacted {
		return nil, tx.Require(collection, kernel.MayRaw)
	}
	if err := kernel.CheckRevision(m.ExpectedRevision, d.liveRevision(), "document"); err != nil {
		return nil, err
	}
	recallRevision(tx, d)
	return replaceDocument(tx, d, m.Data)
}

func deleteDocument(tx *kernel.Txn, collection *kernel.Resource, m *commands.DeleteDocument) (*commands.Result, error) {
	d := load(&tx.View, collection, m.Id)
	if !d.exists() && m.GetExpectedRevision() > 0 {
		return nil, tx.MissedExpectation(d.notFound())
	} else if !d.exists() {
		return nil, d.notFound()
	}
	if err := kernel.CheckRevision(m.ExpectedRevision, d.Revision, "document"); err != nil {
		return nil, err
	}
	tx.Modify(collection)
	tx.Undoable(kernel.Deletes)
	return replaceDocument(tx, d, nil)
}

// replaceDocument gives a document its next revision. Without data, that deletes it.
func replaceDocument(tx *kernel.Txn, d *document, data []byte) (*commands.Result, error) {
	if !tx.SpendBytes(len(d.Data)) {
		return nil, kernel.OverBudget("replace fewer large documents at once")
	}
	stats, wasEmpty := &d.collection.Stats, d.collection.Stats.Count == 0
	if d.exists() {
		stats.Count, stats.Bytes = stats.Count-1, stats.Bytes-uint64(len(d.Data))
	}
	// INVARIANT(document-revision-never-reused): A deleted document keeps its count.
	d.Revision++
	oldData := d.Data
	d.Data, d.Time = data, tx.Now
	if d.exists() {
		stats.Count, stats.Bytes = stats.Count+1, stats.Bytes+uint64(len(d.Data))
	}
	if wasEmpty != (stats.Count == 0) {
		tx.SaveOccupancy(d.collection, 0)
	}
	if err := takeUniqueValues(tx, d); err != nil {
		return nil, err
	}
	if err := reindex(tx, d, oldData); err != nil {
		return nil, err
	}
	unblockBuilds(tx, d)
	tx.Save(d.key(), &d.Document)
	return &commands.Result{Revision: &d.Revision}, nil
}
