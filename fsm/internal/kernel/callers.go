package kernel

import (
	"cmp"
	"crypto/subtle"
	"slices"
	"strings"
	"sync"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/wire"
)

// Call is a request that has passed its operation's Check, with who sent it and how.
type Call struct {
	Op       *commands.Operation
	Request  commands.Request
	KeyID    string
	Encoding wire.Encoding
	// Resolved is what the operation's Resolve gave, encoded.
	Resolved []byte
	// Spare is memory that the reply may use.
	Spare []byte
}

// KeyOwner is whom a key belongs to.
type KeyOwner struct{ KeyID, Principal, Tenant string }

// Caller is a key with its principal's grants, as of one access version. It never changes.
type Caller struct {
	KeyOwner
	version   uint64
	hash      []byte
	Admin     bool
	grants    []grant
	onCluster Permission
}

func unknownKey() error {
	return commands.Unauthenticated.Errorf(`the key is missing, unknown or revoked; give a valid one (on HTTP, as "Authorization: Bearer KEY")`)
}

// Verify returns the caller if its key has this hash.
func (c *Caller) Verify(hash []byte) (KeyOwner, error) {
	if subtle.ConstantTimeCompare(hash, c.hash) == 0 {
		return KeyOwner{}, unknownKey()
	}
	return c.KeyOwner, nil
}

// CallerCache keeps each key's compiled grants between views.
type CallerCache struct{ byKeyID sync.Map }

// Get returns nil unless it has the key as of an access version.
func (c *CallerCache) Get(keyID string, version uint64) *Caller {
	// INVARIANT(access-changes-hold-at-once): Nothing is decided on keys or grants older than the view.
	if cached, ok := c.byKeyID.Load(keyID); ok && cached.(*Caller).version == version {
		return cached.(*Caller)
	}
	return nil
}

// Identify finds a key's owner, with the grants that hold in this view.
func (v *View) Identify(keyID string) (*Caller, error) {
	if v.Incarnation() == "" {
		return nil, commands.Unavailable.Errorf("the cluster has not formed yet; start all its nodes, then try again")
	}
	if c := v.callers.Get(keyID, v.Cluster.AccessVersion); c != nil {
		return c, nil
	}
	var stored statepb.Key
	var principal statepb.Principal
	if !v.Load(KeyKey(keyID), &stored) || !v.Load(PrincipalKey(stored.Principal), &principal) {
		v.callers.byKeyID.Delete(keyID)
		return nil, unknownKey()
	}
	c := newCaller(stored.Principal, &principal)
	c.KeyID, c.version, c.hash = strings.Clone(keyID), v.Cluster.AccessVersion, stored.Hash
	v.callers.byKeyID.Store(c.KeyID, c)
	return c, nil
}

// ActAs has a chore act for a principal, with the grants that hold in this view. It reports false if
// that principal cannot reach the view's tenant.
func (v *View) ActAs(name string) bool {
	keyless := "principal " + name // No key has such an ID.
	if v.Caller = v.callers.Get(keyless, v.Cluster.AccessVersion); v.Caller == nil {
		var principal statepb.Principal
		v.Load(PrincipalKey(name), &principal)
		v.Caller = newCaller(name, &principal)
		v.Caller.version = v.Cluster.AccessVersion
		v.callers.byKeyID.Store(keyless, v.Caller)
	}
	return v.Caller.Admin || v.Caller.Tenant == v.Tenant
}

func newCaller(name string, principal *statepb.Principal) *Caller {
	c := &Caller{KeyOwner: KeyOwner{Principal: name, Tenant: principal.Tenant}, Admin: name == commands.Admin}
	for _, g := range principal.Grants {
		compiled := grant{kind: KindNamed(g.Kind), database: g.Database, resource: patternOf(g.Resource), partition: patternOf(cmp.Or(g.Partition, "*"))}
		for _, name := range g.Permissions {
			compiled.permissions |= 1 << slices.Index(permissionNames, name)
		}
		if g.Kind == "cluster" {
			c.onCluster |= compiled.permissions
		} else {
			c.grants = append(c.grants, compiled)
		}
	}
	return c
}

// Enter starts to serve a call, unless its caller may not make it at all.
func (v *View) Enter(call Call) (err error) {
	v.Op, v.Meta, v.Encoding = call.Op, call.Request.GetMeta(), call.Encoding
	if v.Caller, err = v.Identify(call.KeyID); err != nil {
		return err
	}
	v.Tenant, v.Database = cmp.Or(v.Meta.Tenant, v.Caller.Tenant), OrDefault(v.Meta.Database)
	switch {
	case v.Caller.Admin:
	// INVARIANT(admin-only): Only admin manages access and the cluster.
	case call.Op.Admin:
		return commands.PermissionDenied.Errorf("only the principal admin may call %s; use an admin key", call.Op.Name)
	// INVARIANT(tenants-are-apart): A principal never reaches another tenant.
	case v.Tenant != v.Caller.Tenant:
		return commands.PermissionDenied.Errorf("this key belongs to another tenant; leave out tenant, or use one of that tenant's keys")
	// INVARIANT(restored-is-closed): Until it is resumed, a restored cluster serves only admin.
	case v.Cluster.Paused && call.Op != commands.OpGetClusterStatus.Operation:
		return commands.RecoveryRequired.Errorf("the cluster was restored from a backup; wait until its admin calls cluster/resume")
	}
	// INVARIANT(restored-hands-out-nothing): Until it is resumed, a restored cluster delivers no work.
	if v.Cluster.Paused && call.Op.Dispatch {
		return commands.DispatchPaused.Errorf("the cluster was restored from a backup, and delivers nothing; call cluster/resume")
	}
	return nil
}

// CheckIncarnation refuses a request that names another incarnation.
func (v *View) CheckIncarnation() error {
	// INVARIANT(incarnation-is-checked): A request meant for one incarnation runs in no other.
	if want := v.Meta.Incarnation; want != "" && want != v.Incarnation() {
		return commands.TokenInvalidated.Errorf("the cluster is in incarnation %s, not %q: it was restored, so read your state again", v.Incarnation(), want)
	}
	return nil
}

// PrincipalKey is where a principal is stored.
func PrincipalKey(name string) Key { return NewKey(PrincipalTable).Last(name) }

// KeyKey is where an API key is stored.
func KeyKey(id string) Key { return NewKey(KeyTable).Last(id) }
