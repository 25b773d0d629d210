package groups

import (
	"fmt"
	"strings"

	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// detach removes the groups of a deleted partition or database. Those of a deleted source stay, as they
// may be older than it too, and read its namesake from the start.
func detach(tx *kernel.Txn, d *kernel.Deletion) error {
	for _, g := range concerned(&tx.View, d) {
		goesWhole := d.OfDatabase() || d.Partition != nil && !g.wide()
		if goesWhole {
			if err := d.Permit(&tx.View, g.Resource.Definition); err != nil {
				return err
			}
		}
		for _, placed := range g.places(&tx.View, d) {
			// INVARIANT(groups-stop-deletion): No event is deleted before every group has finished it.
			if lag := placed.Rows(&tx.View).Len() + placed.Unread(); lag > 0 {
				return streams.Pinned(placed.Resource, lag, fmt.Sprintf("group %q", g.name))
			}
			switch {
			case goesWhole:
			case d.Partition != nil:
				placed.leave(tx)
			// INVARIANT(groups-start-over): A group misses no event of a source that was deleted and written again.
			case placed.place.Epoch != 0:
				placed.place.Offset, placed.place.Taken, placed.place.Passed = &statepb.Offset{Sequence: placed.Resource.Partition.Sequence}, nil, nil
				placed.savePlace(tx)
			}
		}
		if goesWhole {
			g.remove(tx)
		}
	}
	return nil
}

// concerned returns the groups that may read what is deleted, as far as the budget allows.
func concerned(v *kernel.View, d *kernel.Deletion) (groups []*Group) {
	add := func(partition, name string) bool {
		if g := Load(v, v.PartitionNamed(kernel.OrDefault(partition)), name, partition == ""); g != nil {
			groups = append(groups, g)
		} else {
			v.Damaged("the pin %q has no group", name)
		}
		return v.Spend(0)
	}
	switch {
	case d.Resource != nil:
		streams.EachPinNaming(v, d.Resource, func(pin streams.Pin) bool { return pin.Principal != "" || add(pin.Partition, pin.Reader) })
	case d.Partition != nil:
		EachIn(v, d.Partition, func(g *Group) {
			if v.Spend(0) {
				groups = append(groups, g)
			}
		})
	default:
		v.Scan(append(kernel.Key{groupTable}, d.Path(v)...), func(rest, _ []byte) bool {
			partition, name, _ := strings.Cut(string(rest), "\x00")
			return add(partition, name)
		})
	}
	return groups
}

// places returns the group in each of its partitions that a deletion reaches, as far as the budget allows.
func (g *Group) places(v *kernel.View, d *kernel.Deletion) (places []*Group) {
	if !g.wide() || d.Partition != nil {
		return []*Group{g}
	}
	v.PartitionsAfter("", func(name string) bool {
		places = append(places, g.in(v, v.PartitionNamed(name)))
		return v.Spend(0)
	})
	return places
}

// leave removes the place of a wide group.
func (g *Group) leave(tx *kernel.Txn) {
	if delivery.Leave(tx, g, g.Resource.Partition); g.place.Epoch != 0 {
		endEpoch(tx, g.place.Epoch)
		tx.Writes.Delete(g.placeKey())
	}
}
