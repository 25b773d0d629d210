package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/history"
	"github.com/keyload/keyload/jepsen/rig"
)

// A Client reaches every node of a cluster. It records each call, and holds each answer to the
// promises that all operations share.
type Client struct {
	rig       *rig.Rig
	history   *history.History
	endpoints []*endpoint
	roaming   *client.Client
	second    *client.Client // Like roaming, as another program would have it.
	ledger    ledger
	commands  atomic.Uint64
}

// NewClient connects to a cluster.
func NewClient(r *rig.Rig, h *history.History) (*Client, error) {
	config := client.Config{Addresses: r.GRPCAddrs(), Key: r.AdminKey, IDLifetime: 10 * time.Second}
	roaming, err := client.New(config)
	second, secondErr := client.New(config)
	if err := errors.Join(err, secondErr); err != nil {
		return nil, err
	}
	c := &Client{rig: r, history: h, roaming: roaming, second: second}
	for _, n := range r.Nodes {
		e, err := newEndpoint(n)
		if err != nil {
			return nil, err
		}
		c.endpoints = append(c.endpoints, e)
	}
	return c, nil
}

// Close ends the client's connections.
func (c *Client) Close() {
	_, _ = c.roaming.Close(), c.second.Close()
	for _, e := range c.endpoints {
		e.close()
	}
}

// Session gives the admin's session in the database of the given name.
func (c *Client) Session(name string) Session {
	return Session{Client: c, name: name, key: c.rig.AdminKey}
}

// A Session is one caller in one database. It is a value: its variants are copies.
type Session struct {
	*Client
	name, partition, key string
	// Each attempt picks a node and a transport at random, unless these are set.
	node *endpoint
	via  *transport
}

func (s Session) on(e *endpoint) Session      { s.node = e; return s }
func (s Session) through(t transport) Session { s.via = &t; return s }
func (s Session) as(key string) Session       { s.key = key; return s }
func (s Session) in(partition string) Session { s.partition = partition; return s }
func (s Session) scope() *commands.Meta {
	return &commands.Meta{Database: s.name, Partition: s.partition}
}
func pick[T any](from []T) T { return from[rand.IntN(len(from))] }

// command gives the scope with a new command ID.
func (s Session) command() *commands.Meta {
	meta := s.scope()
	meta.CommandId = s.name + "-" + strconv.FormatUint(s.commands.Add(1), 10)
	return meta
}

// undecided reports whether err leaves the caller to try again.
func undecided(err error) bool { return errors.Is(err, errNoAnswer) || commands.Retryable(err) }

const firstTimeout, lastTimeout = 700 * time.Millisecond, 20 * time.Second

// damaged reports whether a node that this session may reach is allowed to answer Corruption.
func (s Session) damaged() bool {
	return slices.ContainsFunc(s.endpoints, func(e *endpoint) bool { return (s.node == nil || s.node == e) && e.Damaged.Load() })
}

// attempt sends a request once.
func (s Session) attempt(ctx context.Context, timeout time.Duration, op *commands.Operation, request commands.Request) (*exchange, error) {
	if s.via == nil && (s.node != nil || s.key != s.rig.AdminKey) {
		s.via = new(pick([]transport{viaGRPC, viaHTTP}))
	} else if s.via == nil {
		s.via = new(pick([]transport{viaGRPC, viaHTTP, viaClient}))
	}
	target := "any node"
	if s.node == nil && s.via.name != viaClient.name {
		s.node = pick(s.endpoints)
	}
	if s.node != nil {
		target = s.node.Name
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	x := &exchange{op: op, request: request, reply: op.NewReply()}
	call := history.Call{Start: s.history.Now(), Workload: s.name, Node: target, Via: s.via.name, Operation: op.Name}
	floor, damaged := s.ledger.floor(op, request), s.damaged()
	err := s.via.send(ctx, s, x)
	if errors.Is(err, commands.Corruption) && (damaged || s.damaged()) {
		err = fmt.Errorf("%w: %s", errNoAnswer, err.Error())
	}
	call.Outcome = outcomeOf(err)
	call.End, call.Request, call.Reply, call.Err = s.history.Now(), request, x.reply, err
	if created, ok := x.reply.(*commands.CreatedKey); ok {
		call.Reply = &commands.CreatedKey{Stamp: created.Stamp, Id: created.Id}
	}
	s.history.AddCall(call)
	if anomaly := s.ledger.observe(x, err, floor); anomaly != nil {
		return x, fmt.Errorf("%s on %s: %w", op.Name, target, anomaly)
	}
	return x, err
}

func outcomeOf(err error) (outcome history.Outcome) {
	switch {
	case errors.Is(err, commands.Unavailable):
		return history.Unavailable
	case undecided(err):
		return history.Unknown
	}
	return outcome
}

// persist sends a request until it is decided, and waits longer whenever a node was too slow.
func (s Session) persist(ctx context.Context, op *commands.Operation, request commands.Request) (*exchange, error) {
	for timeout := firstTimeout; ; {
		start := time.Now()
		x, err := s.attempt(ctx, timeout, op, request)
		if !undecided(err) {
			return x, err
		}
		if time.Since(start) >= timeout {
			timeout = min(timeout*3/2, lastTimeout)
		}
		if Sleep(ctx, 50*time.Millisecond) != nil {
			return x, fmt.Errorf("%s %s was never decided (%w); last: %s", op.Name, request.GetMeta().GetCommandId(), ctx.Err(), err.Error())
		}
	}
}

// insist repeats a call of the Go client until it is decided. Each is cut short, so that some are left in doubt.
func (s Session) insist(ctx context.Context, call func(context.Context) error) error {
	for timeout := firstTimeout; ; timeout = min(timeout*3/2, lastTimeout) {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		noted := history.Call{Start: s.history.Now(), Workload: s.name, Node: "any node", Via: viaClient.name, Operation: "several"}
		err := call(attempt)
		cancel()
		noted.End, noted.Err, noted.Outcome = s.history.Now(), err, outcomeOf(err)
		s.history.AddCall(noted)
		again := undecided(err) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, commands.Corruption) && s.damaged()
		if !again || Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

// Try sends a request once, and waits for as long as any attempt may.
func Try[Q commands.Request, R commands.Message](ctx context.Context, s Session, op commands.Op[Q, R], request Q) (R, error) {
	x, err := s.attempt(ctx, lastTimeout, op.Operation, request)
	return x.reply.(R), err
}

// Settle sends a request, to any node, until it succeeds or is refused.
func Settle[Q commands.Request, R commands.Message](ctx context.Context, s Session, op commands.Op[Q, R], request Q) (R, error) {
	x, err := s.persist(ctx, op.Operation, request)
	return x.reply.(R), err
}

// Commit settles a new commit.
func (s Session) Commit(ctx context.Context, mutations ...*commands.Mutation) (*commands.Receipt, error) {
	return Settle(ctx, s, commands.OpCommit, &commands.CommitRequest{Meta: s.command(), Mutations: mutations})
}

// Sleep waits for d, or fails when ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
