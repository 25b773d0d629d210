package kernel

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// tombstoneTable holds what a resource or a partition starts from, if its name was deleted. It is by a
// digest of the database's names, and then one of the name's key. A deleted database's own has just
// the first, and holds what its partitions start from.
var tombstoneTable = Tables.Claim('U')

func databaseTombstone(tenant, database string) Key {
	digest := Key(nil).Name(tenant).Name(database).Digest()
	return append(NewKey(tombstoneTable), digest[:]...)
}

func tombstone(tenant, database string, of Key) Key {
	digest := of.Digest()
	return append(databaseTombstone(tenant, database), digest[:]...)
}

func (n ResourceName) tombstone() Key  { return tombstone(n.Tenant, n.Database, n.Key()) }
func (n PartitionName) tombstone() Key { return tombstone(n.Tenant, n.Database, n.Key()) }

// DatabaseFloor is the Floor of all that the request's database holds.
func (v *View) DatabaseFloor() uint64 {
	var first statepb.Partition
	v.Load(databaseTombstone(v.Tenant, v.Database), &first)
	return first.Floor
}

// Floor is above every revision, generation and version that anything of the same names had before a
// deletion, and 0 if there was none. Each deletion raises it.
func (r *Resource) Floor() uint64 { return max(r.Definition.Floor, r.Partition.Floor) }

// nextFloor needs no look at the data, since a mutation raises such a counter by one at most.
func (tx *Txn) nextFloor() uint64 {
	// INVARIANT(counters-outlive-deletion): A name that is used again counts on above all that it has counted.
	return (tx.Position + 1) * commands.MaxMutations
}

// SaveDefinition stores a resource's definition, or its tombstone while it is deleted.
func (tx *Txn) SaveDefinition(d *Definition) {
	if d.Id == 0 {
		tx.Save(d.tombstone(), &d.Resource)
	} else {
		tx.Save(d.Key(), &d.Resource)
	}
}

// Unname replaces the names of what is deleted with a tombstone. Nothing that was loaded before may be
// used afterwards.
func (tx *Txn) Unname(d *Deletion) {
	tx.flush()
	floor := tx.nextFloor()
	// INVARIANT(sequences-outlive-deletion): No sequence that was read before a deletion is one of the new partition.
	after := func(sequence uint64) *statepb.Partition {
		return &statepb.Partition{Floor: floor, Sequence: sequence + 1, Origin: sequence + 1, IndexedFrom: 1}
	}
	switch path := d.Path(&tx.View); {
	case d.Resource != nil:
		tx.Writes.Delete(d.Resource.Key())
		tx.SaveDefinition(&Definition{d.Resource.ResourceName, statepb.Resource{Floor: floor, WideGroups: d.Resource.WideGroups, DeletedAfter: tx.Store.Records()}})
	case d.Partition != nil:
		tx.Writes.Delete(d.Partition.Key())
		tx.Save(d.Partition.tombstone(), after(d.Partition.Sequence))
	default:
		tx.Writes.Delete(NewKey(DatabaseTable).Name(tx.Tenant).Last(tx.Database))
		tx.DeleteAllUnder(append(Key{ResourceTable}, path...))
		tx.DeleteAllUnder(append(Key{PartitionTable}, path...))
		tx.DeleteAllUnder(databaseTombstone(tx.Tenant, tx.Database))
		// No partition has had more sequences than the journal has had records.
		tx.Save(databaseTombstone(tx.Tenant, tx.Database), after(tx.Store.Records()))
	}
	tx.forgetLoaded()
	tx.Signal(AccessChange)
}
