package delivery

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// maxPassed is how many partitions out of its reach a search passes in a timeline. It then sorts the
// entries of those in reach instead, so that others' backlogs cost it no more.
const maxPassed = 32

// A turn is a partition's place in a timeline.
type turn struct {
	place     []byte
	partition string
}

func (t turn) time() int64 { return int64(binary.BigEndian.Uint64(t.place)) }

func (d *directory) reachOfCaller(v *kernel.View) kernel.Reach {
	return v.ReachOf(&d.Resource.ResourceName, kernel.MayConsume)
}

// firstWithin returns the earliest time in a timeline, or Never.
func (d *directory) firstWithin(v *kernel.View, reach kernel.Reach, line timeline) int64 {
	if first := d.front(v, reach, line, leasequeue.Never, 1); len(first) > 0 {
		return first[0].time()
	}
	return leasequeue.Never
}

// dueWithin returns the first few partitions whose time in a timeline has come.
func (d *directory) dueWithin(v *kernel.View, reach kernel.Reach, line timeline, most int) (names []string) {
	for _, t := range d.front(v, reach, line, v.Now, most) {
		names = append(names, t.partition)
	}
	return names
}

// front returns the first few turns up to a time.
func (d *directory) front(v *kernel.View, reach kernel.Reach, line timeline, until int64, most int) (turns []turn) {
	if most == 0 {
		return nil
	}
	passed := 0
	v.Scan(d.timeline(line), func(place, name []byte) bool {
		switch t := (turn{place, string(name)}); {
		case t.time() > until:
			return false
		// INVARIANT(receives-stay-in-reach): A receive on all partitions serves only those of its grants.
		case reach.Has(t.partition):
			turns = append(turns, turn{bytes.Clone(place), t.partition})
		default:
			passed++
		}
		return len(turns) < most && passed < maxPassed
	})
	if passed < maxPassed {
		return turns
	}
	turns = slices.DeleteFunc(d.turnsWithin(v, reach, line), func(t turn) bool { return t.time() > until })
	return turns[:min(most, len(turns))]
}

// turnsWithin returns the part of a timeline that is in reach.
func (d *directory) turnsWithin(v *kernel.View, reach kernel.Reach, line timeline) (turns []turn) {
	add := func(partition string, value []byte) {
		var entry statepb.DirectoryEntry
		if v.Visit(1); value != nil && v.Decode(value, &entry) && len(entry.Places[line]) > 0 {
			turns = append(turns, turn{bytes.Clone(entry.Places[line]), partition})
		}
	}
	for _, pattern := range reach {
		if k := d.key(spaceEntries).Last(pattern.Name); pattern.IsPrefix {
			v.Scan(k, func(rest, value []byte) bool {
				add(pattern.Name+string(rest), value)
				return true
			})
		} else {
			add(pattern.Name, v.Get(k))
		}
	}
	slices.SortFunc(turns, func(a, b turn) int { return bytes.Compare(a.place, b.place) })
	return slices.CompactFunc(turns, func(a, b turn) bool { return a.partition == b.partition }) // Patterns may overlap.
}
