package documents

import (
	"github.com/keyload/keyload/fsm/internal/kernel"
)

var cleanup = kernel.Cleanup{Detach: detach, Prefixes: []kernel.Key{{documentTable}, {uniqueTable}, {erasedTable}}}

// detach drops the entries of indexes, which only a collection's definition leads to.
func detach(tx *kernel.Txn, d *kernel.Deletion) error {
	for _, collection := range d.Resources {
		for _, number := range collection.IndexNumbers {
			entries := kernel.Key(nil).Number(number)
			if d.Partition != nil {
				entries = entries.Number(d.Partition.Id)
			}
			dropEntries(tx, entries)
			tx.Spend(0)
		}
		for _, b := range collection.Builds {
			if d.Partition == nil {
				tx.Writes.Delete(buildKey(collection.Id, b.Number))
				// INVARIANT(builds-pass-deleted-partitions): A build neither waits in a partition that is gone, nor goes on in its namesake.
			} else if b.Partition == d.Partition.Id {
				b.PartitionName, b.After, b.Through = "", "", ""
				resumeBuild(tx, collection, b)
			}
		}
	}
	return nil
}

// dropEntries takes an index's number, which a partition's may follow.
func dropEntries(tx *kernel.Txn, numbers kernel.Key) {
	tx.DeleteAllUnder(append(kernel.Key{entryTable}, numbers...))
	tx.DeleteAllUnder(append(kernel.Key{blockTable}, numbers...))
}
