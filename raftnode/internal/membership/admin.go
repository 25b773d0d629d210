package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

// adminTimeout bounds one try of an adminRequest.
const adminTimeout = 10 * time.Second

// adminRequest is a change that only the leader can make. One field is set.
type adminRequest struct {
	Join     *joinRequest
	Remove   *string
	Transfer *string
}

type joinRequest struct {
	ID       raft.ServerID
	Addr     string
	CaughtUp bool
	// MaxVersion is absent from the request of a keyload that supports only version 1.
	MaxVersion uint32
}

// adminError carries the error of an adminRequest to another node. Its Kind indexes errorKinds.
type adminError struct {
	Kind   int
	Detail string
}

var errorKinds = []error{nil, ErrNotLeader, ErrNoMember, ErrRefused, ErrUnavailable}

func (e adminError) Error() string { return e.Detail }

func (e adminError) Unwrap() error { return errorKinds[min(max(e.Kind, 1), len(errorKinds)-1)] }

// Admin changes the members, the leader and the version.
type Admin struct {
	*Gossip
	// Changing is held by the leader for each change.
	Changing sync.Mutex
}

// Remove takes a member out, unless those that remain could not go on.
func (a *Admin) Remove(ctx context.Context, name string) error {
	return a.ask(ctx, adminRequest{Remove: &name})
}

// Transfer moves leadership to the named member, or to any other if name is empty.
func (a *Admin) Transfer(ctx context.Context, name string) error {
	before := a.Leader()
	if err := a.ask(ctx, adminRequest{Transfer: &name}); err != nil {
		return err
	}
	watch.Poll(ctx, HandOverWait, func() bool { // So that this node's own status shows it.
		v := a.Leader()
		return v.ID != "" && (v != before || peer.Name(v.ID) == name)
	})
	return nil
}

// ask sends a request to the leader, whoever that is.
func (a *Admin) ask(ctx context.Context, r adminRequest) error {
	for deadline := time.Now().Add(AnswerWait); time.Now().Before(deadline) && a.ctx.Err() == nil; {
		if leader := a.Leader().ID; leader != "" {
			if err := a.askOnce(ctx, a.Locate(leader), r); !errors.Is(err, ErrNotLeader) {
				return err
			}
		}
		if !watch.Sleep(ctx, RetryPause) {
			return ctx.Err()
		}
	}
	return ErrNoLeader
}

func (a *Admin) askOnce(ctx context.Context, leader peer.Target, r adminRequest) error {
	if leader.ID == string(a.ID) {
		return a.execute(r)
	}
	var failure adminError
	switch err := a.Network.CallJSON(ctx, leader, peer.KindAdmin, adminTimeout, r, &failure); {
	case errors.Is(err, peer.ErrNotSent):
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	case err != nil:
		return fmt.Errorf("%w: the leader did not answer (%w); look at the cluster's status", ErrUnknown, err)
	case failure.Kind != 0:
		return failure
	}
	return nil
}

// Answer serves another node's request.
func (a *Admin) Answer(request peer.Request) ([]byte, error) {
	return peer.AnswerJSON(request, func(r adminRequest) (adminError, error) {
		err := a.execute(r)
		kind := slices.IndexFunc(errorKinds, func(kind error) bool { return errors.Is(err, kind) })
		if kind <= 0 {
			return adminError{}, err
		}
		return adminError{Kind: kind, Detail: err.Error()}, nil
	})
}

func (a *Admin) execute(r adminRequest) error {
	a.Changing.Lock()
	defer a.Changing.Unlock()
	if v := a.Leader(); !a.IsLeader() || !a.Established(v) {
		return ErrNotLeader
	}
	switch {
	case r.Join != nil:
		return a.admit(*r.Join)
	case r.Remove != nil:
		id, err := a.member(*r.Remove)
		if err != nil {
			return err
		}
		return a.remove(id)
	case r.Transfer != nil && *r.Transfer != "":
		id, err := a.member(*r.Transfer)
		if err != nil || id == a.ID {
			return err
		}
		return a.HandOver(func(voter raft.ServerID) bool { return voter == id })
	case r.Transfer != nil:
		return a.HandOver(Anyone)
	}
	return fmt.Errorf("%w: the leader does not know this request; upgrade it first", ErrRefused)
}

func (a *Admin) member(name string) (raft.ServerID, error) {
	id, ok := a.Members().named(name)
	if !ok {
		return "", fmt.Errorf("%w: %q; the cluster's status lists the names", ErrNoMember, name)
	}
	return id, nil
}

// admit moves a node one step on: in the place of its namesake, into the cluster, then to a vote.
func (a *Admin) admit(j joinRequest) error {
	// INVARIANT(older-node-stays-out): A node that cannot run the cluster's version neither joins
	// nor displaces a member.
	if version, supported := a.Applied().ClusterVersion(), max(j.MaxVersion, 1); supported < version {
		err := fmt.Errorf("%w: the cluster is at version %d, and the keyload of %s supports only version %d; upgrade %[3]s",
			ErrRefused, version, peer.Name(j.ID), supported)
		a.Logger.Lasting(slog.LevelWarn, "a node is too old to join", "member", peer.Name(j.ID), "error", err)
		return err
	}
	if old, ok := a.Members().named(peer.Name(j.ID)); ok && old != j.ID {
		if err := a.remove(old); err != nil {
			return err
		}
	}
	known, listed := a.Members().find(j.ID)
	address := serverAddress(j.ID, j.Addr)
	// INVARIANT(votes-once-caught-up): A newcomer counts for no quorum until it holds the data.
	if promote := listed && known.Suffrage != raft.Voter && j.CaughtUp; promote {
		return a.changed(a.Raft.AddVoter(j.ID, address, 0, LeaderWait), "a member now votes", j.ID)
	} else if known.Address != address { // AddNonvoter leaves a voter its vote.
		return a.changed(a.Raft.AddNonvoter(j.ID, address, 0, LeaderWait), "a member has joined or moved", j.ID)
	}
	return nil
}

func (a *Admin) remove(id raft.ServerID) error {
	rest := slices.DeleteFunc(a.Members().Voters(), func(voter raft.ServerID) bool { return voter == id })
	answering := slices.DeleteFunc(slices.Clone(rest), func(voter raft.ServerID) bool {
		return voter != a.ID && a.Transport.Progress(voter).Silence > FreshFor
	})
	// INVARIANT(removal-keeps-a-quorum): No member is removed if the rest could not commit.
	if len(answering) < Quorum(rest) {
		return fmt.Errorf("%w: without %q, only %d of %d voters would be reachable; bring members back or add some first",
			ErrRefused, peer.Name(id), len(answering), len(rest))
	}
	if id == a.ID { // Its successor removes it.
		if err := a.HandOver(Anyone); err != nil {
			return err
		}
		return ErrNotLeader
	}
	return a.changed(a.Raft.RemoveServer(id, 0, LeaderWait), "a member was removed", id)
}

func (a *Admin) changed(future raft.IndexFuture, what string, id raft.ServerID) error {
	switch err := future.Error(); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrEnqueueTimeout):
		return ErrNotLeader
	case err != nil:
		return fmt.Errorf("%w: %w; look at the cluster's status", ErrUnknown, err)
	}
	a.Logger.Info(what, "member", peer.Name(id))
	return nil
}
