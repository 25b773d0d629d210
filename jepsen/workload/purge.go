package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/keyload/keyload/commands"
)

// purge keeps trying to purge a topic that a slow group reads. A purge may pass only events that
// the group had acked before it, and the group must get every event.
type purge struct {
	Session
	published atomic.Uint64
	acks      []uint64          // The position of each event's ack, by revision from 1.
	purges    map[uint64]uint64 // The position of each purge, by the last revision that it dropped.
	purged    uint64
}

func (w *purge) Start(ctx context.Context) ([]Actor, error) {
	w.purges = map[uint64]uint64{}
	return []Actor{w.publish, w.consume, w.purge}, group{w.Session}.create(ctx, &commands.Retry{MaxAttempts: new(uint32(0))})
}

func (w *purge) publish(ctx context.Context, _ *rand.Rand) error {
	_, err := w.Commit(ctx, group{}.add(job{int(w.published.Load()) + 1, "all"}, true))
	w.published.Add(1)
	return err
}

func (w *purge) consume(ctx context.Context, rng *rand.Rand) error {
	_, all, err := group{w.Session}.take(ctx, rng)
	if err != nil {
		return err
	}
	for _, t := range all {
		if j, err := decode[job](t.data); err != nil || j.Number != len(w.acks)+1 {
			return fmt.Errorf("the group got %q when event %d was next", t.data, len(w.acks)+1)
		}
		receipt, err := w.Commit(ctx, &commands.Mutation{Ack: &commands.Ack{Token: t.token, Sequences: t.sequences}})
		if err != nil {
			// A receive that was given up may still take effect, and claim the run again.
			return unless(err, errors.Is(err, commands.StaleLease))
		}
		w.acks = append(w.acks, receipt.Stamp.Position)
	}
	return nil
}

func (w *purge) purge(ctx context.Context, rng *rand.Rand) error {
	retained := w.published.Load() - w.purged
	if retained == 0 {
		return nil
	}
	through := w.purged + retained - rng.Uint64N(min(retained, 3))
	receipt, err := w.Commit(ctx, &commands.Mutation{Purge: &commands.Purge{Log: &commands.Log{Topic: jobs}, Through: through}})
	if err != nil {
		return unless(err, errors.Is(err, commands.ResourceExhausted))
	}
	w.purged, w.purges[through] = through, receipt.Stamp.Position
	return nil
}

func (w *purge) Check(ctx context.Context) error {
	for through, position := range w.purges {
		if through > uint64(len(w.acks)) || w.acks[through-1] > position {
			return fmt.Errorf("the purge at position %d crossed a pin: event %d was not yet acked", position, through)
		}
	}
	for rng := rand.New(rand.NewPCG(0, 0)); uint64(len(w.acks)) < w.published.Load(); {
		if err := w.consume(ctx, rng); err != nil {
			return fmt.Errorf("after %d of %d events: %w", len(w.acks), w.published.Load(), err)
		}
	}
	page, err := Settle(ctx, w.Session, commands.OpReadStream, &commands.ReadStreamRequest{Meta: w.scope(), Log: &commands.Log{Topic: jobs}, Limit: 1})
	if err != nil {
		return err
	}
	return sameList("first and last revision", []uint64{page.Head.FirstRevision, page.Head.Revision}, []uint64{w.purged + 1, w.published.Load()})
}
