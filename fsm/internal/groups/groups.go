// Package groups shares the events of a set, a stream or a topic among workers.
package groups

import (
	"cmp"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnWrite(commands.OpCreateGroup, createGroup),
		kernel.OnWrite(commands.OpUpdateGroup, updateGroup),
		kernel.OnDispatch(commands.OpReceiveGroup, receiveEvents, peekEvents, loadEvents),
		kernel.OnWrite(commands.OpSeekGroup, seekGroup),
		kernel.OnWrite(commands.OpPauseGroup, pauseGroup(true)),
		kernel.OnWrite(commands.OpResumeGroup, pauseGroup(false)),
		kernel.OnWrite(commands.OpDeleteGroup, deleteGroup),
		kernel.OnWrite(commands.OpRedriveGroup, eachDeadEvent(delivery.Table.Redrive)),
		kernel.OnWrite(commands.OpDiscardGroup, eachDeadEvent(delivery.Table.Remove)),
		kernel.OnWrite(commands.OpRetryEvents, retryEvents),
		kernel.OnRead(commands.OpGetGroup, getGroup),
		kernel.OnRead(commands.OpListGroups, listGroups),
		kernel.OnRead(commands.OpListDeadEvents, listDeadEvents),
		kernel.OnRead(commands.OpListGroupEvents, listEvents),
		kernel.OnRead(commands.OpInspectEvent, inspectEvent),
		kernel.OnAwaitedRead(commands.OpWaitForGroup, progress),
	},
	Chores:   []kernel.Chore{kernel.OnChore(1002, sweep, dueSweeps)},
	Restored: endGroupLeases,
	Cleanup:  kernel.Cleanup{Detach: detach},
}

// Groups go by names, because they may be older than their partitions and sources. A wide group, which
// reads all partitions, has its definition under no partition, and a place in each that it has served.
var (
	groupTable = kernel.Tables.Claim('G') // tenant, database, partition or none, group
	placeTable = kernel.Tables.Claim('Y') // the epoch of a wide group, partition
	sweepTable = kernel.Tables.Claim('X') // an epoch that has ended, and still has rows
)

// Group is a group in one partition: an offset in a subscription, and rows or batches for the events
// that it has taken from there and not finished. A row's ID is its event's sequence.
type Group struct {
	// definition has the source and the settings, and place the epoch, the offset and what is taken. Both can
	// be paused. They are one, unless the group is wide. Its place has no epoch until it is first stored.
	definition, place *statepb.Group
	streams.Subscription
	name string
}

func (g *Group) wide() bool { return g.definition.Source.AllPartitions }

func (g *Group) Name() string { return g.name }
func (g *Group) Paused() bool { return g.definition.Paused || g.place.Paused }

// Rows opens the group's rows.
func (g *Group) Rows(v *kernel.View) delivery.Table { return delivery.GroupRows(v, g.place.Epoch) }

func groupsKey(p kernel.PartitionName) kernel.Key {
	return kernel.NewKey(groupTable).Name(p.Tenant).Name(p.Database).Name(p.Name)
}

func wideGroupsKey(p kernel.PartitionName) kernel.Key {
	p.Name = ""
	return groupsKey(p)
}

func (g *Group) key() kernel.Key {
	if g.wide() {
		return wideGroupsKey(g.Resource.Partition.PartitionName).Last(g.name)
	}
	return groupsKey(g.Resource.Partition.PartitionName).Last(g.name)
}

func placesKey(epoch uint64) kernel.Key { return kernel.NewKey(placeTable).Number(epoch) }

func (g *Group) placeKey() kernel.Key {
	if g.wide() {
		return placesKey(g.definition.Epoch).Last(g.Resource.Partition.Name)
	}
	return g.key()
}

// Load returns a partition's own group, or a wide one in that partition, or nil.
func Load(v *kernel.View, p *kernel.Partition, name string, wide bool) *Group {
	prefix, definition := groupsKey(p.PartitionName), new(statepb.Group)
	if wide {
		prefix = wideGroupsKey(p.PartitionName)
	}
	if !v.Load(prefix.Last(name), definition) {
		return nil
	}
	return placed(v, p, name, definition)
}

func placed(v *kernel.View, p *kernel.Partition, name string, definition *statepb.Group) *Group {
	g, source := &Group{name: name, definition: definition, place: definition}, definition.Source
	g.Subscription = streams.SubscriptionTo(v, v.ResourceIn(p, v.SourceNamed(p, source.Set, source.Topic)), source.Stream)
	if g.wide() {
		if g.place = new(statepb.Group); !v.Load(g.placeKey(), g.place) {
			g.place.Offset = g.start(v)
		}
	}
	g.Follow(g.place.Offset)
	return g
}

// start is where a wide group begins in a partition. Its pin keeps that from moving.
func (g *Group) start(v *kernel.View) *statepb.Offset {
	// INVARIANT(wide-groups-start-when-created): "now" is the time of creation, however late a partition is first served.
	if g.definition.Source.Start == "now" {
		return streams.OffsetAfterRecord(v, g.Subscription, g.definition.StartsAfter)
	}
	return streams.StartOf(v, g.Subscription, false)
}

// find returns the group that a name stands for in the request's partition, or nil.
func find(v *kernel.View, name string) *Group {
	if g := Load(v, v.Partition(), name, false); g != nil {
		return g
	}
	return Load(v, v.Partition(), name, true)
}

// EachIn visits the groups of a partition, wide ones included.
func EachIn(v *kernel.View, p *kernel.Partition, visit func(*Group)) {
	for _, prefix := range []kernel.Key{groupsKey(p.PartitionName), wideGroupsKey(p.PartitionName)} {
		v.Scan(prefix, func(name, value []byte) bool {
			if definition := new(statepb.Group); v.DecodeCopy(value, definition) {
				visit(placed(v, p, string(name), definition))
			}
			return true
		})
	}
}

// Each visits the groups of all tenants, a wide one in each partition. It changes the view's scope.
func Each(v *kernel.View, visit func(*Group)) {
	v.Scan(kernel.Key{groupTable}, func(rest, value []byte) bool {
		names, definition := strings.Split(string(rest), "\x00"), new(statepb.Group)
		if !v.DecodeCopy(value, definition) {
			return false
		}
		v.Tenant, v.Database = names[0], names[1]
		in := func(partition string) bool {
			visit(placed(v, v.PartitionNamed(partition), names[3], definition))
			return v.Err == nil
		}
		if names[2] == "" {
			v.PartitionsAfter("", in)
			return true
		}
		return in(names[2])
	})
}

func endGroupLeases(tx *kernel.Txn) {
	var prefixes []kernel.Key
	Each(&tx.View, func(g *Group) { prefixes = append(prefixes, delivery.GroupRowsKey(g.place.Epoch)) })
	delivery.EndLeases(tx, prefixes)
}

// OfEpoch returns the group that is in an epoch, in the request's partition, or nil if the view has failed.
func OfEpoch(v *kernel.View, epoch uint64) *Group {
	name, wide := delivery.GroupOfEpoch(v, epoch)
	g := Load(v, v.Partition(), name, wide)
	if g == nil {
		v.Damaged("epoch %d has no group", epoch)
	}
	return g
}

// Settings implements delivery.Pool.
func (g *Group) Settings() delivery.Settings {
	d := g.definition
	return delivery.Settings{Number: cmp.Or(d.Pool, d.Epoch), Resource: g.Resource.Definition, Retry: d.Retry, Limits: d.Limits, Local: !g.wide(), Topic: g.Resource.TopicOfAllPartitions()}
}

// in returns the same group as it is stored in a partition.
func (g *Group) in(v *kernel.View, p *kernel.Partition) *Group {
	if !g.wide() {
		return g
	}
	return placed(v, p, g.name, g.definition)
}

// In implements delivery.Pool.
func (g *Group) In(v *kernel.View, p *kernel.Partition) delivery.Part {
	g = g.in(v, p)
	part := delivery.Part{Table: g.Rows(v), Partition: p, Paused: g.place.Paused, SourceTopic: g.Resource.Topic()}
	if g.place.Offset.Position < g.History.Length {
		part.SourceEnd = g.History.Length
	}
	return part
}

// AppendedAfter implements delivery.Pool.
func (g *Group) AppendedAfter(v *kernel.View, position uint64, visit func(uint64, string) bool) {
	streams.AppendedAfter(v, g.Resource.Definition, position, visit)
}

// modifyRows opens a group's rows for a change.
func (g *Group) modifyRows(tx *kernel.Txn) delivery.Table {
	delivery.Modify(tx, g, g.Resource.Partition)
	return g.Rows(&tx.View)
}

// open returns a group in the request's partition, if the caller has the permission on its source.
func open(v *kernel.View, name string, wanted kernel.Permission) (*Group, error) {
	return permitted(v, find(v, name), name, wanted)
}

// openWhole is open for a change that holds in every partition of the group.
func openWhole(v *kernel.View, name string) (*Group, error) {
	g, err := open(v, name, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	return g, g.requireWhole(v, kernel.MayManage)
}

func (g *Group) requireWhole(v *kernel.View, wanted kernel.Permission) error {
	// INVARIANT(wide-groups-need-all-partitions): A key for some partitions does not change a group on all.
	if g.wide() {
		return v.RequireIn(kernel.AllPartitions, g.Resource.Definition, wanted)
	}
	return nil
}

func permitted(v *kernel.View, g *Group, name string, wanted kernel.Permission) (*Group, error) {
	if g != nil && (v.Allows(g.Resource, wanted) || v.Follows(rule.GroupRefusalNamesPermission) && v.MayWatch(g.Resource)) {
		return g, v.Require(g.Resource, wanted)
	}
	return nil, noGroup(v, name)
}

func noGroup(v *kernel.View, name string) error {
	if v.Caller.Admin {
		return commands.NotFound.Errorf("there is no group %q in this partition; create it with groups/create", name)
	}
	// INVARIANT(groups-are-hidden): Without a grant on its source, a group looks like none at all.
	return commands.PermissionDenied.Errorf("this partition has no group %q on a source for which this key has the permission; check the name, or ask the admin for a grant", name)
}

// Checkpoint is the highest sequence up to which a group has finished everything.
func Checkpoint(v *kernel.View, g *Group) uint64 {
	lowest, err := g.Rows(v).Lowest()
	// INVARIANT(checkpoint-is-contiguous): A checkpoint is never past an event that is unacked or dead.
	if v.Fail(err); lowest != 0 {
		return min(lowest-1, g.place.Offset.Sequence)
	}
	return g.place.Offset.Sequence
}
