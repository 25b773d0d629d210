package deletion

import (
	"bytes"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// sideBySide is how many deletions take turns. Others wait.
const sideBySide = 64

// remainsWork is what the keys of one resource in one partition cost to drop, in rows.
const remainsWork = 16

// Keys go as ranges, unseen, since a look at them would sort all that was written lately. But very many ranges
// cost more, so only the first few of a step's small remains go that way.
const rangesPerStep, smallRemains = 4, 1000

var droppedInStep = kernel.PerRequest[int]()

// planReclaiming proposes one step at a time. It makes room, so a low disk does not stop it.
func planReclaiming(v *kernel.View, _ bool) ([]commands.Message, kernel.Wait) {
	var steps []commands.Message
	v.Scan(kernel.Key{kernel.GarbageTable}, func(key, _ []byte) bool {
		number, _ := kernel.CutNumber(key)
		steps = append(steps, &statepb.Counter{Value: number})
		return len(steps) < sideBySide
	})
	if steps == nil {
		return nil, kernel.Wait{}.OrAccessChange()
	}
	turn := int(v.Now / int64(time.Millisecond) % int64(len(steps)))
	return steps[turn : turn+1], kernel.Wait{Unhurried: true}
}

// CountUnreclaimed counts the garbage of all tenants.
func CountUnreclaimed(v *kernel.View) (count uint64) {
	v.Scan(kernel.Key{kernel.GarbageTable}, func(_, _ []byte) bool {
		count++
		return true
	})
	return count
}

// reclaim takes one step. All its progress is in the state, so any leader can propose the next.
func (c *Cleanups) reclaim(tx *kernel.Txn, number *statepb.Counter) {
	key, garbage := kernel.GarbageKey(number.Value), new(statepb.Garbage)
	if !tx.Load(key, garbage) {
		return
	}
	tx.Writes.RareScans = true
	defer func() { tx.Writes.RareScans = false }()
	tx.Tenant, tx.Database = garbage.Tenant, garbage.Database
	c.sweep(tx, garbage)
	c.reclaimResource(tx, garbage)
	for len(garbage.Partitions) > 0 && c.reclaimPartition(tx, garbage.Partitions[0]) {
		garbage.Partitions = garbage.Partitions[1:]
	}
	if len(garbage.Path) > 0 || garbage.Resource != 0 || len(garbage.Partitions) > 0 {
		tx.Save(key, garbage)
	} else {
		tx.Writes.Delete(key)
	}
}

// sweep goes through the keys that subjects keep by name, in order, and clears the path after the last.
func (c *Cleanups) sweep(tx *kernel.Txn, garbage *statepb.Garbage) {
	if len(garbage.Path) == 0 {
		return
	}
	byPrefix := func(a, b kernel.Cleanup) int { return bytes.Compare(a.SweepPrefix, b.SweepPrefix) }
	for _, cleanup := range slices.SortedFunc(slices.Values(*c), byPrefix) {
		prefix := slices.Concat(cleanup.SweepPrefix, garbage.Path)
		from, within := bytes.CutPrefix(garbage.Swept, prefix)
		if cleanup.Sweep == nil || !within && bytes.Compare(garbage.Swept, prefix) > 0 {
			continue
		} else if !within {
			from = nil
		}
		var keys []kernel.Key // The store takes no write during a scan.
		tx.ScanFrom(prefix, from, func(rest, _ []byte) bool {
			keys = append(keys, slices.Concat(prefix, rest))
			return len(keys) < tx.StepLeft()
		})
		for _, key := range keys {
			garbage.Swept = key
			cleanup.Sweep(tx, key[len(cleanup.SweepPrefix):])
			if tx.Work++; tx.StepLeft() == 0 {
				return
			}
		}
	}
	garbage.Path, garbage.Swept = nil, nil
}

// reclaimResource goes through the partitions of a resource's database, and clears its number after the
// last. A partition that is deleted meanwhile takes its part along.
func (c *Cleanups) reclaimResource(tx *kernel.Txn, garbage *statepb.Garbage) {
	if garbage.Resource == 0 || tx.StepLeft() == 0 {
		return
	}
	var names []string
	tx.PartitionsAfter(garbage.AfterPartition, func(name string) bool {
		names = append(names, name)
		return len(names) < tx.StepLeft()
	})
	for _, name := range names {
		p := tx.PartitionNamed(name)
		remains := kernel.Remains{PartitionID: p.Id, ResourceID: garbage.Resource, Partition: p}
		if tx.StepLeft() == 0 || !c.reclaimRemains(tx, remains) {
			return
		}
		garbage.AfterPartition = name
		tx.Work++
	}
	if tx.StepLeft() > 0 {
		garbage.Resource = 0
	}
}

// reclaimPartition reports whether it has finished.
func (c *Cleanups) reclaimPartition(tx *kernel.Txn, partition uint64) bool {
	for tx.StepLeft() > 0 {
		remains := kernel.Remains{PartitionID: partition}
		tx.Scan(kernel.NewKey(kernel.StatsTable).Number(partition), func(rest, _ []byte) bool {
			remains.ResourceID, _ = kernel.CutNumber(rest)
			return false
		})
		if remains.ResourceID != 0 {
			c.reclaimRemains(tx, remains)
			continue
		}
		for _, cleanup := range *c {
			for _, kind := range cleanup.PartitionLists {
				tx.Writes.DropList(kernel.NewKey(kind).Number(partition))
			}
		}
		tx.Work++
		return true
	}
	return false
}

// reclaimRemains reports whether it has finished.
func (c *Cleanups) reclaimRemains(tx *kernel.Txn, remains kernel.Remains) bool {
	remains.Stats = new(statepb.Stats)
	if !tx.Load(remains.Under(kernel.StatsTable), remains.Stats) {
		return true
	}
	for _, cleanup := range *c {
		if cleanup.Reclaim != nil {
			cleanup.Reclaim(tx, remains)
		}
		// INVARIANT(reclaiming-leaves-nothing): The keys that lead to records stay until the last of those is gone.
		if tx.StepLeft() == 0 {
			return false
		}
	}
	drop, dropped := tx.DeleteAllUnder, droppedInStep.Shared(&tx.View)
	if *dropped++; *dropped > rangesPerStep && remains.Stats.Count < smallRemains {
		drop = tx.Clear
	}
	for _, cleanup := range *c {
		for _, prefix := range cleanup.Prefixes {
			drop(remains.Under(prefix...))
		}
	}
	tx.Writes.Delete(remains.Under(kernel.StatsTable))
	tx.Work += remainsWork
	return true
}
