package fsm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// group is a place in a track, and rows for the events before it that are not finished. A row's ID
// is its event's sequence.
type group struct {
	statepb.Group
	track
	name string
}

func groupsKey(p partitionName) key {
	return newKey(groupTable).name(p.tenant).name(p.database).name(p.name)
}

func epochKey(epoch uint64) key     { return newKey(epochTable).number(epoch) }
func groupRowsKey(epoch uint64) key { return newKey(groupRowsTable).number(epoch) }

func (v *view) groupRows(epoch uint64) table { return v.table(groupRowsKey(epoch), topicOf(0, epoch)) }

// group returns a group of a partition, or nil.
func (v *view) group(p *partition, name string) *group {
	g := &group{name: name}
	if !v.load(groupsKey(p.partitionName).last(name), &g.Group) {
		return nil
	}
	g.track = v.track(v.resourceIn(p, v.sourceNamed(p, g.Source.Set, g.Source.Topic)), g.Source.Stream)
	g.follow(g.Place)
	return g
}

// sourceNamed returns the set, or else the topic, of a partition's database.
func (v *view) sourceNamed(p *partition, set, topic string) *definition {
	if set != "" {
		return v.definition(resourceName{p.tenant, p.database, setKind, set})
	}
	return v.definition(resourceName{p.tenant, p.database, topicKind, topic})
}

// eachGroup visits the groups of all tenants.
func (v *view) eachGroup(visit func(p partitionName, name string, g *statepb.Group)) {
	v.scan(key{groupTable}, func(rest, value []byte) bool {
		var g statepb.Group
		if names := strings.Split(string(rest), "\x00"); v.decodeCopy(value, &g) {
			visit(partitionName{names[0], names[1], names[2]}, names[3], &g)
		}
		return true
	})
}

func (v *view) retryOfEpoch(epoch uint64) *commands.Retry {
	var g statepb.Group
	if !v.load(append(groupsKey(v.partition().partitionName), v.get(epochKey(epoch))...), &g) {
		v.damaged("epoch %d has no group", epoch)
	}
	return g.Retry
}

func (tx *txn) saveGroup(g *group) {
	tx.save(groupsKey(g.source.partition.partitionName).last(g.name), &g.Group)
}

// openGroup returns a group of the request's partition, if the caller has the permission on its source.
func (v *view) openGroup(name string, wanted permission) (*group, error) {
	g := v.group(v.partition(), name)
	if g == nil || !v.allows(g.source, wanted) {
		return nil, v.noGroup(name)
	}
	return g, v.require(g.source, wanted)
}

func (v *view) noGroup(name string) error {
	if v.caller.admin {
		return commands.NotFound.Errorf("there is no group %q in this partition; create it with groups/create", name)
	}
	// INVARIANT(groups-are-hidden): Without a grant on its source, a group looks like none at all.
	return commands.PermissionDenied.Errorf("this partition has no group %q on a source for which this key has the permission; check the name, or ask the admin for a grant", name)
}

func createGroup(tx *txn, m *commands.CreateGroupRequest) (*commands.Done, error) {
	source, err := tx.openSource(m.Source.Set, m.Source.Topic, mayConsume)
	if err != nil {
		return nil, err
	}
	g := &group{name: m.Group, track: tx.track(source, m.Source.Stream)}
	g.Source, g.Retry = m.Source, retryOrDefault(m.Retry)
	g.Source.Types = slices.Compact(slices.Sorted(slices.Values(g.Source.Types)))
	g.Source.Start = cmp.Or(g.Source.Start, "first")
	switch old := tx.group(source.partition, m.Group); {
	case old == nil:
	case proto.Equal(old.Source, g.Source) && proto.Equal(old.Retry, g.Retry):
		return &commands.Done{}, nil
	default:
		return nil, commands.Conflict.Errorf("the name %q is taken by a group with another definition; choose another name, or delete that group", m.Group)
	}
	tx.writes.Put(g.pinKey(), []byte{})
	tx.beginEpoch(g, tx.start(g.track, g.Source.Start == "now"))
	return &commands.Done{}, nil
}

func (g *group) pinKey() key { return pinKey(g.source, g.Source.Stream, "", g.name) }

func (tx *txn) beginEpoch(g *group, place *statepb.Place) {
	g.Epoch, g.Place = tx.newNumber(), place
	tx.writes.Put(epochKey(g.Epoch), []byte(g.name))
	tx.saveGroup(g)
}

// endEpoch voids a group's tokens and drops its rows.
func (tx *txn) endEpoch(g *group) {
	tx.writes.Delete(epochKey(g.Epoch))
	tx.signal(topicOf(0, g.Epoch))
	tx.sweep(g.Epoch)
}

func seekGroup(tx *txn, m *commands.SeekRequest) (*commands.Done, error) {
	g, err := tx.openGroup(m.Group, mayManage)
	switch {
	case err != nil:
		return nil, err
	case *m.After > g.source.partition.Sequence:
		return nil, commands.Validation.Errorf("after is %d, but the partition's last sequence is %d; choose one up to that", *m.After, g.source.partition.Sequence)
	// INVARIANT(no-silent-gap-in-seek): A group is not sent back over purged events unawares.
	case !m.AllowGaps && g.source.stats.PurgedSequence > *m.After:
		return nil, g.source.gapProblem()
	}
	place := tx.placeAfter(g.track, *m.After)
	tx.endEpoch(g)
	tx.beginEpoch(g, place)
	return &commands.Done{}, nil
}

func deleteGroup(tx *txn, m *commands.GroupRequest) (*commands.Done, error) {
	g, err := tx.openGroup(m.Group, mayManage)
	if err != nil {
		return nil, err
	}
	tx.endEpoch(g)
	tx.writes.Delete(g.pinKey())
	tx.writes.Delete(groupsKey(g.source.partition.partitionName).last(g.name))
	return &commands.Done{}, nil
}

func pauseGroup(paused bool) func(*txn, *commands.GroupRequest) (*commands.Done, error) {
	return func(tx *txn, m *commands.GroupRequest) (*commands.Done, error) {
		g, err := tx.openGroup(m.Group, mayManage)
		if err != nil {
			return nil, err
		}
		g.Paused = paused
		tx.saveGroup(g)
		tx.signal(topicOf(0, g.Epoch))
		return &commands.Done{}, nil
	}
}

// checkpoint is the highest sequence up to which a group has finished everything.
func (v *view) checkpoint(g *group) uint64 {
	lowest, err := v.groupRows(g.Epoch).Lowest()
	// INVARIANT(checkpoint-is-contiguous): A checkpoint is never past an event that is unacked or dead.
	if v.fail(err); lowest != 0 {
		return lowest - 1
	}
	return g.Place.Sequence
}

func (v *view) describeGroup(g *group) *commands.Group {
	t := v.groupRows(g.Epoch)
	counts, err := t.Count()
	v.fail(err)
	return &commands.Group{
		Group: g.name, Source: g.Source, Retry: g.Retry, Paused: g.Paused, Checkpoint: v.checkpoint(g),
		Lag: t.Len() + g.unread(g.Place), Leased: counts[leasequeue.Leased], Dead: counts[leasequeue.Dead],
	}
}

func getGroup(v *view, m *commands.GroupRequest) (*commands.FoundGroup, error) {
	g := v.group(v.partition(), m.Group)
	if g == nil || !v.mayWatch(g.source) {
		return nil, v.noGroup(m.Group)
	}
	return &commands.FoundGroup{Cut: v.cut(), Info: v.describeGroup(g)}, nil
}

func listGroups(v *view, m *commands.ListRequest) (*commands.GroupList, error) {
	return list(v, groupsKey(v.partition().partitionName), m.Paging,
		func(name string, _ []byte) *commands.Group {
			if g := v.group(v.partition(), name); g != nil && v.mayWatch(g.source) {
				return v.describeGroup(g)
			}
			return nil
		},
		func(items []*commands.Group, more *commands.More) *commands.GroupList {
			return &commands.GroupList{Cut: v.cut(), Groups: items, More: more}
		})
}
