package kernel

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Cleanup is how a subject's data goes when a resource, a partition or a database is deleted. Each
// part may be empty.
type Cleanup struct {
	// Detach is part of the deletion's command, and still sees what is deleted. It removes whatever leads
	// there by name, or else refuses. It counts its work with Spend, and may stop once that says so.
	Detach func(*Txn, *Deletion) error

	// Reclaim removes, in the background, as much of some remains as StepLeft allows. If that leaves
	// some of the step, it has finished.
	Reclaim func(*Txn, Remains)
	// Prefixes start the keys that go on with a partition's and a resource's number. Those go last.
	Prefixes []Key
	// PartitionLists are the kinds of list that are named by a partition's number alone.
	PartitionLists []byte

	// Sweep is called in the background for the keys under SweepPrefix that go on with the deletion's
	// Path. Some may have been written since. Like Reclaim, it is called again if it uses up the step.
	Sweep       func(tx *Txn, rest Key)
	SweepPrefix Key
}

// Deletion is of one resource in all partitions, of one partition, or else of the request's database.
type Deletion struct {
	Resource  *Definition
	Partition *Partition
	// Resources are those that lose data. Unless a partition is deleted, they go whole.
	Resources []*Definition
}

// OfDatabase reports whether everything goes.
func (d *Deletion) OfDatabase() bool { return d.Resource == nil && d.Partition == nil }

// Path is the tenant and the database, and the partition if it is one that is deleted.
func (d *Deletion) Path(v *View) Key {
	path := Key(nil).Name(v.Tenant).Name(v.Database)
	if d.Partition != nil {
		return path.Name(d.Partition.Name)
	}
	return path
}

// Permit refuses a caller who may not delete what a resource holds, or what hangs on it. One without a
// name stands for all of its kind, since only a grant on * matches it.
func (d *Deletion) Permit(v *View, of *Definition) error {
	partition, wanted := AllPartitions, MayManage|MayPurge
	if d.Partition != nil {
		partition = d.Partition.Name
	}
	// INVARIANT(deleting-protected-needs-raw): The settings go with a resource, so deleting it unprotects its name.
	if len(of.Settings.GetProtected()) > 0 {
		wanted |= MayRaw
	}
	// INVARIANT(deletion-names-nothing-hidden): Its refusal does not tell what a partition or a database holds, or that it exists.
	if d.Resource == nil && !v.AllowsIn(partition, of, wanted) && (of.Name == "" || !v.ReachOf(&of.ResourceName, MayRead|MayManage).Has(partition)) {
		return commands.PermissionDenied.Errorf("there is nothing of this name in which this key has manage and purge on every resource; check the name, or ask the admin for the grants")
	}
	// INVARIANT(deletion-needs-its-grants): Nothing is deleted without manage and purge on it.
	return v.RequireIn(partition, of, wanted)
}

// Remains is what one resource held in one partition, of which either is deleted.
type Remains struct {
	PartitionID, ResourceID uint64
	// Partition is nil if that was deleted.
	Partition *Partition
	Stats     *statepb.Stats
}

// Under is Resource.Within for remains.
func (r Remains) Under(prefix ...byte) Key {
	return slices.Clip(Key(slices.Clone(prefix)).Number(r.PartitionID).Number(r.ResourceID))
}

// reclaimRows is the work of one step of reclaiming. Callers wait meanwhile.
const reclaimRows = 1000

// StepLeft is how many more rows the current step of reclaiming may take.
func (tx *Txn) StepLeft() int {
	if tx.Err != nil {
		return 0
	}
	return max(reclaimRows-tx.Work-tx.workBytes/bytesPerRow, 0)
}

// RemoveListed removes as many of the records in a list as StepLeft allows, and after the last the list.
// Unless visit is nil, it is lent each of them first.
func (tx *Txn) RemoveListed(list Key, visit func(number uint64, record []byte)) {
	var records, positions []uint64
	tx.Fail(tx.Store.List(list, 1, false, func(position, record uint64) bool {
		records, positions = append(records, record), append(positions, position)
		return len(records) < tx.StepLeft()
	}))
	if visit != nil {
		tx.Fail(tx.Store.Skim(records, func(i int, record []byte) bool {
			visit(records[i], record)
			if tx.SpendBytes(len(record)); tx.StepLeft() <= i {
				records = records[:i+1]
			}
			return i+1 < len(records)
		}))
	}
	for _, record := range records {
		tx.Writes.Remove(record)
	}
	if tx.Work += len(records); tx.StepLeft() > 0 {
		tx.Writes.DropList(list)
	} else if len(records) > 0 {
		tx.Writes.Unlink(list, 1, positions[len(records)-1])
	}
}

// GarbageTable is by a number: that of the resource or the partition, if it is for just one.
var GarbageTable = Tables.Claim('Z')

// GarbageKey is where a statepb.Garbage is stored.
func GarbageKey(number uint64) Key { return NewKey(GarbageTable).Number(number) }

// IsGarbage reports whether the resource or partition with this number is deleted, and not yet reclaimed.
func (v *View) IsGarbage(number uint64) bool { return v.Get(GarbageKey(number)) != nil }
