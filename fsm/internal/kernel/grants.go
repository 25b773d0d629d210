package kernel

import (
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
)

// AllPartitions stands in for a partition's name where something concerns every partition, later ones too.
// Only a grant that names no partition matches it.
const AllPartitions = ""

// A Pattern is a name, or a prefix of names.
type Pattern struct {
	Name     string
	IsPrefix bool
}

func patternOf(text string) (p Pattern) {
	p.Name, p.IsPrefix = strings.CutSuffix(text, "*")
	return p
}

func (p Pattern) matches(name string) bool {
	return p.Name == name || p.IsPrefix && strings.HasPrefix(name, p.Name)
}

// Reach is the partitions in which a caller has a permission.
type Reach []Pattern

// Everywhere has all partitions.
var Everywhere = Reach{{IsPrefix: true}}

// Has takes a partition's name, or AllPartitions.
func (r Reach) Has(partition string) bool {
	return slices.ContainsFunc(r, func(p Pattern) bool { return p.matches(partition) })
}

type grant struct {
	kind                Kind
	database            string
	resource, partition Pattern
	permissions         Permission
}

func (g *grant) isIn(database string) bool { return g.database == "" || g.database == database }

func (g *grant) isOn(r *ResourceName) bool {
	return g.kind == r.Kind && g.resource.matches(r.Name) && g.isIn(r.Database)
}

// ReachOf returns where the caller has any of the permissions on a resource.
func (v *View) ReachOf(r *ResourceName, anyOf Permission) (reach Reach) {
	if v.Caller.Admin {
		return Everywhere
	}
	for i := range v.Caller.grants {
		switch g := &v.Caller.grants[i]; {
		case g.permissions&anyOf == 0 || !g.isOn(r):
		case g.partition.matches(AllPartitions):
			return Everywhere
		default:
			reach = append(reach, g.partition)
		}
	}
	return reach
}

// RequirePartition is for what names no resource. It refuses a caller who has grants that name
// partitions, and none that holds in the request's.
func (v *View) RequirePartition() error {
	keptOut := false
	for i := range v.Caller.grants {
		g := &v.Caller.grants[i]
		if g.isIn(v.Database) && g.partition.matches(v.Partition().Name) {
			return nil
		}
		keptOut = keptOut || !g.partition.matches(AllPartitions)
	}
	if keptOut {
		return commands.PermissionDenied.Errorf("this key has no grant in partition %q; ask the admin for one", v.Partition().Name)
	}
	return nil
}
