// Package access manages principals and their keys.
package access

import (
	"cmp"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/apikey"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{Operations: []kernel.Operation{
	kernel.OnWrite(commands.OpPutPrincipal, putPrincipal),
	kernel.OnRead(commands.OpListPrincipals, listPrincipals),
	kernel.OnWrite(commands.OpCreateKey, createKey),
	kernel.OnWrite(commands.OpRevokeKey, revokeKey),
	kernel.OnRead(commands.OpListKeys, listKeys),
}}

func savePrincipal(tx *kernel.Txn, name string, principal *statepb.Principal) {
	tx.Save(kernel.PrincipalKey(name), principal)
	tx.Cluster.AccessVersion++
	tx.SaveCluster()
}

func putPrincipal(tx *kernel.Txn, m *commands.PutPrincipalRequest) (*commands.Done, error) {
	if m.Name == commands.Admin {
		return nil, commands.Validation.Errorf("admin can always do everything; choose another name")
	}
	var principal statepb.Principal
	tx.Load(kernel.PrincipalKey(m.Name), &principal)
	principal.Tenant, principal.Grants = cmp.Or(m.Meta.Tenant, principal.Tenant, commands.Default), m.Grants
	savePrincipal(tx, m.Name, &principal)
	kernel.Repeat(tx, kernel.GrantRemovals, &commands.Principal{Name: m.Name, Tenant: principal.Tenant, Grants: m.Grants}, repeatGrantRemoval)
	return &commands.Done{}, nil
}

func createKey(tx *kernel.Txn, m *commands.CreateKeyRequest) (*commands.CreatedKey, error) {
	id, err := addKey(tx, m.Principal, tx.NewKeyHash)
	return &commands.CreatedKey{Id: id}, err
}

func addKey(tx *kernel.Txn, name string, hash []byte) (id string, err error) {
	var principal statepb.Principal
	if !tx.Load(kernel.PrincipalKey(name), &principal) {
		return "", commands.NotFound.Errorf("there is no principal %q; create it with principals/put", name)
	}
	id = apikey.ID(hash)
	if tx.Get(kernel.KeyKey(id)) != nil {
		return "", commands.Conflict.Errorf("the new key's ID is taken; create the key again")
	}
	tx.Save(kernel.KeyKey(id), &statepb.Key{Hash: hash, Principal: name, Created: tx.Now})
	principal.Keys++
	savePrincipal(tx, name, &principal)
	return id, nil
}

func revokeKey(tx *kernel.Txn, m *commands.RevokeKeyRequest) (*commands.Done, error) {
	var stored statepb.Key
	var principal statepb.Principal
	if !tx.Load(kernel.KeyKey(m.Id), &stored) || !tx.Load(kernel.PrincipalKey(stored.Principal), &principal) {
		// The ID is not repeated, in case it is the key itself.
		return nil, commands.NotFound.Errorf("no key has this ID; find it with keys/list")
	}
	// INVARIANT(last-admin-key-stays): A cluster always has an admin key.
	if stored.Principal == commands.Admin && principal.Keys == 1 {
		return nil, commands.Conflict.Errorf("this is the last admin key; create another first")
	}
	tx.Writes.Delete(kernel.KeyKey(m.Id))
	principal.Keys--
	savePrincipal(tx, stored.Principal, &principal)
	kernel.Repeat(tx, kernel.Revocations, m, repeatRevocation)
	return &commands.Done{}, nil
}

func listPrincipals(v *kernel.View, m *commands.ListRequest) (*commands.PrincipalList, error) {
	return kernel.List(v, kernel.Key{kernel.PrincipalTable}, m.Paging,
		func(name string, value []byte) *commands.Principal {
			var principal statepb.Principal
			v.DecodeCopy(value, &principal)
			return &commands.Principal{Name: name, Tenant: principal.Tenant, Grants: principal.Grants}
		},
		func(items []*commands.Principal, more *commands.More) *commands.PrincipalList {
			return &commands.PrincipalList{Cut: v.Cut(), Principals: items, More: more}
		})
}

func listKeys(v *kernel.View, m *commands.ListKeysRequest) (*commands.KeyList, error) {
	return kernel.List(v, kernel.Key{kernel.KeyTable}, m.Paging,
		func(id string, value []byte) *commands.Key {
			var stored statepb.Key
			if v.DecodeCopy(value, &stored); m.Principal != "" && m.Principal != stored.Principal {
				return nil
			}
			return &commands.Key{Id: id, Principal: stored.Principal, Created: kernel.Timestamp(stored.Created)}
		},
		func(items []*commands.Key, more *commands.More) *commands.KeyList {
			return &commands.KeyList{Cut: v.Cut(), Keys: items, More: more}
		})
}

// CreateAdmin gives admin its first key.
func CreateAdmin(tx *kernel.Txn, keyHash []byte) {
	savePrincipal(tx, commands.Admin, &statepb.Principal{Tenant: commands.Default})
	_, err := addKey(tx, commands.Admin, keyHash)
	tx.Fail(err)
}

// RevokeAdminKeys comes before createAdmin in a restore.
func RevokeAdminKeys(tx *kernel.Txn) {
	var adminKeys []string
	tx.Scan(kernel.Key{kernel.KeyTable}, func(id, value []byte) bool {
		var stored statepb.Key
		if tx.Decode(value, &stored) && stored.Principal == commands.Admin {
			adminKeys = append(adminKeys, string(id))
		}
		return true
	})
	// INVARIANT(restore-voids-admin-keys): No admin key of an earlier incarnation works in the next.
	for _, id := range adminKeys {
		tx.Writes.Delete(kernel.KeyKey(id))
	}
}
