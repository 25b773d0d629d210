package fsm

import (
	"cmp"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/apikey"
)

func principalKey(name string) key { return newKey(principalTable).last(name) }
func keyKey(id string) key         { return newKey(keyTable).last(id) }

func (tx *txn) savePrincipal(name string, principal *statepb.Principal) {
	tx.save(principalKey(name), principal)
	tx.cluster.AccessVersion++
	tx.saveCluster()
}

func putPrincipal(tx *txn, m *commands.PutPrincipalRequest) (*commands.Done, error) {
	if m.Name == commands.Admin {
		return nil, commands.Validation.Errorf("admin can always do everything; choose another name")
	}
	var principal statepb.Principal
	tx.load(principalKey(m.Name), &principal)
	principal.Tenant, principal.Grants = cmp.Or(m.Meta.Tenant, principal.Tenant, commands.Default), m.Grants
	tx.savePrincipal(m.Name, &principal)
	return &commands.Done{}, nil
}

func createKey(tx *txn, m *commands.CreateKeyRequest) (*commands.CreatedKey, error) {
	id, err := tx.addKey(m.Principal, tx.newKeyHash)
	return &commands.CreatedKey{Id: id}, err
}

func (tx *txn) addKey(name string, hash []byte) (id string, err error) {
	var principal statepb.Principal
	if !tx.load(principalKey(name), &principal) {
		return "", commands.NotFound.Errorf("there is no principal %q; create it with principals/put", name)
	}
	id = apikey.ID(hash)
	if tx.get(keyKey(id)) != nil {
		return "", commands.Conflict.Errorf("the new key's ID is taken; create the key again")
	}
	tx.save(keyKey(id), &statepb.Key{Hash: hash, Principal: name, Created: tx.now})
	principal.Keys++
	tx.savePrincipal(name, &principal)
	return id, nil
}

func revokeKey(tx *txn, m *commands.RevokeKeyRequest) (*commands.Done, error) {
	var stored statepb.Key
	var principal statepb.Principal
	if !tx.load(keyKey(m.Id), &stored) || !tx.load(principalKey(stored.Principal), &principal) {
		// The ID is not repeated, in case it is the key itself.
		return nil, commands.NotFound.Errorf("no key has this ID; find it with keys/list")
	}
	// INVARIANT(last-admin-key-stays): A cluster always has an admin key.
	if stored.Principal == commands.Admin && principal.Keys == 1 {
		return nil, commands.Conflict.Errorf("this is the last admin key; create another first")
	}
	tx.writes.Delete(keyKey(m.Id))
	principal.Keys--
	tx.savePrincipal(stored.Principal, &principal)
	return &commands.Done{}, nil
}

func listPrincipals(v *view, m *commands.ListRequest) (*commands.PrincipalList, error) {
	return list(v, key{principalTable}, m.Paging,
		func(name string, value []byte) *commands.Principal {
			var principal statepb.Principal
			v.decodeCopy(value, &principal)
			return &commands.Principal{Name: name, Tenant: principal.Tenant, Grants: principal.Grants}
		},
		func(items []*commands.Principal, more *commands.More) *commands.PrincipalList {
			return &commands.PrincipalList{Cut: v.cut(), Principals: items, More: more}
		})
}

func listKeys(v *view, m *commands.ListKeysRequest) (*commands.KeyList, error) {
	return list(v, key{keyTable}, m.Paging,
		func(id string, value []byte) *commands.Key {
			var stored statepb.Key
			if v.decodeCopy(value, &stored); m.Principal != "" && m.Principal != stored.Principal {
				return nil
			}
			return &commands.Key{Id: id, Principal: stored.Principal, Created: timestamp(stored.Created)}
		},
		func(items []*commands.Key, more *commands.More) *commands.KeyList {
			return &commands.KeyList{Cut: v.cut(), Keys: items, More: more}
		})
}
