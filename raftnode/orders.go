package raftnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
)

// orderTimeout bounds one try of an order.
const orderTimeout = 10 * time.Second

// order is a change that only the leader can make. One field is set.
type order struct {
	Join     *joinRequest
	Remove   *string
	Transfer *string
}

type joinRequest struct {
	ID       raft.ServerID
	Addr     string
	CaughtUp bool
}

// verdict carries the error of an order to another node. Its Kind is a place in verdictKinds.
type verdict struct {
	Kind   int
	Detail string
}

var verdictKinds = []error{nil, errNotLeader, ErrNoMember, ErrRefused, ErrUnavailable}

func (v verdict) Error() string { return v.Detail }

func (v verdict) Unwrap() error { return verdictKinds[min(max(v.Kind, 1), len(verdictKinds)-1)] }

// Remove retires a member, which stops when it learns of that. It is refused if those that remain
// could not go on.
func (n *Node) Remove(ctx context.Context, name string) error {
	if err := n.ask(ctx, order{Remove: &name}); err != nil {
		return err
	}
	if name != n.cfg.Name {
		_, _ = n.ReadBarrier(ctx) // So that this node's own Status shows it.
	}
	return nil
}

// ask has the leader carry out an order, whoever that is.
func (n *Node) ask(ctx context.Context, o order) error {
	for deadline := time.Now().Add(answerWait); time.Now().Before(deadline) && n.ctx.Err() == nil; {
		if leader := n.reign.Load().leader; leader != "" {
			if err := n.askOnce(ctx, n.locate(leader), o); !errors.Is(err, errNotLeader) {
				return err
			}
		}
		if !watch.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
	return errNoLeader
}

func (n *Node) askOnce(ctx context.Context, leader peer.Target, o order) error {
	if leader.ID == string(n.id) {
		return n.carryOut(o)
	}
	var v verdict
	switch err := n.network.CallJSON(ctx, leader, kindOrder, orderTimeout, o, &v); {
	case errors.Is(err, peer.ErrNotSent):
		return fmt.Errorf("%w: %w", errNotLeader, err)
	case err != nil:
		return fmt.Errorf("%w: the leader did not answer (%w); look at the cluster's status", ErrUnknown, err)
	case v.Kind != 0:
		return v
	}
	return nil
}

func (n *Node) answerOrder(o order) (verdict, error) {
	err := n.carryOut(o)
	kind := slices.IndexFunc(verdictKinds, func(kind error) bool { return errors.Is(err, kind) })
	if kind <= 0 {
		return verdict{}, err
	}
	return verdict{Kind: kind, Detail: err.Error()}, nil
}

func (n *Node) carryOut(o order) error {
	n.ordering.Lock()
	defer n.ordering.Unlock()
	if r := n.reign.Load(); !n.IsLeader() || !n.established(r) {
		return errNotLeader
	}
	switch {
	case o.Join != nil:
		return n.admit(*o.Join)
	case o.Remove != nil:
		id, err := n.member(*o.Remove)
		if err != nil {
			return err
		}
		return n.retire(id)
	case o.Transfer != nil && *o.Transfer != "":
		id, err := n.member(*o.Transfer)
		if err != nil || id == n.id {
			return err
		}
		return n.handOver(n.ctx, func(voter raft.ServerID) bool { return voter == id })
	case o.Transfer != nil:
		return n.handOver(n.ctx, anyone)
	}
	return fmt.Errorf("%w: the leader does not know this order; upgrade it first", ErrRefused)
}

func (n *Node) member(name string) (raft.ServerID, error) {
	id, ok := n.members().named(name)
	if !ok {
		return "", fmt.Errorf("%w: %q; the cluster's status lists the names", ErrNoMember, name)
	}
	return id, nil
}

// admit moves a node one step on: in the place of its namesake, into the cluster, then to a vote.
func (n *Node) admit(j joinRequest) error {
	if old, ok := n.members().named(nameOf(j.ID)); ok && old != j.ID {
		if err := n.retire(old); err != nil {
			return err
		}
	}
	known, listed := n.members().find(j.ID)
	address := serverAddress(j.ID, j.Addr)
	// INVARIANT(votes-once-caught-up): A newcomer counts for no quorum until it holds the data.
	if promote := listed && known.Suffrage != raft.Voter && j.CaughtUp; promote {
		return n.changed(n.raft.AddVoter(j.ID, address, 0, leaderWait), "a member now votes", j.ID)
	} else if known.Address != address { // AddNonvoter leaves a voter its vote.
		return n.changed(n.raft.AddNonvoter(j.ID, address, 0, leaderWait), "a member has joined or moved", j.ID)
	}
	return nil
}

func (n *Node) retire(id raft.ServerID) error {
	rest := slices.DeleteFunc(n.members().voters(), func(voter raft.ServerID) bool { return voter == id })
	answering := slices.DeleteFunc(slices.Clone(rest), func(voter raft.ServerID) bool {
		return voter != n.id && n.transport.Progress(voter).Silence > freshFor
	})
	// INVARIANT(removal-keeps-a-quorum): No member is removed if the rest could not commit.
	if len(answering) < quorum(rest) {
		return fmt.Errorf("%w: without %q, only %d of %d voters would be reachable; bring members back or add some first",
			ErrRefused, nameOf(id), len(answering), len(rest))
	}
	if id == n.id { // Its successor removes it.
		if err := n.handOver(n.ctx, anyone); err != nil {
			return err
		}
		return errNotLeader
	}
	return n.changed(n.raft.RemoveServer(id, 0, leaderWait), "a member was removed", id)
}

func (n *Node) changed(future raft.IndexFuture, what string, id raft.ServerID) error {
	switch err := future.Error(); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrEnqueueTimeout):
		return errNotLeader
	case err != nil:
		return fmt.Errorf("%w: %w; look at the cluster's status", ErrUnknown, err)
	}
	n.logger.Info(what, "member", nameOf(id))
	return nil
}
