// Package conn carries requests to a cluster. It finds the leader, batches calls on one stream,
// watches the node's health, and retries under the same command ID.
package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyload/keyload/client/internal/turns"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// ErrClosed is in the error of a call that Close cut short, or that came after it.
var ErrClosed = errors.New("the client is closed")

// A Conn sends requests to one cluster. Its fields fill in what a request's Meta leaves empty. A
// copy shares the connections, and can have other defaults.
type Conn struct {
	Scope       Scope
	Incarnation string
	// Local reads the connected node's own copy, once that has reached MinPosition.
	Local       bool
	MinPosition uint64
	// Reads that have both fail once that command has its outcome.
	CommandID, Intent string
	// IDLifetime is that of the command IDs that it makes up.
	IDLifetime time.Duration
	// Codec and Turns are only carried, for the handles and the transactions of all copies.
	Codec Codec
	Turns *turns.Queues

	router *router
}

// Codec is client.Codec.
type Codec interface {
	Marshal(value any) ([]byte, error)
	Unmarshal(data []byte, pointer any) error
}

// Scope is where requests act. An empty field means the default.
type Scope struct {
	Tenant, Database, Partition string
}

// OrDefault spells out the default database and partition. Only a node knows the default tenant.
func (s Scope) OrDefault() Scope {
	return Scope{s.Tenant, cmp.Or(s.Database, commands.Default), cmp.Or(s.Partition, commands.Default)}
}

// New returns a Conn, which connects when it is first used.
func New(config Config) (*Conn, error) {
	d, err := newDialer(config)
	if err != nil {
		return nil, err
	}
	return &Conn{IDLifetime: DefaultIDLifetime, Turns: new(turns.Queues), router: newRouter(d, !config.StayPut)}, nil
}

// Close ends the connections of c and of all its copies.
func (c *Conn) Close() { c.router.close() }

// Linearizable returns a copy that is not Local.
func (c *Conn) Linearizable() *Conn {
	derived := *c
	derived.Local = false
	return &derived
}

// Sleep pauses until the time is up or wake is ready. It fails if ctx ends or c is closed.
func (c *Conn) Sleep(ctx context.Context, pause time.Duration, wake <-chan struct{}) error {
	return c.router.sleep(ctx, pause, wake)
}

// CallOptions refine one call.
type CallOptions struct {
	// CommandID is used if the request has none. Without either, a write has OwnID, by default a new one.
	CommandID string
	OwnID     *OwnID
	// Once Interrupt is ready, the node is asked to answer without waiting any longer, and only a
	// call whose outcome is unknown is tried again.
	Interrupt <-chan struct{}
}

// Call is Do with the operation's own types.
func Call[Q commands.Request, R commands.Message](ctx context.Context, c *Conn, op commands.Op[Q, R], request Q, options CallOptions) (R, error) {
	reply, err := c.Do(ctx, op.Operation, request, options)
	typed, _ := reply.(R)
	return typed, err
}

// Commit applies mutations under a command ID, or under a new one if that is empty.
func (c *Conn) Commit(ctx context.Context, id string, mutations ...*commands.Mutation) (*commands.Receipt, error) {
	return Call(ctx, c, commands.OpCommit, &commands.CommitRequest{Mutations: mutations}, CallOptions{CommandID: id})
}

// Do sends a request until it is answered or ctx ends. It does not change the request.
func (c *Conn) Do(ctx context.Context, op *commands.Operation, request commands.Request, options CallOptions) (commands.Message, error) {
	if op.Kind == commands.KindStream {
		return nil, commands.Validation.Errorf("%s is a stream; use Follow or Tail", op.Name)
	}
	r := retrier{conn: c, router: c.router, op: op, message: request, id: cmp.Or(request.GetMeta().GetCommandId(), options.CommandID), interrupt: options.Interrupt}
	if r.id == "" && op.Kind == commands.KindWrite {
		if r.own = options.OwnID; r.own == nil {
			r.own = new(OwnID)
		}
	}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	run := r.run
	if op.Dispatch && op != commands.OpOfferEventFeed.Operation && options.Interrupt == nil {
		run = r.runToOutcome
	}
	answer, err := run(ctx)
	if err != nil {
		return nil, err
	}
	reply := op.NewReply()
	if err := decode(answer, reply); err != nil {
		r.unknown = true
		return nil, r.giveUp(fmt.Errorf("decode the reply: %w", err))
	}
	return reply, nil
}

// encode writes the defaults as a Meta of their own, in front of the request. Protobuf merges the
// two, and what the request says wins.
func (c *Conn) encode(op *commands.Operation, request commands.Request, id string) ([]byte, error) {
	if given, want := request.ProtoReflect().Descriptor(), op.Method.Input(); given != want {
		return nil, commands.Validation.Errorf("%s takes a %s, not a %s", op.Name, want.Name(), given.Name())
	}
	meta := &commands.Meta{
		Tenant: c.Scope.Tenant, Database: c.Scope.Database, Partition: c.Scope.Partition,
		Incarnation: c.Incarnation, CommandId: id,
	}
	if c.Intent != "" && op.Kind == commands.KindRead {
		meta.CommandId, meta.Intent = c.CommandID, c.Intent
	}
	if c.Local && op.Kind != commands.KindWrite {
		meta.Consistency, meta.MinPosition = "local", c.MinPosition
	}
	encoded := wire.AppendMessage(wire.AppendMessage(nil, &commands.PlainRequest{Meta: meta}), request)
	// A node ends the whole session over a message that is too large. It refuses smaller excesses itself.
	if len(encoded) > (commands.MaxCommandBytes+commands.MaxMessageBytes)/2 {
		return nil, commands.BudgetExceeded.Errorf("the request is larger than %d bytes; split it into several", commands.MaxCommandBytes)
	}
	return encoded, nil
}
