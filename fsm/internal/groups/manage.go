package groups

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// maxTypes is the rule of GroupSource.types.
const maxTypes = 100

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func createGroup(tx *kernel.Txn, m *commands.CreateGroupRequest) (*commands.Done, error) {
	source := tx.Source(m.Source.Set, m.Source.Topic)
	if err := delivery.RequireConsume(&tx.View, source, m.Source.AllPartitions); err != nil {
		return nil, err
	}
	d := &statepb.Group{Source: m.Source, Retry: delivery.RetryOrDefault(m.Retry), Limits: m.Limits}
	d.Source.Types, d.Source.Start = sortedSet(d.Source.Types), cmp.Or(d.Source.Start, "first")
	var old *Group
	if d.Source.AllPartitions {
		old = Load(&tx.View, source.Partition, m.Group, true)
		// A worker for some partitions may only find that the group is there.
		if old == nil || !sameSource(old.definition.Source, d.Source) {
			if err := tx.RequireIn(kernel.AllPartitions, source.Definition, kernel.MayConsume); err != nil {
				return nil, err
			}
		}
	}
	switch old = cmp.Or(old, find(&tx.View, m.Group)); {
	case old == nil:
	case tx.Follows(rule.CreateChangesGroup) && sameSource(old.definition.Source, d.Source):
		return &commands.Done{}, createAgain(tx, old, m)
	case proto.Equal(old.definition.Source, d.Source) && proto.Equal(old.definition.Retry, d.Retry):
		return &commands.Done{}, nil
	default:
		return nil, commands.Conflict.Errorf("the name %q is taken by a group with another definition; choose another name, or delete that group", m.Group)
	}
	g := &Group{name: m.Group, definition: d, place: d, Subscription: streams.SubscriptionTo(&tx.View, source, d.Source.Stream)}
	tx.Writes.Put(g.pinKey(), []byte{})
	if g.numberPool(tx); !g.wide() {
		g.beginEpoch(tx, streams.StartOf(&tx.View, g.Subscription, d.Source.Start == "now"))
		return &commands.Done{}, nil
	}
	tx.Define(source.Definition)
	countWideGroups(tx, source.Definition, +1)
	d.Epoch, d.StartsAfter = tx.NewNumber(), tx.Store.Records()
	tx.Writes.Put(delivery.EpochKey(d.Epoch), []byte(g.name))
	tx.Save(g.key(), d)
	return &commands.Done{}, nil
}

func countWideGroups(tx *kernel.Txn, source *kernel.Definition, change int) {
	source.WideGroups += uint32(change)
	tx.SaveDefinition(source)
}

func sameSource(a, b *commands.GroupSource) bool {
	return a.Set == b.Set && a.Stream == b.Stream && a.Topic == b.Topic && a.AllPartitions == b.AllPartitions
}

// createAgain is what the workers of two releases both do during a deploy.
func createAgain(tx *kernel.Txn, g *Group, m *commands.CreateGroupRequest) error {
	given, had := &commands.GroupSettings{Retry: m.Retry, Limits: m.Limits}, g.definition.Source.Types
	var reset []string
	// INVARIANT(create-never-narrows): An older worker's Create takes no type away from a newer one.
	if len(had) == 0 || len(m.Source.Types) == 0 {
		reset = []string{"types"}
	} else if given.Types = sortedSet(slices.Concat(had, m.Source.Types)); len(given.Types) > maxTypes {
		return commands.Validation.Errorf("the group would have more than %d types; drop the unused ones with groups/update, or give no types", maxTypes)
	}
	if g.change(tx, given, reset) {
		return g.requireWhole(&tx.View, kernel.MayConsume)
	}
	return nil
}

func updateGroup(tx *kernel.Txn, m *commands.UpdateGroupRequest) (*commands.Done, error) {
	g, err := openWhole(&tx.View, m.Group)
	if err != nil {
		return nil, err
	}
	g.change(tx, m.Settings, m.Reset_)
	return &commands.Done{}, nil
}

func (g *Group) change(tx *kernel.Txn, given *commands.GroupSettings, reset []string) (changed bool) {
	d := g.definition
	before := proto.CloneOf(d)
	s := &commands.GroupSettings{Types: d.Source.Types, Retry: d.Retry, Limits: d.Limits}
	kernel.Override(s.ProtoReflect(), given.ProtoReflect(), reset)
	d.Source.Types, d.Retry, d.Limits = sortedSet(s.Types), delivery.RetryOrDefault(s.Retry), delivery.LimitsOrNil(s.Limits)
	if g.numberPool(tx); proto.Equal(before, d) {
		return false
	}
	tx.Save(g.key(), d)
	tx.Signal(kernel.AccessChange)
	return true
}

// numberPool keeps a seek from starting a rate limit's window anew.
func (g *Group) numberPool(tx *kernel.Txn) {
	if d := g.definition; d.Limits != nil && d.Pool == 0 && !g.wide() {
		d.Pool = tx.NewNumber()
	}
}

func (g *Group) pinKey() kernel.Key {
	r := g.Resource
	pin := streams.Pin{Tenant: r.Tenant, Database: r.Database, Kind: r.Kind, Source: r.Name, Stream: g.definition.Source.Stream, Reader: g.name}
	// INVARIANT(wide-groups-pin-every-partition): A group on all partitions pins each, later ones too.
	if !g.wide() {
		pin.Partition = r.Partition.Name
	}
	return pin.Key()
}

func (g *Group) savePlace(tx *kernel.Txn) { tx.Save(g.placeKey(), g.place) }

// beginEpoch gives the group a new place in its partition.
func (g *Group) beginEpoch(tx *kernel.Txn, offset *statepb.Offset) {
	g.place.Epoch, g.place.Offset, g.place.Taken, g.place.Passed = tx.NewNumber(), offset, nil, nil
	value := []byte(g.name)
	if g.wide() {
		value = delivery.WideEpochValue(g.definition.Epoch)
		tx.Signal(kernel.TopicOf(0, 0)) // That of the rows of no epoch.
	}
	tx.Writes.Put(delivery.EpochKey(g.place.Epoch), value)
	g.savePlace(tx)
}

// ensurePlace stores a wide group's place in its partition, unless it is stored.
func (g *Group) ensurePlace(tx *kernel.Txn) {
	if g.place.Epoch == 0 {
		g.beginEpoch(tx, g.place.Offset)
	}
}

// endEpoch voids an epoch's tokens and drops its rows.
func endEpoch(tx *kernel.Txn, epoch uint64) {
	tx.Writes.Delete(delivery.EpochKey(epoch))
	tx.Signal(kernel.TopicOf(0, epoch))
	dropRows(tx, epoch)
}

func seekGroup(tx *kernel.Txn, m *commands.SeekRequest) (*commands.Done, error) {
	g, err := open(&tx.View, m.Group, kernel.MayManage)
	switch {
	case err != nil:
		return nil, err
	case *m.After > g.Resource.Partition.Sequence:
		return nil, commands.Validation.Errorf("after is %d, but the partition's last sequence is %d; choose one up to that", *m.After, g.Resource.Partition.Sequence)
	// INVARIANT(no-silent-gap-in-seek): A group is not sent back over purged events unawares.
	case !m.AllowGaps && g.Resource.Stats.PurgedSequence > *m.After:
		return nil, streams.GapProblem(g.Resource)
	}
	offset := streams.OffsetAfter(&tx.View, g.Subscription, *m.After)
	if g.place.Epoch != 0 {
		endEpoch(tx, g.place.Epoch)
	}
	g.beginEpoch(tx, offset)
	delivery.Modify(tx, g, g.Resource.Partition)
	return &commands.Done{}, nil
}

func deleteGroup(tx *kernel.Txn, m *commands.GroupRequest) (*commands.Done, error) {
	g, err := openWhole(&tx.View, m.Group)
	if err != nil {
		return nil, err
	}
	g.remove(tx)
	return &commands.Done{}, nil
}

func (g *Group) remove(tx *kernel.Txn) {
	if endEpoch(tx, g.definition.Epoch); g.definition.Pool != 0 {
		dropRows(tx, g.definition.Pool)
	}
	tx.Writes.Delete(g.pinKey())
	tx.Writes.Delete(g.key())
	if g.wide() {
		countWideGroups(tx, g.Resource.Definition, -1)
		tx.Signal(kernel.AccessChange)
	}
}

func pauseGroup(paused bool) func(*kernel.Txn, *commands.GroupRequest) (*commands.Done, error) {
	return func(tx *kernel.Txn, m *commands.GroupRequest) (*commands.Done, error) {
		g, err := open(&tx.View, m.Group, kernel.MayManage)
		if err != nil {
			return nil, err
		}
		if g.wide() && m.Meta.Partition == kernel.AllPartitions {
			if err := g.requireWhole(&tx.View, kernel.MayManage); err != nil {
				return nil, err
			}
			g.definition.Paused = paused
			tx.Save(g.key(), g.definition)
			tx.Signal(kernel.AccessChange)
			return &commands.Done{}, nil
		}
		g.ensurePlace(tx)
		g.place.Paused = paused
		g.savePlace(tx)
		tx.Signal(g.modifyRows(tx).Topic)
		return &commands.Done{}, nil
	}
}
