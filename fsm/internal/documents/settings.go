package documents

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Reconfigure follows a change of a collection's settings: it drops what is gone, and starts to build
// what is new. The caller saves the collection.
func Reconfigure(tx *kernel.Txn, collection *kernel.Resource, old *commands.Settings) error {
	if len(collection.Settings.Indexes) > commands.MaxIndexes {
		return commands.BudgetExceeded.Errorf("a collection has at most %d indexes; drop one first", commands.MaxIndexes)
	}
	builds := renumberIndexes(tx, collection, old.GetIndexes())
	for _, b := range slices.Clone(collection.Builds) {
		if b.Unique != "" && !slices.Contains(collection.Settings.Unique, b.Unique) {
			dropBuild(tx, collection.Definition, b.Number)
		}
	}
	for _, pointer := range collection.Settings.Unique {
		switch isNew := !slices.Contains(old.GetUnique(), pointer); {
		case isNew && pathOf(pointer).repeats() && tx.Follows(rule.UniqueIsBuilt):
			return commands.Validation.Errorf("the unique pointer %s has a * step, which only an index takes; keep each such value as a document of its own", pointer)
		case !isNew || !occupied(&tx.View, collection.Definition):
		case !tx.Follows(rule.UniqueIsBuilt):
			return commands.Validation.Errorf("collection %q holds documents, so it can get no new unique pointer; set it on a new collection, and copy them there", collection.Name)
		default:
			// INVARIANT(unique-from-the-start): A new unique pointer holds for the documents that are older than it too.
			builds = append(builds, &statepb.Build{Number: tx.NewNumber(), Unique: pointer})
		}
	}
	return startBuilds(tx, collection, builds)
}

// renumberIndexes returns a build for each index that is new.
func renumberIndexes(tx *kernel.Txn, collection *kernel.Resource, old []*commands.Index) (builds []*statepb.Build) {
	oldNumbers := collection.IndexNumbers
	collection.IndexNumbers = nil
	for _, ix := range collection.Settings.Indexes {
		// INVARIANT(changed-index-is-new): Entries are never read by other fields than those that made them.
		if i := slices.IndexFunc(old, func(o *commands.Index) bool { return o.Name == ix.Name && slices.Equal(o.Fields, ix.Fields) }); i >= 0 {
			collection.IndexNumbers = append(collection.IndexNumbers, oldNumbers[i])
			continue
		}
		b := &statepb.Build{Number: tx.NewNumber()}
		collection.IndexNumbers, builds = append(collection.IndexNumbers, b.Number), append(builds, b)
	}
	for _, number := range oldNumbers {
		if !slices.Contains(collection.IndexNumbers, number) {
			dropBuild(tx, collection.Definition, number)
			// INVARIANT(dropped-index-leaves-nothing): No value outlasts its document in an index that is gone.
			dropEntries(tx, kernel.Key(nil).Number(number))
		}
	}
	return builds
}

// startBuilds takes their first step, which is all that a small collection needs. If that is blocked,
// the change is refused.
func startBuilds(tx *kernel.Txn, collection *kernel.Resource, builds []*statepb.Build) error {
	if len(builds) == 0 {
		return nil
	}
	total := estimateDocuments(&tx.View, collection.Definition)
	for _, b := range builds {
		// INVARIANT(protected-build-needs-raw): Without raw, nobody learns from a build that protected values are equal or long.
		if buildIsHidden(&tx.View, collection, b) {
			return tx.RequireIn(kernel.AllPartitions, collection.Definition, kernel.MayRaw)
		}
		b.Started, b.Total, collection.Builds = tx.Now, total, append(collection.Builds, b)
		tx.Writes.Put(buildKey(collection.Id, b.Number), []byte{})
		if advance(tx, collection.Definition, b, len(builds)); b.Blocked != nil {
			if tx.RequireIn(kernel.AllPartitions, collection.Definition, kernel.MayRead) != nil {
				return withoutDocuments(b.Blocked)
			}
			return b.Blocked
		}
	}
	return nil
}

// estimateDocuments is exact unless the collection is in very many partitions.
func estimateDocuments(v *kernel.View, collection *kernel.Definition) (total uint64) {
	var partitions, counted uint64
	v.Scan(kernel.NewKey(kernel.OccupancyTable).Number(collection.Id), func(partition, _ []byte) bool {
		if partitions++; counted < stepRows {
			var stats statepb.Stats
			v.Load(append(kernel.NewKey(kernel.StatsTable), partition...).Number(collection.Id), &stats)
			total, counted = total+stats.Count, counted+1
		}
		return partitions < keysPerRow*commands.MaxWork
	})
	return total * partitions / max(counted, 1)
}

// occupied reports whether a collection holds anything in any partition.
func occupied(v *kernel.View, d *kernel.Definition) (found bool) {
	v.Scan(kernel.NewKey(kernel.OccupancyTable).Number(d.Id), func(_, _ []byte) bool {
		found = true
		return false
	})
	return found
}

// buildIsHidden goes by the caller's grants in all partitions, as a build does.
func buildIsHidden(v *kernel.View, collection *kernel.Resource, b *statepb.Build) bool {
	collection = &kernel.Resource{Definition: collection.Definition, Partition: &kernel.Partition{PartitionName: kernel.PartitionName{Name: kernel.AllPartitions}}}
	if b.Unique != "" {
		return uniqueIsHidden(v, collection, b.Unique)
	}
	return indexAt(v, collection, slices.Index(collection.IndexNumbers, b.Number)).hidden(v)
}

func withoutDocuments(blocked *commands.Problem) *commands.Problem {
	return commands.Code(blocked.Code).Errorf("documents clash, or one is past a limit; a key with the permission read is told which")
}

// Builds shows a collection's builds, as far as the caller may see them.
func Builds(v *kernel.View, collection *kernel.Resource) (shown []*commands.Build) {
	for _, b := range collection.Builds {
		build := &commands.Build{Unique: b.Unique}
		if i := slices.Index(collection.IndexNumbers, b.Number); i >= 0 {
			build.Index = collection.Settings.Indexes[i].Name
		}
		// INVARIANT(protected-build-is-opaque): Without raw, a build on a protected field shows neither where nor why it stands.
		if shown = append(shown, build); buildIsHidden(v, collection, b) {
			continue
		}
		if !v.ReachOf(&collection.ResourceName, kernel.MayRead|kernel.MayManage).Has(kernel.AllPartitions) {
			continue
		}
		build.Done, build.Total, build.Blocked = new(b.Done), new(max(b.Total, b.Done)), b.Blocked
		if b.Blocked != nil && !v.AllowsIn(kernel.AllPartitions, collection.Definition, kernel.MayRead) {
			build.Blocked = withoutDocuments(b.Blocked)
		}
	}
	return shown
}

func notReady(v *kernel.View, collection *kernel.Resource, b *statepb.Build) error {
	// INVARIANT(builds-hide-other-partitions): A key for some partitions learns nothing from a build of the documents in others.
	if !v.AllowsIn(kernel.AllPartitions, collection.Definition, kernel.MayRead) || buildIsHidden(v, collection, b) {
		return commands.IndexNotReady.Errorf("the build on collection %q has not finished; try again later", collection.Name)
	}
	if b.Blocked != nil {
		return commands.IndexNotReady.Errorf("the build on collection %q is blocked in partition %q: %s", collection.Name, b.PartitionName, b.Blocked.Detail)
	}
	return commands.IndexNotReady.Errorf("the build on collection %q has taken in %d of about %d documents; try again later", collection.Name, b.Done, max(b.Total, b.Done))
}
