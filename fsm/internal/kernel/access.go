package kernel

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Permission is a set of permissions. Receipts store these bits.
type Permission uint32

const (
	MayRead Permission = 1 << iota
	MayWrite
	MayConsume
	MayReplay
	MaySnapshot
	MayPurge
	MayRaw
	MayManage
	// These two are on the cluster.
	MayBackUp
	MayMonitor
)

var permissionNames = []string{"read", "write", "consume", "replay", "snapshot", "purge", "raw", "manage", "backup", "monitor"}

// missingPermissions returns those of the permissions, and of the ones they depend on, that the caller does
// not have on a resource.
func (v *View) missingPermissions(partition string, d *Definition, wanted Permission) Permission {
	if v.Caller.Admin {
		return 0
	}
	// INVARIANT(aggregates-need-whole-events): State is computed and stored only by callers who
	// see every field, since a snapshot could leak one or be wrong without it.
	if wanted&(MayReplay|MaySnapshot) != 0 {
		wanted |= MayRead
		if len(d.Settings.GetProtected()) > 0 {
			wanted |= MayRaw
		}
	}
	for i := range v.Caller.grants {
		// INVARIANT(grants-hold-in-their-partitions): A grant that names partitions gives nothing in another.
		if g := &v.Caller.grants[i]; g.isOn(&d.ResourceName) && g.partition.matches(partition) {
			wanted &^= g.permissions
		}
	}
	return wanted
}

// Allows reports whether the caller has the permissions on a resource.
func (v *View) Allows(r *Resource, wanted Permission) bool {
	return v.AllowsIn(r.Partition.Name, r.Definition, wanted)
}

// AllowsIn is Allows for a partition by its name, or for AllPartitions.
func (v *View) AllowsIn(partition string, d *Definition, wanted Permission) bool {
	return v.missingPermissions(partition, d, wanted) == 0
}

// Require refuses a caller who lacks the permissions on a resource. A command's receipt keeps what
// it required. The refusal is the same whether or not the resource exists.
func (v *View) Require(r *Resource, wanted Permission) error {
	return v.RequireIn(r.Partition.Name, r.Definition, wanted)
}

// RequireIn is Require for a partition by its name, or for AllPartitions.
func (v *View) RequireIn(partition string, d *Definition, wanted Permission) error {
	// INVARIANT(grants-are-required): No resource is read or changed without a grant on it.
	if lacking := v.missingPermissions(partition, d, wanted); lacking != 0 {
		return lacks(lacking, v.describeLack(partition, d, lacking))
	}
	if !v.Caller.Admin {
		v.noteNeed(partition, d, wanted)
	}
	return nil
}

// RequireAcross is RequireIn for several partitions, where none stands for all.
func (v *View) RequireAcross(partitions []string, d *Definition, wanted Permission) error {
	if len(partitions) == 0 || v.AllowsIn(AllPartitions, d, wanted) {
		return v.RequireIn(AllPartitions, d, wanted)
	}
	for _, partition := range partitions {
		if err := v.RequireIn(partition, d, wanted); err != nil {
			return err
		}
	}
	return nil
}

// AllowsAcross is AllowsIn for several partitions, where none stands for all.
func (v *View) AllowsAcross(partitions []string, d *Definition, wanted Permission) bool {
	lacksIn := func(partition string) bool { return !v.AllowsIn(partition, d, wanted) }
	return !lacksIn(AllPartitions) || len(partitions) > 0 && !slices.ContainsFunc(partitions, lacksIn)
}

func (v *View) noteNeed(partition string, d *Definition, wanted Permission) {
	at := slices.IndexFunc(v.Needs, func(n *statepb.Need) bool { return Kind(n.Kind) == d.Kind && n.Name == d.Name })
	isNew := at < 0
	if isNew {
		at, v.Needs = len(v.Needs), append(v.Needs, &statepb.Need{Kind: uint32(d.Kind), Name: d.Name})
	}
	need := v.Needs[at]
	need.Permissions |= uint32(wanted)
	switch n := len(need.Partitions); {
	case partition == AllPartitions || !v.Follows(rule.NeedsNamePartitions):
		need.Partitions = nil
	case isNew || n > 0 && need.Partitions[n-1] != partition:
		need.Partitions = append(need.Partitions, partition)
	}
}

// describeLack names the partition only to a caller who has the permission in another.
func (v *View) describeLack(partition string, d *Definition, lacking Permission) string {
	on := fmt.Sprintf("%s %q", d.Kind, d.Name)
	switch {
	case v.ReachOf(&d.ResourceName, lacking&-lacking) == nil:
		return on
	case partition == AllPartitions:
		return on + " in all partitions"
	}
	return fmt.Sprintf("%s in partition %q", on, partition)
}

// RequireOnCluster refuses a caller who lacks a permission on the cluster.
func (v *View) RequireOnCluster(wanted Permission) error {
	// INVARIANT(cluster-permissions-are-granted): No grant on resources, however wide, reaches other tenants' data or names.
	if v.Caller.Admin || v.Caller.onCluster&wanted == wanted {
		return nil
	}
	return lacks(wanted, `cluster "*"`)
}

func lacks(p Permission, on string) error {
	return commands.PermissionDenied.Errorf("this key lacks the permission %s on %s; ask the admin to grant it",
		permissionNames[bits.TrailingZeros32(uint32(p))], on)
}

// Open returns a resource of the request's partition, if the caller has the permissions on it.
func (v *View) Open(k Kind, name string, wanted Permission) (*Resource, error) {
	r := v.Resource(k, name)
	return r, v.Require(r, wanted)
}

// OrDefault gives the name that an empty one stands for.
func OrDefault(name string) string { return cmp.Or(name, commands.Default) }

// MaySee reports whether the caller may know that a resource exists.
func (v *View) MaySee(r *Resource) bool { return v.Allows(r, MayRead) || v.Allows(r, MayManage) }

// MayWatch reports whether the caller may see how the work on a resource stands.
func (v *View) MayWatch(r *Resource) bool { return v.MaySee(r) || v.Allows(r, MayConsume) }

// CheckSameDomain refuses two resources that no commit may touch together.
func CheckSameDomain(first, r *Resource) error {
	// INVARIANT(one-domain): A commit touches resources of one domain only.
	if OrDefault(r.Settings.GetDomain()) != OrDefault(first.Settings.GetDomain()) {
		return commands.Validation.Errorf("%s %q and %s %q are in different domains; commit to each apart", first.Kind, first.Name, r.Kind, r.Name)
	}
	return nil
}
