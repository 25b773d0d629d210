package documents

import (
	"errors"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// A step of a build takes in about this much, since callers wait meanwhile.
const (
	stepRows  = 250
	stepBytes = 512 << 10
)

// maxBuilds go on side by side. Others wait.
const maxBuilds = 64

func buildKey(collection, number uint64) kernel.Key {
	return kernel.NewKey(buildTable).Number(collection).Number(number)
}

func buildNumbered(collection *kernel.Definition, number uint64) *statepb.Build {
	for _, b := range collection.Builds {
		if b.Number == number {
			return b
		}
	}
	return nil
}

// planBuilds proposes one step at a time, of any build.
func planBuilds(v *kernel.View, lowDisk bool) ([]commands.Message, kernel.Wait) {
	var steps []commands.Message
	v.Scan(kernel.Key{buildTable}, func(key, _ []byte) bool {
		collection, rest := kernel.CutNumber(key)
		number, _ := kernel.CutNumber(rest)
		steps = append(steps, &statepb.BuildStep{Collection: collection, Number: number})
		return len(steps) < maxBuilds
	})
	if lowDisk || steps == nil {
		return nil, kernel.Wait{}.OrAccessChange()
	}
	turn := int(v.Now / int64(time.Millisecond) % int64(len(steps)))
	return steps[turn : turn+1], kernel.Wait{Unhurried: true}
}

func runBuildStep(tx *kernel.Txn, m *statepb.BuildStep) {
	if tx.Get(buildKey(m.Collection, m.Number)) == nil {
		return
	}
	collection := tx.DefinitionNumbered(m.Collection)
	tx.Tenant, tx.Database = collection.Tenant, collection.Database
	advance(tx, collection, buildNumbered(collection, m.Number), 1)
	tx.Save(collection.Key(), &collection.Resource)
}

// A step takes a build through some documents.
type step struct {
	*statepb.Build
	tx          *kernel.Txn
	collection  *kernel.Definition
	rows, bytes int // What is left.
}

// advance takes one of so many shares of a step. The caller saves the collection.
func advance(tx *kernel.Txn, collection *kernel.Definition, b *statepb.Build, shares int) {
	s := step{b, tx, collection, stepRows / shares, stepBytes / shares}
	for s.goesOn() {
		if b.Through != "" {
			s.takeDocuments()
		} else if !s.nextPartition() {
			dropBuild(tx, collection, b.Number)
			return
		}
	}
	if b.Blocked != nil {
		tx.Writes.Delete(buildKey(collection.Id, b.Number))
	}
}

func (s *step) goesOn() bool { return s.rows > 0 && s.bytes > 0 && s.Blocked == nil && s.tx.Err == nil }

func dropBuild(tx *kernel.Txn, collection *kernel.Definition, number uint64) {
	collection.Builds = slices.DeleteFunc(collection.Builds, func(b *statepb.Build) bool { return b.Number == number })
	tx.Writes.Delete(buildKey(collection.Id, number))
}

func (s *step) resource() *kernel.Resource {
	return s.tx.ResourceIn(s.tx.PartitionNamed(s.PartitionName), s.collection)
}

// nextPartition fixes the last ID to take there, so that no writer can keep the build from its end.
func (s *step) nextPartition() (found bool) {
	// INVARIANT(builds-reach-all-partitions): A build ends only after every partition that holds documents.
	from := successor(kernel.Key(nil).Number(s.Partition))
	s.tx.ScanFrom(kernel.NewKey(kernel.OccupancyTable).Number(s.collection.Id), from, func(rest, value []byte) bool {
		var o statepb.Occupancy
		found = s.tx.DecodeCopy(value, &o)
		s.Partition, _ = kernel.CutNumber(rest)
		s.PartitionName, s.After = o.Partition, ""
		return false
	})
	if s.rows--; found && s.Partition < s.Number {
		s.tx.ScanSpan(kernel.Span{Prefix: s.resource().Key(documentTable), Backward: true}, func(id, _ []byte) bool {
			s.Through = string(id)
			return false
		})
	}
	return found
}

func (s *step) takeDocuments() {
	collection := s.resource()
	var documents []*document // The store takes no write during a scan.
	size, whole := 0, true
	span := kernel.Span{Prefix: collection.Key(documentTable), From: successor(kernel.Key(s.After)), To: successor(kernel.Key(s.Through))}
	s.tx.ScanSpan(span, func(id, value []byte) bool {
		if whole = len(documents) < s.rows && size < s.bytes; whole {
			d := &document{collection: collection, id: string(id)}
			s.tx.Decode(value, &d.Document)
			documents, size = append(documents, d), size+len(value)
		}
		return whole
	})
	take := s.takeUnique
	if s.Unique == "" {
		ix := indexAt(&s.tx.View, collection, slices.Index(collection.IndexNumbers, s.Number))
		take = func(d *document) { s.takeEntries(ix, d) }
	}
	for _, d := range documents {
		if !s.goesOn() {
			return
		}
		if s.rows, s.bytes = s.rows-1, s.bytes-len(d.Data); d.exists() {
			if take(d); s.Blocked != nil {
				s.Blocked.Partition = s.PartitionName
				return
			}
			s.Done++
		}
		s.After = d.id
	}
	if whole {
		s.After, s.Through = "", ""
	}
}

func (s *step) takeEntries(ix *index, d *document) {
	entries, within := ix.entriesOf(d.id, d.Data)
	if !within {
		s.Blocked = ix.tooMuch(d.id)
		s.Blocked.Documents = []string{d.id}
	} else if d.Time < s.Started || !ix.has(&s.tx.View, entries[0]) {
		ix.replace(s.tx, nil, entries)
		s.rows -= len(entries) - 1
	}
}

func (s *step) takeUnique(d *document) {
	held, spent := len(d.Unique), s.tx.Work
	s.tx.Work = 0 // Each document has the budget that its own commit would have.
	holder, err := takeUniqueValue(s.tx, d, s.Unique)
	s.rows, s.tx.Work = s.rows-s.tx.Work, s.tx.Work+spent
	switch {
	case errors.Is(err, commands.BudgetExceeded):
		s.Blocked = commands.BudgetExceeded.Errorf("the value of document %q at %s has more than %d members; simplify it", d.id, s.Unique, commands.MaxWork)
		s.Blocked.Pointer, s.Blocked.Documents = s.Unique, []string{d.id}
	// INVARIANT(builds-stop-at-clashes): A unique pointer is never ready while two documents share a value.
	case holder != "" && holder != d.id:
		s.Blocked = commands.Conflict.Errorf("documents %q and %q of partition %q have the same value at %s; change or delete one", holder, d.id, s.PartitionName, s.Unique)
		s.Blocked.Pointer, s.Blocked.Documents = s.Unique, []string{holder, d.id}
	case len(d.Unique) > held:
		s.tx.Save(d.key(), &d.Document)
	}
}

// unblockBuilds follows the change of a document.
func unblockBuilds(tx *kernel.Txn, d *document) {
	for _, b := range d.collection.Builds {
		if b.Partition == d.collection.Partition.Id && slices.Contains(b.Blocked.GetDocuments(), d.id) {
			resumeBuild(tx, d.collection.Definition, b)
		}
	}
}

func resumeBuild(tx *kernel.Txn, collection *kernel.Definition, b *statepb.Build) {
	b.Blocked = nil
	tx.Writes.Put(buildKey(collection.Id, b.Number), []byte{})
	tx.SaveDefinition(collection)
	tx.Signal(kernel.AccessChange)
}
