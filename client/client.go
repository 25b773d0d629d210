// Package client is keyload's Go client.
//
// A Client finds the leader, and sends each request again, under the same command ID, until it has
// an answer or its context ends. So a write happens at most once, whichever nodes fail. When the
// context ends first, the error matches the context's, and also one of these:
//
//   - commands.Unavailable: the call certainly changed nothing.
//   - commands.UnknownWriteOutcome: it may have. commands.AsProblem(err).CommandId is the ID under
//     which to send it again.
//
// Collection, Queue, Set and Topic work with the caller's own types. Call reaches every operation.
package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/keyload/keyload/commands"
)

// ErrClosed is in the error of a call that Close cut short, or that came after it.
var ErrClosed = errors.New("the client is closed")

// A Client talks to one cluster, in one scope. It is safe for concurrent use, and is fastest when
// a whole program shares it.
type Client struct {
	router      *router
	scope       Scope
	incarnation string
	local       bool
	minPosition uint64
}

// Scope is where requests act, unless they say otherwise. An empty field means the default.
type Scope struct {
	Tenant, Database, Partition string
}

func (s Scope) normal() Scope {
	return Scope{s.Tenant, cmp.Or(s.Database, commands.Default), cmp.Or(s.Partition, commands.Default)}
}

// New returns a client, which connects when it is first used.
func New(config Config) (*Client, error) {
	d, err := newDialer(config)
	if err != nil {
		return nil, err
	}
	return &Client{router: newRouter(d, !config.StayPut), scope: config.Scope}, nil
}

// Dial is New, and then waits until a node has accepted the key.
func Dial(ctx context.Context, config Config) (*Client, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if _, err := Call(ctx, c, commands.OpGetClusterStatus, &commands.PlainRequest{}); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connections, which a client shares with all that were derived from it. Its error
// is always nil.
func (c *Client) Close() error {
	c.router.close()
	return nil
}

// Scope returns the client's scope.
func (c *Client) Scope() Scope { return c.scope }

// Tenant derives a client for another tenant. Deriving a client costs next to nothing.
func (c *Client) Tenant(name string) *Client {
	derived := *c
	derived.scope.Tenant = name
	return &derived
}

// Database derives a client for another database.
func (c *Client) Database(name string) *Client {
	derived := *c
	derived.scope.Database = name
	return &derived
}

// Partition derives a client for another partition.
func (c *Client) Partition(name string) *Client {
	derived := *c
	derived.scope.Partition = name
	return &derived
}

// Incarnation derives a client whose requests fail with TokenInvalidated unless the cluster is in
// this incarnation, which only a restore changes.
func (c *Client) Incarnation(incarnation string) *Client {
	derived := *c
	derived.incarnation = incarnation
	return &derived
}

// Local derives a client that reads the connected node's own copy, once that has reached
// minPosition. Such reads may be stale.
func (c *Client) Local(minPosition uint64) *Client {
	derived := *c
	derived.local, derived.minPosition = true, minPosition
	return &derived
}

// linearizable undoes Local, for reads on which a write depends.
func (c *Client) linearizable() *Client {
	derived := *c
	derived.local = false
	return &derived
}
