// Package deletion deletes resources, partitions and databases. A command takes away their names, and
// what is stored under their numbers is then reclaimed in steps. Each subject brings a kernel.Cleanup for
// its own data. docs/adr/0058-names-go-first.md says why.
package deletion

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Cleanups are those of all subjects.
type Cleanups []kernel.Cleanup

// Subject is what this package adds to the state machine. The cleanups may be added later.
func (c *Cleanups) Subject() kernel.Subject {
	return kernel.Subject{
		Operations: []kernel.Operation{
			kernel.OnWrite(commands.OpDeleteResource, c.deleteResource),
			kernel.OnWrite(commands.OpDeletePartition, c.deletePartition),
			kernel.OnWrite(commands.OpDeleteDatabase, c.deleteDatabase),
		},
		Chores: []kernel.Chore{kernel.OnTimedChore(1060, c.reclaim, planReclaiming)},
	}
}

// partitionsPerRow is how many partitions of a database weigh as much as a row. Only their numbers are read,
// and so many are stored together.
const partitionsPerRow = 128

func (c *Cleanups) deleteResource(tx *kernel.Txn, m *commands.DeleteResourceRequest) (*commands.Done, error) {
	r := tx.Resource(kernel.KindNamed(m.Kind), m.Name).Definition
	d := &kernel.Deletion{Resource: r, Resources: []*kernel.Definition{r}}
	if err := d.Permit(&tx.View, r); err != nil {
		return nil, err
	} else if r.Id == 0 {
		return nil, commands.NotFound.Errorf("there is no %s %q in this database, so nothing was deleted; check the name", m.Kind, m.Name)
	}
	garbage := &statepb.Garbage{Resource: r.Id}
	if r.Kind == kernel.QueueKind {
		garbage.Path = d.Path(&tx.View)
	}
	return c.delete(tx, d, r.Id, garbage)
}

func (c *Cleanups) deletePartition(tx *kernel.Txn, _ *commands.DeletePartitionRequest) (*commands.Done, error) {
	d := &kernel.Deletion{Partition: tx.Partition()}
	tx.ResourcesOf(d.Partition, func(r *kernel.Resource) bool {
		d.Resources = append(d.Resources, r.Definition)
		return tx.Spend(0)
	})
	if err := permitAll(tx, d); err != nil {
		return nil, err
	} else if d.Partition.Id == 0 {
		return nil, commands.NotFound.Errorf("there is no partition %q in this database, so nothing was deleted; check the name", d.Partition.Name)
	}
	return c.delete(tx, d, d.Partition.Id, &statepb.Garbage{Partitions: []uint64{d.Partition.Id}, Path: d.Path(&tx.View)})
}

func (c *Cleanups) deleteDatabase(tx *kernel.Txn, _ *commands.DeleteDatabaseRequest) (*commands.Done, error) {
	d := new(kernel.Deletion)
	path := d.Path(&tx.View)
	tx.Scan(append(kernel.Key{kernel.ResourceTable}, path...), func(rest, _ []byte) bool {
		d.Resources = append(d.Resources, tx.Resource(kernel.SplitResourceKey(string(rest))).Definition)
		return tx.Spend(0)
	})
	if err := permitAll(tx, d); err != nil {
		return nil, err
	} else if tx.Get(kernel.NewKey(kernel.DatabaseTable).Name(tx.Tenant).Last(tx.Database)) == nil {
		return nil, commands.NotFound.Errorf("there is no database %q, so nothing was deleted; check the name", tx.Database)
	}
	var partitions []uint64
	var stored statepb.Partition
	tx.Scan(append(kernel.Key{kernel.PartitionTable}, path...), func(_, value []byte) bool {
		tx.Decode(value, &stored)
		partitions = append(partitions, stored.Id)
		return len(partitions)%partitionsPerRow != 0 || tx.Spend(0)
	})
	for some := range slices.Chunk(partitions, partitionsPerRow) {
		tx.Save(kernel.GarbageKey(tx.NewNumber()), &statepb.Garbage{Partitions: some})
	}
	return c.delete(tx, d, tx.NewNumber(), &statepb.Garbage{Path: path})
}

// permitAll lets a partition or a database without resources be deleted only by a caller who could
// delete any. Others are not told whether it exists.
func permitAll(tx *kernel.Txn, d *kernel.Deletion) error {
	resources := d.Resources
	for kind := kernel.CollectionKind; len(d.Resources) == 0 && kind <= kernel.QueueKind; kind++ {
		resources = append(resources, &kernel.Definition{ResourceName: kernel.ResourceName{Tenant: tx.Tenant, Database: tx.Database, Kind: kind}})
	}
	for _, r := range resources {
		if err := d.Permit(&tx.View, r); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cleanups) delete(tx *kernel.Txn, d *kernel.Deletion, number uint64, garbage *statepb.Garbage) (*commands.Done, error) {
	tx.Writes.RareScans = true
	defer func() { tx.Writes.RareScans = false }()
	for _, cleanup := range *c {
		if cleanup.Detach == nil {
			continue
		}
		if err := cleanup.Detach(tx, d); err != nil {
			return nil, err
		}
	}
	// INVARIANT(unchecked-pins-stop-deletion): Nothing is deleted unless every reader of it was looked at.
	if !tx.Spend(0) {
		return nil, kernel.OverBudget("a deletion looks at each resource, and at each group and feed in each partition, so delete some of those first")
	}
	for _, r := range d.Resources {
		if d.Partition != nil {
			tx.Writes.Delete(tx.ResourceIn(d.Partition, r).OccupancyKey())
			continue
		}
		if r.Kind == kernel.CollectionKind || r.Kind == kernel.TopicKind {
			tx.DeleteAllUnder(kernel.NewKey(kernel.OccupancyTable).Number(r.Id))
		}
		tx.Writes.Delete(kernel.NameKey(r.Id))
	}
	garbage.Tenant, garbage.Database = tx.Tenant, tx.Database
	tx.Save(kernel.GarbageKey(number), garbage)
	tx.Unname(d)
	tx.Undoable(kernel.Deletions)
	return &commands.Done{}, nil
}
