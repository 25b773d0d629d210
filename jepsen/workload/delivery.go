package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// delivery has unreliable workers share the jobs of a queue or a group. Each commits a job's effect
// together with its ack. No job may be lost or take effect twice, a key's jobs take effect in
// order, and no two claims of a key overlap.
type delivery struct {
	Session
	source source
	jobs   []job // Only the producer touches them until the check.
	acked  atomic.Int64

	mu     sync.Mutex
	claims []*claim
}

// A job's lock key is what only one worker may hold at a time: its key, or else itself.
type job struct {
	Number  int
	LockKey string
}

// A claim is the jobs of one lock key that one command handed out.
type claim struct {
	position uint64
	at       time.Time
	until    time.Time
	jobs     []job
	taken    []taken
	lastAck  uint64 // The position of the latest ack.
	ended    uint64 // The position of the nack or the last ack that ended it, if any did.
}

const lease, effectsStream = 500 * time.Millisecond, "effects"

func (w *delivery) Start(ctx context.Context) ([]Actor, error) {
	worker := func(ctx context.Context, rng *rand.Rand) error {
		return w.work(ctx, rng, func() int { return rng.IntN(12) })
	}
	retry := &commands.Retry{MaxAttempts: new(uint32(0)), Backoff: durationpb.New(lease / 10), MaxBackoff: durationpb.New(lease / 2)}
	return []Actor{w.produce, worker, worker, worker}, w.source.create(ctx, retry)
}

// maxBacklog keeps the work that is left for the check small, however long the run.
const maxBacklog = 50

func (w *delivery) produce(ctx context.Context, rng *rand.Rand) error {
	if len(w.jobs)-int(w.acked.Load()) >= maxBacklog {
		return nil
	}
	var mutations []*commands.Mutation
	for range 1 + rng.IntN(3) {
		j := job{Number: len(w.jobs), LockKey: fmt.Sprint("key-", rng.IntN(5))}
		keyed := rng.IntN(3) > 0
		if !keyed {
			j.LockKey = fmt.Sprint("alone-", j.Number)
		}
		w.jobs, mutations = append(w.jobs, j), append(mutations, w.source.add(j, keyed))
	}
	_, err := w.Commit(ctx, mutations...)
	return err
}

// What a worker may do with a job instead of finishing it at once.
const (
	abandon = iota
	fail
	release
	extend
	dawdle
	finish
)

func (w *delivery) work(ctx context.Context, rng *rand.Rand, whim func() int) error {
	stamp, taken, err := w.source.take(ctx, rng)
	if err != nil {
		return err
	}
	var claims []*claim
	for _, t := range taken {
		if len(t.data) == 0 {
			continue // A replayed receipt has no body for a job that has moved on.
		}
		j, err := decode[job](t.data)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(claims, func(c *claim) bool { return c.jobs[0].LockKey == j.LockKey })
		if i < 0 {
			at := stamp.Time.AsTime()
			i, claims = len(claims), append(claims, &claim{position: stamp.Position, at: at, until: at.Add(lease)})
		}
		claims[i].jobs, claims[i].taken = append(claims[i].jobs, j), append(claims[i].taken, t)
	}
	unsettled := claims
	if len(claims) > 0 && len(taken) > 1 && taken[0].token == taken[len(taken)-1].token && whim() > finish+2 {
		unsettled, err = nil, w.finishBatch(ctx, claims, taken[0].token)
	}
	for _, c := range unsettled {
		if err = w.handle(ctx, c, whim); err != nil && !errors.Is(err, commands.StaleLease) {
			break
		}
	}
	if err != nil && !errors.Is(err, commands.StaleLease) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.claims = append(w.claims, claims...)
	return nil
}

// finishBatch commits the effects of all of a batch's jobs with one ack.
func (w *delivery) finishBatch(ctx context.Context, claims []*claim, token string) error {
	mutations := []*commands.Mutation{{Ack: &commands.Ack{Token: token}}}
	for _, c := range claims {
		for _, j := range c.jobs {
			mutations = append(mutations, appendTo(effectsStream, j))
		}
	}
	receipt, err := w.Commit(ctx, mutations...)
	if err != nil {
		return err
	}
	for _, c := range claims {
		c.lastAck, c.ended = receipt.Stamp.Position, receipt.Stamp.Position
		w.acked.Add(int64(len(c.jobs)))
	}
	return nil
}

func (w *delivery) handle(ctx context.Context, c *claim, whim func() int) error {
	for i, t := range c.taken {
		switch choice := whim(); choice {
		case abandon:
			return nil
		case fail, release:
			receipt, err := w.Commit(ctx, &commands.Mutation{Nack: &commands.Nack{Token: t.token, Sequences: t.sequences, Release: choice == release}})
			c.ended = receipt.GetStamp().GetPosition()
			return err
		case extend:
			receipt, err := w.Commit(ctx, &commands.Mutation{Extend: &commands.Extend{Token: t.token, Sequences: t.sequences, Lease: durationpb.New(lease)}})
			if err != nil {
				return err
			}
			if i == len(c.taken)-1 {
				c.until = receipt.Stamp.Time.AsTime().Add(lease)
				return nil // Left to lapse, which shows whether the extension held.
			}
		case dawdle:
			_ = Sleep(ctx, lease)
		}
		receipt, err := w.Commit(ctx, appendTo(effectsStream, c.jobs[i]), &commands.Mutation{Ack: &commands.Ack{Token: t.token, Sequences: t.sequences}})
		if err != nil {
			return err
		}
		c.lastAck = receipt.Stamp.Position
		w.acked.Add(1)
	}
	c.ended = c.lastAck
	return nil
}

func (w *delivery) Check(ctx context.Context) error {
	rng := rand.New(rand.NewPCG(0, 0))
	for {
		left, err := w.source.unfinished(ctx)
		if err != nil {
			return err
		}
		if left == 0 {
			break
		}
		if err := cmp.Or(w.work(ctx, rng, func() int { return finish }), Sleep(ctx, 10*time.Millisecond)); err != nil {
			return fmt.Errorf("with %d jobs unfinished: %w", left, err)
		}
	}
	effects, err := payloads[job](ctx, w.Session, effectsStream)
	if err != nil {
		return err
	}
	byLockKey := func(a, b job) int { return cmp.Compare(a.LockKey, b.LockKey) }
	slices.SortStableFunc(effects, byLockKey)
	slices.SortStableFunc(w.jobs, byLockKey)
	return errors.Join(sameList("effects, by key and then in order", effects, w.jobs), checkClaims(w.claims))
}

// checkClaims holds each claim against the one before it in its lock key, by the cluster's own time.
func checkClaims(claims []*claim) error {
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.position, b.position) })
	latest := map[string]*claim{}
	for _, c := range claims {
		jobs := c.jobs[0].LockKey
		switch before := latest[jobs]; {
		case before == nil:
		case before.lastAck > c.position:
			return fmt.Errorf("a stale token of %s was acked at position %d, after a new claim at %d", jobs, before.lastAck, c.position)
		case c.at.Before(before.until) && (before.ended == 0 || before.ended > c.position):
			return fmt.Errorf("overlapping claims: %s was claimed at position %d, with %s left of the claim at %d",
				jobs, c.position, before.until.Sub(c.at), before.position)
		}
		latest[jobs] = c
	}
	return nil
}
