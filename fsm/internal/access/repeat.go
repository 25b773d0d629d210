package access

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func repeatRevocation(tx *kernel.Txn, m *commands.RevokeKeyRequest) kernel.Repeated {
	var stored statepb.Key
	if !tx.Load(kernel.KeyKey(m.Id), &stored) || stored.Principal == commands.Admin { // A restore ends all of those.
		return kernel.Needless
	}
	_, err := revokeKey(tx, m)
	tx.Fail(err)
	return kernel.Wholly
}

// repeatGrantRemoval takes from a principal all that it was later left without, and gives it nothing.
func repeatGrantRemoval(tx *kernel.Txn, later *commands.Principal) kernel.Repeated {
	var principal statepb.Principal
	if !tx.Load(kernel.PrincipalKey(later.Name), &principal) {
		return kernel.Needless
	}
	var left []*commands.Grant
	for _, g := range principal.Grants {
		if later.Tenant == principal.Tenant || g.Kind == "cluster" {
			left = append(left, narrow(g, later.Grants)...)
		}
	}
	if slices.EqualFunc(left, principal.Grants, func(a, b *commands.Grant) bool { return proto.Equal(a, b) }) {
		return kernel.Needless
	}
	principal.Grants = left
	savePrincipal(tx, later.Name, &principal)
	return kernel.Wholly
}

// narrow returns the parts of a grant that others allow too. If that is all, it is the grant itself.
func narrow(g *commands.Grant, others []*commands.Grant) (parts []*commands.Grant) {
	for _, permission := range g.Permissions {
		var scopes []*commands.Grant
		for _, other := range others {
			if scope := commonScope(g, other); scope != nil && slices.Contains(other.Permissions, permission) {
				scopes = append(scopes, scope)
			}
		}
		if i := slices.IndexFunc(scopes, func(scope *commands.Grant) bool { return sameScope(scope, g) }); i >= 0 {
			scopes = scopes[i : i+1]
		}
		for _, scope := range scopes {
			i := slices.IndexFunc(parts, func(part *commands.Grant) bool { return sameScope(part, scope) })
			if i < 0 {
				i, parts = len(parts), append(parts, scope)
			}
			if !slices.Contains(parts[i].Permissions, permission) {
				parts[i].Permissions = append(parts[i].Permissions, permission)
			}
		}
	}
	return parts
}

func sameScope(a, b *commands.Grant) bool {
	return a.Resource == b.Resource && a.Database == b.Database && inPartitions(a) == inPartitions(b)
}

func inPartitions(g *commands.Grant) string { return cmp.Or(g.Partition, "*") }

// commonScope returns a grant without permissions on what both reach, or nil.
func commonScope(a, b *commands.Grant) *commands.Grant {
	resource, sharedResource := narrower(a.Resource, b.Resource)
	partition, sharedPartition := narrower(inPartitions(a), inPartitions(b))
	database, sharedDatabase := max(a.Database, b.Database), a.Database == b.Database || a.Database == "" || b.Database == ""
	// INVARIANT(restore-widens-no-grant): A principal is restored with no more than it had both then and later.
	if a.Kind != b.Kind || !sharedResource || !sharedDatabase || !sharedPartition {
		return nil
	}
	if partition == inPartitions(a) {
		partition = a.Partition // As it was written.
	}
	return &commands.Grant{Kind: a.Kind, Resource: resource, Database: database, Partition: partition}
}

// narrower takes names, or prefixes with a final *. Two of those either nest or share nothing.
func narrower(a, b string) (pattern string, nest bool) {
	covers := func(outer, inner string) bool {
		prefix, isPrefix := strings.CutSuffix(outer, "*")
		return outer == inner || isPrefix && strings.HasPrefix(strings.TrimSuffix(inner, "*"), prefix)
	}
	if covers(b, a) {
		return a, true
	}
	return b, covers(a, b)
}
