package fsm

import (
	"slices"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// kind is the kind of a resource. Keys and receipts store these numbers.
type kind uint8

const (
	collectionKind kind = iota
	setKind
	topicKind
	queueKind
)

var kindNames = []string{"collection", "set", "topic", "queue"}

func kindNamed(name string) kind { return kind(slices.Index(kindNames, name)) }
func (k kind) String() string    { return kindNames[k] }

type resourceName struct {
	tenant, database string
	kind             kind
	name             string
}

type partitionName struct{ tenant, database, name string }

// definition is a resource as its database knows it. Its Id is 0 until it exists.
type definition struct {
	resourceName
	statepb.Resource
}

// partition has an Id of 0 until it exists.
type partition struct {
	partitionName
	statepb.Partition
	changed bool
}

// resource is a collection, set, topic or queue within one partition. Until both exist, it has no
// keys, and so reads as empty.
type resource struct {
	*definition
	partition *partition
	stats     statepb.Stats
	changed   bool
	hidden    hiddenFields
}

// loaded keeps what a view has decoded, so that there is one copy of each.
type loaded struct {
	definitions memo[resourceName, definition]
	partitions  memo[partitionName, partition]
	resources   memo[placement, resource]
	names       memo[uint64, resourceName]
	tables      memo[string, table]
	inUse       []*leasequeue.Table // by the current command
}

type placement struct {
	*definition
	*partition
}

func (n resourceName) key() key {
	return append(newKey(resourceTable).name(n.tenant).name(n.database).name(n.name), byte(n.kind))
}

func (n partitionName) key() key {
	return newKey(partitionTable).name(n.tenant).name(n.database).last(n.name)
}

// key starts a key of the resource's data in this partition.
func (r *resource) key(table byte) key { return r.within(newKey(table)) }

func (r *resource) within(table key) key { return table.number(r.partition.Id).number(r.Id) }

func (r *resource) exists() bool { return r.Id != 0 && r.partition.Id != 0 }

func (v *view) definition(name resourceName) *definition {
	return v.loaded.definitions.get(name, func(d *definition) {
		d.resourceName = name
		v.load(name.key(), &d.Resource)
	})
}

// definitionNumbered finds a resource that a stored value refers to.
func (v *view) definitionNumbered(id uint64) *definition {
	return v.definition(*v.loaded.names.get(id, func(n *resourceName) {
		var name statepb.ResourceName
		if !v.load(newKey(nameTable).number(id), &name) {
			v.damaged("resource %d has no name", id)
		}
		*n = resourceName{name.Tenant, name.Database, kind(name.Kind), name.Name}
	}))
}

// partitionNamed returns a partition of the request's database.
func (v *view) partitionNamed(name string) *partition {
	full := partitionName{v.tenant, v.database, name}
	return v.loaded.partitions.get(full, func(p *partition) {
		p.partitionName = full
		v.load(full.key(), &p.Partition)
	})
}

// partition returns the request's partition.
func (v *view) partition() *partition { return v.partitionNamed(orDefault(v.meta.GetPartition())) }

// resource returns a resource of the request's partition. It checks no grant: see open.
func (v *view) resource(k kind, name string) *resource {
	return v.resourceIn(v.partition(), v.definition(resourceName{v.tenant, v.database, k, name}))
}

func (v *view) resourceIn(p *partition, d *definition) *resource {
	return v.loaded.resources.get(placement{d, p}, func(r *resource) {
		r.definition, r.partition = d, p
		v.load(r.key(statsTable), &r.stats)
	})
}

// resourcesOf visits the resources that have ever held something in a partition.
func (v *view) resourcesOf(p *partition, visit func(*resource) bool) {
	v.scan(newKey(statsTable).number(p.Id), func(rest, _ []byte) bool {
		id, _ := cutNumber(rest)
		return visit(v.resourceIn(p, v.definitionNumbered(id)))
	})
}

// change comes before any write to a resource's data. It creates the resource and its partition if
// need be; at the end of the command, their counters are saved and their waiters are signalled.
func (tx *txn) change(r *resource) {
	if r.changed {
		return
	}
	tx.define(r.definition)
	tx.createPartition(r.partition)
	r.changed, tx.changed = true, append(tx.changed, r)
}

func (tx *txn) define(d *definition) {
	if d.Id != 0 {
		return
	}
	d.Id = tx.newNumber()
	tx.save(d.key(), &d.Resource)
	tx.save(newKey(nameTable).number(d.Id), &statepb.ResourceName{Tenant: d.tenant, Database: d.database, Kind: uint32(d.kind), Name: d.name})
	tx.writes.Put(newKey(databaseTable).name(d.tenant).last(d.database), []byte{})
	tx.signal(creation)
}

func (tx *txn) createPartition(p *partition) {
	if p.Id != 0 {
		return
	}
	p.Id = tx.newNumber()
	tx.save(p.key(), &p.Partition)
	tx.signal(creation)
}

func (tx *txn) saveChanged() {
	for _, r := range tx.changed {
		tx.save(r.key(statsTable), &r.stats)
		tx.signal(r.topic())
		if p := r.partition; p.changed {
			tx.save(p.key(), &p.Partition)
			tx.signal(p.topic())
		}
		r.changed, r.partition.changed = false, false
	}
	tx.changed = tx.changed[:0]
}

// saveOccupancy notes whether a collection or a topic holds anything in its partition, for the
// rules that concern all partitions.
func (tx *txn) saveOccupancy(r *resource, oldest int64) {
	k := newKey(occupancyTable).number(r.Id).number(r.partition.Id)
	if r.stats.Count == 0 {
		tx.writes.Delete(k)
	} else {
		tx.save(k, &statepb.Occupancy{Partition: r.partition.name, Oldest: oldest})
	}
}
