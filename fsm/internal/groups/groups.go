// Package groups shares the events of a set, a stream or a topic among workers.
package groups

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnWrite(commands.OpCreateGroup, createGroup),
		kernel.OnDispatch(commands.OpReceiveGroup, receiveEvents, peekEvents, loadEvents),
		kernel.OnWrite(commands.OpSeekGroup, seekGroup),
		kernel.OnWrite(commands.OpPauseGroup, pauseGroup(true)),
		kernel.OnWrite(commands.OpResumeGroup, pauseGroup(false)),
		kernel.OnWrite(commands.OpDeleteGroup, deleteGroup),
		kernel.OnWrite(commands.OpRedriveGroup, eachDeadEvent(delivery.Table.Redrive)),
		kernel.OnWrite(commands.OpDiscardGroup, eachDeadEvent(delivery.Table.Remove)),
		kernel.OnRead(commands.OpGetGroup, getGroup),
		kernel.OnRead(commands.OpListGroups, listGroups),
		kernel.OnRead(commands.OpListDeadEvents, listDeadEvents),
	},
	Chores:   []kernel.Chore{kernel.OnChore(1002, sweep, dueSweeps)},
	Restored: endGroupLeases,
}

// Groups go by names, because they may be older than their partitions and sources.
var (
	groupTable = kernel.Tables.Claim('G') // tenant, database, partition, group
	sweepTable = kernel.Tables.Claim('X') // an epoch that has ended, and still has rows
)

func endGroupLeases(tx *kernel.Txn) {
	var prefixes []kernel.Key
	Each(&tx.View, func(_ kernel.PartitionName, _ string, g *statepb.Group) {
		prefixes = append(prefixes, delivery.GroupRowsKey(g.Epoch))
	})
	delivery.EndLeases(tx, prefixes)
}

// Group is an offset in a subscription, and rows for the events before it that are not finished. A row's ID
// is its event's sequence.
type Group struct {
	statepb.Group
	streams.Subscription
	name string
}

func groupsKey(p kernel.PartitionName) kernel.Key {
	return kernel.NewKey(groupTable).Name(p.Tenant).Name(p.Database).Name(p.Name)
}

// Find returns a group of a partition, or nil.
func Find(v *kernel.View, p *kernel.Partition, name string) *Group {
	g := &Group{name: name}
	if !v.Load(groupsKey(p.PartitionName).Last(name), &g.Group) {
		return nil
	}
	g.Subscription = streams.SubscriptionTo(v, v.ResourceIn(p, v.SourceNamed(p, g.Source.Set, g.Source.Topic)), g.Source.Stream)
	g.Follow(g.Offset)
	return g
}

// Each visits the groups of all tenants.
func Each(v *kernel.View, visit func(p kernel.PartitionName, name string, g *statepb.Group)) {
	v.Scan(kernel.Key{groupTable}, func(rest, value []byte) bool {
		var g statepb.Group
		if names := strings.Split(string(rest), "\x00"); v.DecodeCopy(value, &g) {
			visit(kernel.PartitionName{Tenant: names[0], Database: names[1], Name: names[2]}, names[3], &g)
		}
		return true
	})
}

// RetryOfEpoch returns the settings of the group that is in an epoch.
func RetryOfEpoch(v *kernel.View, epoch uint64) *commands.Retry {
	var g statepb.Group
	if !v.Load(append(groupsKey(v.Partition().PartitionName), v.Get(delivery.EpochKey(epoch))...), &g) {
		v.Damaged("epoch %d has no group", epoch)
	}
	return g.Retry
}

func save(tx *kernel.Txn, g *Group) {
	tx.Save(groupsKey(g.Resource.Partition.PartitionName).Last(g.name), &g.Group)
}

// open returns a group of the request's partition, if the caller has the permission on its source.
func open(v *kernel.View, name string, wanted kernel.Permission) (*Group, error) {
	g := Find(v, v.Partition(), name)
	if g == nil || !v.Allows(g.Resource, wanted) {
		return nil, noGroup(v, name)
	}
	return g, v.Require(g.Resource, wanted)
}

func noGroup(v *kernel.View, name string) error {
	if v.Caller.Admin {
		return commands.NotFound.Errorf("there is no group %q in this partition; create it with groups/create", name)
	}
	// INVARIANT(groups-are-hidden): Without a grant on its source, a group looks like none at all.
	return commands.PermissionDenied.Errorf("this partition has no group %q on a source for which this key has the permission; check the name, or ask the admin for a grant", name)
}

func createGroup(tx *kernel.Txn, m *commands.CreateGroupRequest) (*commands.Done, error) {
	source, err := tx.OpenSource(m.Source.Set, m.Source.Topic, kernel.MayConsume)
	if err != nil {
		return nil, err
	}
	g := &Group{name: m.Group, Subscription: streams.SubscriptionTo(&tx.View, source, m.Source.Stream)}
	g.Source, g.Retry = m.Source, delivery.RetryOrDefault(m.Retry)
	g.Source.Types = slices.Compact(slices.Sorted(slices.Values(g.Source.Types)))
	g.Source.Start = cmp.Or(g.Source.Start, "first")
	switch old := Find(&tx.View, source.Partition, m.Group); {
	case old == nil:
	case proto.Equal(old.Source, g.Source) && proto.Equal(old.Retry, g.Retry):
		return &commands.Done{}, nil
	default:
		return nil, commands.Conflict.Errorf("the name %q is taken by a group with another definition; choose another name, or delete that group", m.Group)
	}
	tx.Writes.Put(g.pinKey(), []byte{})
	beginEpoch(tx, g, streams.StartOf(&tx.View, g.Subscription, g.Source.Start == "now"))
	return &commands.Done{}, nil
}

func (g *Group) pinKey() kernel.Key { return streams.PinKey(g.Resource, g.Source.Stream, "", g.name) }

func beginEpoch(tx *kernel.Txn, g *Group, offset *statepb.Offset) {
	g.Epoch, g.Offset = tx.NewNumber(), offset
	tx.Writes.Put(delivery.EpochKey(g.Epoch), []byte(g.name))
	save(tx, g)
}

// endEpoch voids a group's tokens and drops its rows.
func endEpoch(tx *kernel.Txn, g *Group) {
	tx.Writes.Delete(delivery.EpochKey(g.Epoch))
	tx.Signal(kernel.TopicOf(0, g.Epoch))
	dropRows(tx, g.Epoch)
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
	endEpoch(tx, g)
	beginEpoch(tx, g, offset)
	return &commands.Done{}, nil
}

func deleteGroup(tx *kernel.Txn, m *commands.GroupRequest) (*commands.Done, error) {
	g, err := open(&tx.View, m.Group, kernel.MayManage)
	if err != nil {
		return nil, err
	}
	endEpoch(tx, g)
	tx.Writes.Delete(g.pinKey())
	tx.Writes.Delete(groupsKey(g.Resource.Partition.PartitionName).Last(g.name))
	return &commands.Done{}, nil
}

func pauseGroup(paused bool) func(*kernel.Txn, *commands.GroupRequest) (*commands.Done, error) {
	return func(tx *kernel.Txn, m *commands.GroupRequest) (*commands.Done, error) {
		g, err := open(&tx.View, m.Group, kernel.MayManage)
		if err != nil {
			return nil, err
		}
		g.Paused = paused
		save(tx, g)
		tx.Signal(kernel.TopicOf(0, g.Epoch))
		return &commands.Done{}, nil
	}
}

// Checkpoint is the highest sequence up to which a group has finished everything.
func Checkpoint(v *kernel.View, g *Group) uint64 {
	lowest, err := delivery.GroupRows(v, g.Epoch).Lowest()
	// INVARIANT(checkpoint-is-contiguous): A checkpoint is never past an event that is unacked or dead.
	if v.Fail(err); lowest != 0 {
		return lowest - 1
	}
	return g.Offset.Sequence
}

func describe(v *kernel.View, g *Group) *commands.Group {
	t := delivery.GroupRows(v, g.Epoch)
	counts, err := t.Count()
	v.Fail(err)
	return &commands.Group{
		Group: g.name, Source: g.Source, Retry: g.Retry, Paused: g.Paused, Checkpoint: Checkpoint(v, g),
		Lag: t.Len() + g.Unread(g.Offset), Leased: counts[leasequeue.Leased], Dead: counts[leasequeue.Dead],
	}
}

func getGroup(v *kernel.View, m *commands.GroupRequest) (*commands.FoundGroup, error) {
	g := Find(v, v.Partition(), m.Group)
	if g == nil || !v.MayWatch(g.Resource) {
		return nil, noGroup(v, m.Group)
	}
	return &commands.FoundGroup{Cut: v.Cut(), Info: describe(v, g)}, nil
}

func listGroups(v *kernel.View, m *commands.ListRequest) (*commands.GroupList, error) {
	return kernel.List(v, groupsKey(v.Partition().PartitionName), m.Paging,
		func(name string, _ []byte) *commands.Group {
			if g := Find(v, v.Partition(), name); g != nil && v.MayWatch(g.Resource) {
				return describe(v, g)
			}
			return nil
		},
		func(items []*commands.Group, more *commands.More) *commands.GroupList {
			return &commands.GroupList{Cut: v.Cut(), Groups: items, More: more}
		})
}
