package fsm

import "github.com/keyload/keyload/commands"

// sees reports whether the caller may know that a resource exists.
func (v *view) sees(r *resource) bool { return v.allows(r, mayRead) || v.allows(r, mayManage) }

// visibleBytes hides a size that would tell how long protected fields are.
func (v *view) visibleBytes(r *resource) uint64 {
	if v.hiddenIn(r) != nil {
		return 0
	}
	return r.stats.Bytes
}

func (v *view) describe(r *resource) *commands.Resource {
	return &commands.Resource{
		Kind: r.kind.String(), Name: r.name, Settings: r.effectiveSettings(),
		Count: r.stats.Count, Bytes: v.visibleBytes(r), Streams: r.stats.Streams,
	}
}

func getResource(v *view, m *commands.GetResourceRequest) (*commands.FoundResource, error) {
	r := v.resource(kindNamed(m.Kind), m.Name)
	if !v.sees(r) {
		return nil, v.require(r, mayRead)
	}
	if r.Id == 0 {
		return nil, commands.NotFound.Errorf("there is no %s %q in this database; it exists from its first write", m.Kind, m.Name)
	}
	return &commands.FoundResource{Cut: v.cut(), Resource: v.describe(r)}, nil
}

// splitResourceKey takes what follows the database in a resource's key.
func splitResourceKey(rest string) (kind, string) { return kind(rest[len(rest)-1]), rest[:len(rest)-2] }

func listResources(v *view, m *commands.ListResourcesRequest) (*commands.ResourceList, error) {
	return list(v, newKey(resourceTable).name(v.tenant).name(v.database), m.Paging,
		func(rest string, _ []byte) *commands.Resource {
			r := v.resource(splitResourceKey(rest))
			if m.Kind != "" && m.Kind != r.kind.String() || !v.sees(r) {
				return nil
			}
			return v.describe(r)
		},
		func(items []*commands.Resource, more *commands.More) *commands.ResourceList {
			return &commands.ResourceList{Cut: v.cut(), Resources: items, More: more}
		})
}

func listPartitions(v *view, m *commands.ListRequest) (*commands.PartitionList, error) {
	return list(v, partitionName{v.tenant, v.database, ""}.key(), m.Paging,
		func(name string, _ []byte) *commands.Partition {
			totals, visible := &commands.Partition{Partition: name}, v.caller.admin
			v.resourcesOf(v.partitionNamed(name), func(r *resource) bool {
				v.spend(0) // A partition's totals are whole; the page ends after it.
				// A worker must be able to find the partitions that hold its work.
				if v.sees(r) || v.allows(r, mayConsume) {
					visible = true
					totals.Sequence = max(totals.Sequence, r.stats.Sequence)
					totals.Count += r.stats.Count
					totals.Bytes += v.visibleBytes(r)
				}
				return true
			})
			if !visible {
				return nil
			}
			return totals
		},
		func(items []*commands.Partition, more *commands.More) *commands.PartitionList {
			return &commands.PartitionList{Cut: v.cut(), Partitions: items, More: more}
		})
}

func listDatabases(v *view, m *commands.ListRequest) (*commands.DatabaseList, error) {
	return list(v, newKey(databaseTable).name(v.tenant), m.Paging,
		func(database string, _ []byte) (item *commands.Database) {
			v.scan(newKey(resourceTable).name(v.tenant).name(database), func(rest, _ []byte) bool {
				v.spend(0)
				k, name := splitResourceKey(string(rest))
				if v.sees(&resource{definition: &definition{resourceName: resourceName{v.tenant, database, k, name}}}) {
					item = &commands.Database{Database: database}
				}
				return item == nil
			})
			return item
		},
		func(items []*commands.Database, more *commands.More) *commands.DatabaseList {
			return &commands.DatabaseList{Cut: v.cut(), Databases: items, More: more}
		})
}
