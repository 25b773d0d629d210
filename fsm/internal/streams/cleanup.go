package streams

import (
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

var cleanup = kernel.Cleanup{Detach: detach, Reclaim: reclaim, Prefixes: []kernel.Key{{headTable}, {snapshotTable}, {postingTable}, {openChunkTable}}, PartitionLists: []byte{partitionList}}

func detach(tx *kernel.Txn, d *kernel.Deletion) error {
	for _, source := range d.Resources {
		switch {
		case source.Kind != kernel.SetKind && source.Kind != kernel.TopicKind:
		case d.Partition == nil:
			tx.DeleteAllUnder(kernel.NewKey(appendedTable).Number(source.Id))
		default:
			tx.Writes.Delete(appendedKey(source, tx.ResourceIn(d.Partition, source).Stats.Appended))
		}
	}
	return nil
}

func reclaim(tx *kernel.Txn, remains kernel.Remains) {
	if remains.Stats.Events == 0 { // Then it has no lists.
		return
	}
	if reclaimEvents(tx, remains); tx.StepLeft() == 0 {
		return
	}
	prefix := remains.Under(headTable)
	var heads []kernel.Key
	tx.Scan(prefix, func(stream, _ []byte) bool {
		heads = append(heads, slices.Concat(prefix, stream))
		return len(heads) < tx.StepLeft()
	})
	for _, head := range heads {
		tx.Writes.DropList(head)
		tx.Writes.Delete(head)
	}
	tx.Work += len(heads)
}

func reclaimEvents(tx *kernel.Txn, remains kernel.Remains) {
	list, p := remains.Under(sourceList), remains.Partition
	if p == nil {
		tx.RemoveListed(list, nil)
		return
	}
	var sequences []uint64
	tx.RemoveListed(list, func(number uint64, record []byte) {
		if e := decodeEvent(&tx.View, number, record); e != nil {
			sequences = append(sequences, e.Sequence)
			e.Release()
		}
	})
	if len(sequences) > 0 {
		unlink(tx, partitionListOf(p), sequences)
		p.ReclaimedSequence = max(p.ReclaimedSequence, sequences[len(sequences)-1])
		tx.Save(p.Key(), &p.Partition)
	}
}

// deletedAfter reports whether a source's namesake may have had events above a sequence when it was deleted.
// 0 is no position in that history.
func deletedAfter(v *kernel.View, source *kernel.Resource, sequence uint64) bool {
	p := source.Partition
	if source.DeletedAfter == 0 || sequence == 0 || sequence >= p.Sequence {
		return false
	}
	// If the next event, or the last up to it that is left, came after the deletion, so did all later ones.
	var record uint64
	v.Fail(v.Store.List(partitionListOf(p), sequence+1, true, func(_, found uint64) bool {
		record = found
		return false
	}))
	return record <= source.DeletedAfter
}

// missesDeleted is deletedAfter for a reader, whom a false alarm would stop. Holes that purges left raise none.
func missesDeleted(v *kernel.View, source *kernel.Resource, sequence uint64) bool {
	if source.Stats.PurgedSequence != 0 || !deletedAfter(v, source, sequence) {
		return false
	}
	_, next := EntryAfter(v, partitionListOf(source.Partition), sequence)
	return next != 0 && next <= source.DeletedAfter || source.Partition.ReclaimedSequence > sequence
}

// checkNotDeleted refuses to go on reading where a deletion has ended the history.
func (s *selection) checkNotDeleted(v *kernel.View, after uint64) error {
	// INVARIANT(no-silent-gap-after-deletion): A reader of a partition or a source is told that it was deleted.
	switch p := v.Partition(); {
	case s.AllowGaps:
	case 0 < after && after < p.Origin:
		return commands.HistoryUnavailable.Errorf("partition %q was deleted after sequence %d; start from 0, or set allow_gaps", p.Name, after)
	case len(s.named) == 1 && missesDeleted(v, s.named[0], after):
		return commands.HistoryUnavailable.Errorf("%s %q was deleted after sequence %d; start from 0, or set allow_gaps", s.named[0].Kind, s.named[0].Name, after)
	}
	return nil
}

// EachPinNaming visits the pins that name a source, in any partition, until visit returns false.
func EachPinNaming(v *kernel.View, source *kernel.Definition, visit func(Pin) bool) {
	pin := Pin{Tenant: source.Tenant, Database: source.Database, Kind: source.Kind, Source: source.Name}
	v.Scan(pin.sourcePrefix(), func(rest, _ []byte) bool {
		names := strings.Split(string(rest), "\x00")
		pin.Partition, pin.Stream, pin.Principal, pin.Reader = names[0], names[1], names[2], names[3]
		return visit(pin)
	})
}

// Pinned refuses a deletion, since a reader has yet to finish so many events of a source.
func Pinned(source *kernel.Resource, lag uint64, reader string) error {
	return commands.ResourceExhausted.Errorf("%s has not finished %d of the events of %s %q in partition %q; let it catch up, or remove it",
		reader, lag, source.Kind, source.Name, source.Partition.Name)
}
