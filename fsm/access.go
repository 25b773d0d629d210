package fsm

import (
	"cmp"
	"context"
	"crypto/subtle"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/apikey"
)

// permission is a set of permissions. Receipts store these bits.
type permission uint32

const (
	mayRead permission = 1 << iota
	mayWrite
	mayConsume
	mayReplay
	maySnapshot
	mayPurge
	mayRaw
	mayManage
)

var permissionNames = []string{"read", "write", "consume", "replay", "snapshot", "purge", "raw", "manage"}

// Caller is whom a key belongs to.
type Caller struct{ KeyID, Principal, Tenant string }

// caller is a key with its principal's grants, as of one access version. It never changes.
type caller struct {
	Caller
	version uint64
	hash    []byte
	admin   bool
	grants  []grant
}

type grant struct {
	kind           kind
	name, database string
	isPrefix       bool
	permissions    permission
}

// Authenticate finds a key in this node's state. Every call checks it again, in its own view.
func (m *Machine) Authenticate(secret string) (Caller, error) {
	hash := apikey.Hash(secret)
	id := apikey.ID(hash)
	c := m.cachedCaller(id, m.accessVersion.Load())
	if c == nil {
		err := m.inspect(context.Background(), time.Time{}, func(v *view) (err error) {
			c, err = v.identify(id)
			return err
		})
		if err != nil {
			return Caller{}, err
		}
	}
	if subtle.ConstantTimeCompare(hash, c.hash) == 0 {
		return Caller{}, unknownKey()
	}
	return c.Caller, nil
}

func unknownKey() error {
	return commands.Unauthenticated.Errorf(`the key is missing, unknown or revoked; give a valid one (on HTTP, as "Authorization: Bearer KEY")`)
}

func (m *Machine) cachedCaller(keyID string, version uint64) *caller {
	// INVARIANT(access-changes-hold-at-once): Nothing is decided on keys or grants older than the view.
	if cached, ok := m.callers.Load(keyID); ok && cached.(*caller).version == version {
		return cached.(*caller)
	}
	return nil
}

func (v *view) identify(keyID string) (*caller, error) {
	if v.incarnation() == "" {
		return nil, commands.Unavailable.Errorf("the cluster has not formed yet; start all its nodes, then try again")
	}
	if c := v.machine.cachedCaller(keyID, v.cluster.AccessVersion); c != nil {
		return c, nil
	}
	var stored statepb.Key
	var principal statepb.Principal
	if !v.load(keyKey(keyID), &stored) || !v.load(principalKey(stored.Principal), &principal) {
		v.machine.callers.Delete(keyID)
		return nil, unknownKey()
	}
	c := &caller{
		Caller:  Caller{KeyID: strings.Clone(keyID), Principal: stored.Principal, Tenant: principal.Tenant},
		version: v.cluster.AccessVersion, hash: stored.Hash, admin: stored.Principal == commands.Admin,
	}
	for _, g := range principal.Grants {
		compiled := grant{kind: kindNamed(g.Kind), database: g.Database}
		compiled.name, compiled.isPrefix = strings.CutSuffix(g.Resource, "*")
		for _, name := range g.Permissions {
			compiled.permissions |= 1 << slices.Index(permissionNames, name)
		}
		c.grants = append(c.grants, compiled)
	}
	v.machine.callers.Store(c.KeyID, c)
	return c, nil
}

// enter starts to serve a call, unless its caller may not make it at all.
func (v *view) enter(call Call) (err error) {
	v.op, v.meta, v.encoding = call.Op, call.Request.GetMeta(), call.Encoding
	if v.caller, err = v.identify(call.KeyID); err != nil {
		return err
	}
	v.tenant, v.database = cmp.Or(v.meta.Tenant, v.caller.Tenant), orDefault(v.meta.Database)
	switch {
	case v.caller.admin:
	// INVARIANT(admin-only): Only admin manages access and the cluster.
	case call.Op.Admin:
		return commands.PermissionDenied.Errorf("only the principal admin may call %s; use an admin key", call.Op.Name)
	// INVARIANT(tenants-are-apart): A principal never reaches another tenant.
	case v.tenant != v.caller.Tenant:
		return commands.PermissionDenied.Errorf("this key belongs to another tenant; leave out tenant, or use one of that tenant's keys")
	// INVARIANT(restored-is-closed): Until it is resumed, a restored cluster serves only admin.
	case v.cluster.Paused && call.Op != commands.OpGetClusterStatus.Operation:
		return commands.RecoveryRequired.Errorf("the cluster was restored from a backup; wait until its admin calls cluster/resume")
	}
	// INVARIANT(restored-hands-out-nothing): Until it is resumed, a restored cluster delivers no work.
	if v.cluster.Paused && call.Op.Dispatch {
		return commands.DispatchPaused.Errorf("the cluster was restored from a backup, and delivers nothing; call cluster/resume")
	}
	return nil
}

func (v *view) checkIncarnation() error {
	// INVARIANT(incarnation-is-checked): A request meant for one life of the cluster runs in no other.
	if want := v.meta.Incarnation; want != "" && want != v.incarnation() {
		return commands.TokenInvalidated.Errorf("the cluster is in incarnation %s, not %q: it was restored, so read your state again", v.incarnation(), want)
	}
	return nil
}

// lacks returns those of the permissions, and of the ones they depend on, that the caller does
// not have on a resource.
func (v *view) lacks(d *definition, wanted permission) permission {
	if v.caller.admin {
		return 0
	}
	// INVARIANT(aggregates-need-whole-events): State is computed and stored only by callers who
	// see every field, since a snapshot could leak one or be wrong without it.
	if wanted&(mayReplay|maySnapshot) != 0 {
		wanted |= mayRead
		if len(d.Settings.GetProtected()) > 0 {
			wanted |= mayRaw
		}
	}
	for i := range v.caller.grants {
		g := &v.caller.grants[i]
		if g.kind == d.kind && (g.name == d.name || g.isPrefix && strings.HasPrefix(d.name, g.name)) &&
			(g.database == "" || g.database == d.database) {
			wanted &^= g.permissions
		}
	}
	return wanted
}

// allows reports whether the caller has the permissions on a resource.
func (v *view) allows(r *resource, wanted permission) bool { return v.lacks(r.definition, wanted) == 0 }

// require refuses a caller who lacks the permissions on a resource. A command's receipt keeps what
// it required. The refusal is the same whether or not the resource exists.
func (v *view) require(r *resource, wanted permission) error {
	// INVARIANT(grants-are-required): No resource is read or changed without a grant on it.
	if lacking := v.lacks(r.definition, wanted); lacking != 0 {
		return commands.PermissionDenied.Errorf("this key lacks the permission %s on %s %q; ask the admin to grant it",
			permissionNames[bits.TrailingZeros32(uint32(lacking))], r.kind, r.name)
	}
	if v.caller.admin {
		return nil
	}
	for _, need := range v.needs {
		if kind(need.Kind) == r.kind && need.Name == r.name {
			need.Permissions |= uint32(wanted)
			return nil
		}
	}
	v.needs = append(v.needs, &statepb.Need{Kind: uint32(r.kind), Name: r.name, Permissions: uint32(wanted)})
	return nil
}

// open returns a resource of the request's partition, if the caller has the permissions on it.
func (v *view) open(k kind, name string, wanted permission) (*resource, error) {
	r := v.resource(k, name)
	return r, v.require(r, wanted)
}

func orDefault(name string) string { return cmp.Or(name, commands.Default) }
