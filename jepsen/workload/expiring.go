package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

const expiringName = "expiring"

// expiring sends commands whose IDs expire within seconds, and sends them again on both sides of their
// deadlines and after their receipts have gone. It also commits under the Go client's own IDs.
type expiring struct {
	Session
	sent []*fate
	own  []*fate
}

// A fate is what is known of one command, whose event holds its name.
type fate struct {
	name    string
	request *commands.CommitRequest
	// applied, doubted and expired say what any attempt was answered.
	applied, doubted, expired bool
}

func (w *expiring) Start(context.Context) ([]Actor, error) { return []Actor{w.step, w.ownStep}, nil }

func (w *expiring) step(ctx context.Context, rng *rand.Rand) error {
	meta := w.command()
	meta.CommandId = commands.ExpiringID(time.Now().Add(time.Duration(rng.Int64N(int64(3*time.Second)))-time.Second), meta.CommandId)
	f := &fate{name: meta.CommandId, request: &commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{appendTo("once", meta.CommandId)}}}
	w.sent = append(w.sent, f)
	patience := []time.Duration{time.Duration(rng.Int64N(int64(5 * time.Millisecond))), lastTimeout}[rng.IntN(2)]
	return errors.Join(w.send(ctx, f, patience), w.send(ctx, f, firstTimeout), w.send(ctx, w.sent[rng.IntN(len(w.sent))], firstTimeout))
}

func (w *expiring) send(ctx context.Context, f *fate, patience time.Duration) error {
	x, err := w.attempt(ctx, patience, commands.OpCommit.Operation, f.request)
	deadline, _ := commands.DeadlineOf(f.name)
	switch {
	case err == nil && (f.expired || !x.reply.(*commands.Receipt).Stamp.Time.AsTime().Before(deadline)):
		return fmt.Errorf("command %s was answered after its deadline: {%v}", f.name, x.reply)
	case err == nil:
		f.applied = true
	case errors.Is(err, commands.Unavailable):
	case undecided(err):
		f.doubted = true
	case errors.Is(err, commands.CommandExpired) && !commands.AsProblem(err).Time.AsTime().Before(deadline):
		f.expired = true
	default:
		return err
	}
	return nil
}

func (w *expiring) ownStep(ctx context.Context, _ *rand.Rand) error {
	f := &fate{name: fmt.Sprint("own-", len(w.own))}
	w.own = append(w.own, f)
	ctx, cancel := context.WithTimeout(ctx, lastTimeout)
	defer cancel()
	_, err := w.roaming.Database(w.name).Commit(ctx, "", client.Raw(appendTo("once", f.name)))
	f.applied, f.doubted = err == nil, errors.Is(err, commands.UnknownWriteOutcome)
	return unless(err, commands.Retryable(err) || errors.Is(err, commands.Corruption) && w.damaged())
}

func (w *expiring) Check(ctx context.Context) error {
	names, err := payloads[string](ctx, w.Session, "once")
	effects := map[string]int{}
	for _, name := range names {
		effects[name]++
	}
	for _, f := range append(w.sent, w.own...) {
		if n := effects[f.name]; err == nil && (n > 1 || n == 0 && f.applied || n == 1 && !f.applied && !f.doubted) {
			err = fmt.Errorf("command %s had %d effects; acknowledged: %v, in doubt: %v, expired: %v", f.name, n, f.applied, f.doubted, f.expired)
		}
	}
	return err
}
