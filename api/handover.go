package api

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

var errNoMemory = errors.New("the node holds too many requests and replies")

// handOver makes the reply of a receive, a claim or an offer from its receipt.
func (r *Request) handOver(ctx context.Context, receipt commands.Message) ([]byte, error) {
	var lease time.Duration
	if leased, ok := receipt.(interface{ GetLease() *durationpb.Duration }); ok {
		lease = leased.GetLease().AsDuration()
	}
	reply, size, err := r.loadBodies(receipt, 0)
	if errors.Is(err, errNoMemory) {
		// INVARIANT(claims-wait-for-memory): Jobs that are leased are not refused for lack of memory
		// while enough of their lease is left to work on them.
		waiting, cancel := context.WithTimeout(ctx, min(lease/2, r.service.limits.Stall))
		defer cancel()
		for errors.Is(err, errNoMemory) && r.account.AwaitOverdraft(waiting, size) {
			reply, size, err = r.loadBodies(r.decodeClaims(), size)
		}
	}
	// INVARIANT(undelivered-claims-are-released): Jobs do not stay leased to a caller that has gone,
	// and has no way to ask for them again.
	switch {
	case ctx.Err() != nil && r.Undelivered():
		return nil, ctx.Err()
	case errors.Is(err, errNoMemory) && r.Undelivered():
		return nil, Busy()
	case err != nil && commands.AsProblem(err) == nil && !isDamage(err):
		return nil, r.unknownOutcome(err) // The claims stand, and a replay gets them.
	}
	return reply, err
}

// loadBodies encodes a receipt with its bodies, which uses it up. Where the caller's account cannot
// take the reply, it gives its size, so that the next try need not build it to find that out.
func (r *Request) loadBodies(receipt commands.Message, knownSize int) (reply []byte, size int, err error) {
	s, size := r.service, knownSize
	err = s.work(context.Background(), func() (err error) {
		if knownSize > 0 && !r.account.MayOverdraw(knownSize) {
			return errNoMemory
		}
		reply, err = s.machine.LoadBodies(context.Background(), r.call, receipt, s.node.Now())
		if size = len(reply); err == nil && !r.account.MayOverdraw(size) {
			reply, err = nil, errNoMemory
		}
		return err
	})
	return reply, size, err
}

func (r *Request) decodeClaims() commands.Message {
	receipt := r.call.Op.NewReply()
	_ = receipt.UnmarshalVTUnsafe(r.claims) // It was decoded before, or is empty.
	return receipt
}

// Undelivered says that the reply of Do has certainly not reached the caller. If the request has leased
// jobs that nobody can ask for again, they are released. It reports whether they were.
func (r *Request) Undelivered() bool {
	// INVARIANT(replayable-claims-are-kept): Claims under a caller's own command ID are never released
	// for it. Its retry may have got them from another node.
	if !r.madeUpID || r.claims == nil {
		return false
	}
	releases := Releases(r.call.Request.GetMeta(), r.decodeClaims())
	r.claims = nil
	var pending sync.WaitGroup
	var failed atomic.Bool
	pending.Add(len(releases))
	inOrder := Sender{Session: r.service.NewSession()}
	for _, release := range releases {
		commit := Request{service: r.service, started: time.Now(), call: fsm.Call{Op: commands.OpCommit.Operation, Request: release, KeyID: r.call.KeyID}}
		commit.makeUpID()
		commit.Submit(inOrder, func(_ []byte, err error) {
			if !Released(err) {
				failed.Store(true)
			}
			pending.Done()
		})
	}
	pending.Wait()
	return len(releases) > 0 && !failed.Load()
}

// Releases returns the commits that, in this order, give back what a receive or a claim has leased,
// with no attempt counted. They have no command IDs yet. Each has one token, since a stale one would undo its whole commit.
func Releases(scope *commands.Meta, reply commands.Message) (commits []*commands.CommitRequest) {
	released := map[[2]string]bool{}
	add := func(token, partition, key string) {
		// Releasing the first job of a key releases those after it.
		if scopedKey := [2]string{partition, key}; token != "" && (key == "" || !released[scopedKey]) {
			released[scopedKey] = true
			commits = append(commits, &commands.CommitRequest{
				Meta:      &commands.Meta{Tenant: scope.GetTenant(), Database: scope.GetDatabase(), Partition: cmp.Or(partition, scope.GetPartition())},
				Mutations: []*commands.Mutation{{Nack: &commands.Nack{Token: token, Release: true}}},
			})
		}
	}
	switch reply := reply.(type) {
	case *commands.Deliveries:
		for _, d := range reply.Deliveries {
			add(d.Token, d.Partition, d.Key)
		}
	case *commands.EventDeliveries:
		for _, d := range reply.Deliveries {
			add(d.Token, d.Partition, "") // A receipt does not have an event's key.
		}
	case *commands.Claim:
		add(reply.Delivery.GetToken(), "", "")
	}
	return commits
}

// Released reports whether the outcome of one of those commits means that its claim is over.
func Released(err error) bool {
	return err == nil || errors.Is(err, commands.StaleLease) || errors.Is(err, commands.TokenInvalidated)
}
