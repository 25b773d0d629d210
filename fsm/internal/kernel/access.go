package kernel

import (
	"cmp"
	"math/bits"
	"strings"

	"github.com/keyload/keyload/commands"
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

// MissingPermissions returns those of the permissions, and of the ones they depend on, that the caller does
// not have on a resource.
func (v *View) MissingPermissions(d *Definition, wanted Permission) Permission {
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
		g := &v.Caller.grants[i]
		if g.kind == d.Kind && (g.name == d.Name || g.isPrefix && strings.HasPrefix(d.Name, g.name)) &&
			(g.database == "" || g.database == d.Database) {
			wanted &^= g.permissions
		}
	}
	return wanted
}

// Allows reports whether the caller has the permissions on a resource.
func (v *View) Allows(r *Resource, wanted Permission) bool {
	return v.MissingPermissions(r.Definition, wanted) == 0
}

// Require refuses a caller who lacks the permissions on a resource. A command's receipt keeps what
// it required. The refusal is the same whether or not the resource exists.
func (v *View) Require(r *Resource, wanted Permission) error {
	// INVARIANT(grants-are-required): No resource is read or changed without a grant on it.
	if lacking := v.MissingPermissions(r.Definition, wanted); lacking != 0 {
		return lacks(lacking, r.Kind.String(), r.Name)
	}
	if v.Caller.Admin {
		return nil
	}
	for _, need := range v.Needs {
		if Kind(need.Kind) == r.Kind && need.Name == r.Name {
			need.Permissions |= uint32(wanted)
			return nil
		}
	}
	v.Needs = append(v.Needs, &statepb.Need{Kind: uint32(r.Kind), Name: r.Name, Permissions: uint32(wanted)})
	return nil
}

// RequireOnCluster refuses a caller who lacks a permission on the cluster.
func (v *View) RequireOnCluster(wanted Permission) error {
	// INVARIANT(cluster-permissions-are-granted): No grant on resources, however wide, reaches other tenants' data or names.
	if v.Caller.Admin || v.Caller.onCluster&wanted == wanted {
		return nil
	}
	return lacks(wanted, "cluster", "*")
}

func lacks(p Permission, kind, name string) error {
	return commands.PermissionDenied.Errorf("this key lacks the permission %s on %s %q; ask the admin to grant it",
		permissionNames[bits.TrailingZeros32(uint32(p))], kind, name)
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
