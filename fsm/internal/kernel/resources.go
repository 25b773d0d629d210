package kernel

import (
	"slices"

	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Kind is the kind of a resource. Keys and receipts store these numbers.
type Kind uint8

const (
	CollectionKind Kind = iota
	SetKind
	TopicKind
	QueueKind
)

var kindNames = []string{"collection", "set", "topic", "queue"}

func KindNamed(name string) Kind { return Kind(slices.Index(kindNames, name)) }
func (k Kind) String() string    { return kindNames[k] }

type ResourceName struct {
	Tenant, Database string
	Kind             Kind
	Name             string
}

type PartitionName struct{ Tenant, Database, Name string }

// Definition is a resource as its database knows it. Its Id is 0 until it exists.
type Definition struct {
	ResourceName
	statepb.Resource
}

// Partition has an Id of 0 until it exists.
type Partition struct {
	PartitionName
	statepb.Partition
	Changed bool
}

// Resource is a collection, set, topic or queue within one partition. Until both exist, it has no
// keys, and so reads as empty.
type Resource struct {
	*Definition
	Partition *Partition
	Stats     statepb.Stats
	changed   bool
	hidden    hiddenFields
}

// loaded keeps what a view has decoded, so that there is one copy of each.
type loaded struct {
	definitions Memo[ResourceName, Definition]
	partitions  Memo[PartitionName, Partition]
	resources   Memo[placement, Resource]
	names       Memo[uint64, ResourceName]
	unflushed   []Flusher // By the current command.
}

type placement struct {
	*Definition
	*Partition
}

func (n ResourceName) Key() Key {
	return append(NewKey(ResourceTable).Name(n.Tenant).Name(n.Database).Name(n.Name), byte(n.Kind))
}

// SplitResourceKey takes what follows the database in a resource's key.
func SplitResourceKey(rest string) (Kind, string) { return Kind(rest[len(rest)-1]), rest[:len(rest)-2] }

func (n PartitionName) Key() Key {
	return NewKey(PartitionTable).Name(n.Tenant).Name(n.Database).Last(n.Name)
}

// Key starts a key of the resource's data in this partition.
func (r *Resource) Key(table byte) Key { return r.Within(NewKey(table)) }

func (r *Resource) Within(table Key) Key { return table.Number(r.Partition.Id).Number(r.Id) }

func (r *Resource) exists() bool { return r.Id != 0 && r.Partition.Id != 0 }

func (v *View) Definition(name ResourceName) *Definition {
	return v.loaded.definitions.Get(name, func(d *Definition) {
		d.ResourceName = name
		if !v.Load(name.Key(), &d.Resource) {
			v.Load(name.tombstone(), &d.Resource)
		}
	})
}

// DefinitionNumbered returns the resource that has a number, or nil if that was deleted.
func (v *View) DefinitionNumbered(id uint64) *Definition {
	name := v.loaded.names.Get(id, func(n *ResourceName) {
		var name statepb.ResourceName
		v.Load(NameKey(id), &name)
		*n = ResourceName{name.Tenant, name.Database, Kind(name.Kind), name.Name}
	})
	if name.Name == "" {
		return nil
	}
	return v.Definition(*name)
}

// Holder returns the resource that has a number and data in a partition, or nil if that data is garbage.
func (v *View) Holder(p *Partition, id uint64) *Resource {
	if d := v.DefinitionNumbered(id); d != nil {
		return v.ResourceIn(p, d)
	}
	if !v.IsGarbage(id) {
		v.Damaged("resource %d has no name", id)
	}
	return nil
}

// NameKey leads from a resource's number to its name.
func NameKey(id uint64) Key { return NewKey(NameTable).Number(id) }

// PartitionNamed returns a partition of the request's database.
func (v *View) PartitionNamed(name string) *Partition {
	full := PartitionName{v.Tenant, v.Database, name}
	return v.loaded.partitions.Get(full, func(p *Partition) {
		p.PartitionName = full
		if !v.Load(full.Key(), &p.Partition) && !v.Load(full.tombstone(), &p.Partition) {
			v.Load(databaseTombstone(full.Tenant, full.Database), &p.Partition)
		}
	})
}

// PartitionsAfter visits, in order, the names of the partitions of the request's database that follow one.
func (v *View) PartitionsAfter(name string, visit func(name string) bool) {
	all := PartitionName{Tenant: v.Tenant, Database: v.Database}.Key()
	v.Fail(v.Store.Scan(slices.Clip(all).Name(name), all.end(), func(k, _ []byte) bool { return visit(string(k[len(all):])) }))
}

// Partition returns the request's partition.
func (v *View) Partition() *Partition { return v.PartitionNamed(OrDefault(v.Meta.GetPartition())) }

// Resource returns a resource of the request's partition. It checks no grant: see open.
func (v *View) Resource(k Kind, name string) *Resource {
	return v.ResourceIn(v.Partition(), v.Definition(ResourceName{v.Tenant, v.Database, k, name}))
}

// ResourceIn returns a resource of any partition.
func (v *View) ResourceIn(p *Partition, d *Definition) *Resource {
	return v.loaded.resources.Get(placement{d, p}, func(r *Resource) {
		r.Definition, r.Partition = d, p
		v.Load(r.Key(StatsTable), &r.Stats)
	})
}

// ResourcesOf visits the resources that have ever held something in a partition.
func (v *View) ResourcesOf(p *Partition, visit func(*Resource) bool) {
	v.Scan(NewKey(StatsTable).Number(p.Id), func(rest, _ []byte) bool {
		id, _ := CutNumber(rest)
		r := v.Holder(p, id)
		return r == nil || visit(r)
	})
}

// Modify comes before any write to a resource's data. It creates the resource and its partition if
// need be; at the end of the command, their counters are saved and their waiters are signalled.
func (tx *Txn) Modify(r *Resource) {
	if r.changed {
		return
	}
	tx.Define(r.Definition)
	tx.createPartition(r.Partition)
	r.changed, tx.changed = true, append(tx.changed, r)
}

// Define gives a resource its number, unless it has one.
func (tx *Txn) Define(d *Definition) {
	if d.Id != 0 {
		return
	}
	d.Id = tx.NewNumber()
	tx.Save(d.Key(), &d.Resource)
	if d.Floor != 0 {
		tx.Writes.Delete(d.tombstone())
	}
	tx.Save(NameKey(d.Id), &statepb.ResourceName{Tenant: d.Tenant, Database: d.Database, Kind: uint32(d.Kind), Name: d.Name})
	tx.Writes.Put(NewKey(DatabaseTable).Name(d.Tenant).Last(d.Database), []byte{})
	tx.Signal(creation)
}

func (tx *Txn) createPartition(p *Partition) {
	if p.Id != 0 {
		return
	}
	p.Id = tx.NewNumber()
	tx.Save(p.Key(), &p.Partition)
	if p.Floor != 0 {
		tx.Writes.Delete(p.tombstone())
	}
	tx.Signal(creation)
}

func (tx *Txn) saveChanged() {
	for _, r := range tx.changed {
		tx.Save(r.Key(StatsTable), &r.Stats)
		tx.Signal(r.Topic())
		tx.Signal(r.TopicOfAllPartitions())
		if p := r.Partition; p.Changed {
			tx.Save(p.Key(), &p.Partition)
			tx.Signal(p.Topic())
		}
		r.changed, r.Partition.Changed = false, false
	}
	tx.changed = tx.changed[:0]
}

// OccupancyKey is where SaveOccupancy writes.
func (r *Resource) OccupancyKey() Key {
	return NewKey(OccupancyTable).Number(r.Id).Number(r.Partition.Id)
}

// SaveOccupancy notes whether a collection or a topic holds anything in its partition, for the
// rules that concern all partitions.
func (tx *Txn) SaveOccupancy(r *Resource, oldest int64) {
	if k := r.OccupancyKey(); r.Stats.Count == 0 {
		tx.Writes.Delete(k)
	} else {
		tx.Save(k, &statepb.Occupancy{Partition: r.Partition.Name, Oldest: oldest})
	}
}

// Source returns the set, or else the topic, of the request's partition.
func (v *View) Source(set, topic string) *Resource {
	if set != "" {
		return v.Resource(SetKind, set)
	}
	return v.Resource(TopicKind, topic)
}

// OpenSource is Open for the set, or else the topic.
func (v *View) OpenSource(set, topic string, wanted Permission) (*Resource, error) {
	r := v.Source(set, topic)
	return r, v.Require(r, wanted)
}

// SourceNamed returns the set, or else the topic, of a partition's database.
func (v *View) SourceNamed(p *Partition, set, topic string) *Definition {
	if set != "" {
		return v.Definition(ResourceName{p.Tenant, p.Database, SetKind, set})
	}
	return v.Definition(ResourceName{p.Tenant, p.Database, TopicKind, topic})
}
