package resources

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/documents"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// visibleBytes hides a size that would tell how long protected fields are.
func visibleBytes(v *kernel.View, r *kernel.Resource) uint64 {
	if v.HiddenIn(r) != nil {
		return 0
	}
	return r.Stats.Bytes
}

func describeResource(v *kernel.View, r *kernel.Resource) *commands.Resource {
	return &commands.Resource{
		Kind: r.Kind.String(), Name: r.Name, Settings: effectiveSettings(r.Definition),
		Count: r.Stats.Count, Bytes: visibleBytes(v, r), Streams: r.Stats.Streams, Builds: documents.Builds(v, r),
	}
}

func getResource(v *kernel.View, m *commands.GetResourceRequest) (*commands.FoundResource, error) {
	r := v.Resource(kernel.KindNamed(m.Kind), m.Name)
	if !v.MaySee(r) {
		return nil, v.Require(r, kernel.MayRead)
	}
	if r.Id == 0 {
		return nil, commands.NotFound.Errorf("there is no %s %q in this database; it exists from its first write", m.Kind, m.Name)
	}
	return &commands.FoundResource{Cut: v.Cut(), Resource: describeResource(v, r)}, nil
}

func listResources(v *kernel.View, m *commands.ListResourcesRequest) (*commands.ResourceList, error) {
	return kernel.List(v, kernel.NewKey(kernel.ResourceTable).Name(v.Tenant).Name(v.Database), m.Paging,
		func(rest string, _ []byte) *commands.Resource {
			r := v.Resource(kernel.SplitResourceKey(rest))
			if m.Kind != "" && m.Kind != r.Kind.String() || !v.MaySee(r) {
				return nil
			}
			return describeResource(v, r)
		},
		func(items []*commands.Resource, more *commands.More) *commands.ResourceList {
			return &commands.ResourceList{Cut: v.Cut(), Resources: items, More: more}
		})
}

func listPartitions(v *kernel.View, m *commands.ListRequest) (*commands.PartitionList, error) {
	return kernel.List(v, kernel.PartitionName{Tenant: v.Tenant, Database: v.Database, Name: ""}.Key(), m.Paging,
		func(name string, _ []byte) *commands.Partition {
			totals, visible := &commands.Partition{Partition: name}, v.Caller.Admin
			v.ResourcesOf(v.PartitionNamed(name), func(r *kernel.Resource) bool {
				v.Spend(0) // A partition's totals are whole; the page ends after it.
				// A worker must be able to find the partitions that hold its work.
				if v.MaySee(r) || v.Allows(r, kernel.MayConsume) {
					visible = true
					totals.Sequence = max(totals.Sequence, r.Stats.Sequence)
					totals.Count += r.Stats.Count
					totals.Bytes += visibleBytes(v, r)
				}
				return true
			})
			if !visible {
				return nil
			}
			return totals
		},
		func(items []*commands.Partition, more *commands.More) *commands.PartitionList {
			return &commands.PartitionList{Cut: v.Cut(), Partitions: items, More: more}
		})
}

func listDatabases(v *kernel.View, m *commands.ListRequest) (*commands.DatabaseList, error) {
	return kernel.List(v, kernel.NewKey(kernel.DatabaseTable).Name(v.Tenant), m.Paging,
		func(database string, _ []byte) (item *commands.Database) {
			v.Scan(kernel.NewKey(kernel.ResourceTable).Name(v.Tenant).Name(database), func(rest, _ []byte) bool {
				v.Spend(0)
				k, name := kernel.SplitResourceKey(string(rest))
				if v.ReachOf(&kernel.ResourceName{Tenant: v.Tenant, Database: database, Kind: k, Name: name}, kernel.MayRead|kernel.MayManage) != nil {
					item = &commands.Database{Database: database}
				}
				return item == nil
			})
			return item
		},
		func(items []*commands.Database, more *commands.More) *commands.DatabaseList {
			return &commands.DatabaseList{Cut: v.Cut(), Databases: items, More: more}
		})
}
