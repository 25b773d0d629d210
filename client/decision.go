package client

import (
	"context"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/client/internal/turns"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// maxRaceBackoff bounds the pause after a lost race, so that one who has lost often still tries often.
const maxRaceBackoff = 64 * time.Millisecond

// A decision reads, and then commits what depends on its reads.
type decision struct {
	intent string
	run    func(*Tx) error
	// commit, unless nil, takes the place of a plain commit, and gives no receipt.
	commit func(*commands.CommitRequest, conn.CallOptions) error
	// owns, unless nil, reports whether the decision made a commit that was sent under its ID, but without an intent.
	owns func(*commands.Receipt) (bool, error)
}

// A lostRace is why a try came to nothing: another writer changed an item first, or is about to.
type lostRace struct{ item item }

func (*lostRace) Error() string { return "another writer came first" }

// A decider makes one decision, through all its tries.
type decider struct {
	decision
	client, reader *Client
	meta           *commands.Meta
	ownID          conn.OwnID // If meta has none.
	contender      turns.Contender
	missed         []expectation // Those that the function gave by itself.
}

// decide makes a decision until it has an outcome, or misses an expectation of its own twice.
func (c *Client) decide(ctx context.Context, id string, d decision) (*commands.Receipt, error) {
	c = c.linearizable()
	dec := decider{decision: d, client: c, reader: c, meta: &commands.Meta{CommandId: id, Intent: d.intent}, contender: c.conn.Turns.Contender()}
	defer dec.contender.Leave()
	if id != "" {
		dec.reader = c.linearizable()
		dec.reader.conn.CommandID, dec.reader.conn.Intent = id, d.intent
	}
	for backoff := time.Duration(0); ; backoff = min(max(2*backoff, time.Millisecond), maxRaceBackoff) {
		receipt, lost, err := dec.try(ctx)
		if lost == nil {
			return receipt, err
		}
		// The first loss is to anyone. After its turn has come, a transaction loses only to other programs.
		if err = dec.contender.Wait(ctx, dec.keyOf(lost.item)); err == nil && backoff > 0 {
			err = c.conn.Sleep(ctx, mathrand.N(backoff), nil)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", commands.Unavailable.Errorf("other writers kept coming first, and nothing was committed; try again"), err)
		}
	}
}

func (d *decider) keyOf(i item) string { return fmt.Sprint(d.client.conn.Scope.OrDefault(), i) }

func (d *decider) try(ctx context.Context) (*commands.Receipt, *lostRace, error) {
	tx := &Tx{ctx: ctx, client: d.client, reader: d.reader, handles: d.client}
	err := tx.run(d.run)
	if lost, ok := errors.AsType[*lostRace](err); ok {
		return nil, lost, nil
	}
	switch {
	case errors.Is(err, commands.AlreadyDecided):
		receipt, err := d.outcome(ctx)
		return receipt, nil, err
	case err != nil || len(tx.writes) == 0:
		return nil, nil, err
	}
	if lost := d.yield(tx); lost != nil {
		return nil, lost, nil
	}
	return d.send(ctx, tx)
}

// yield keeps a transaction from spoiling the turn of an older one.
func (d *decider) yield(tx *Tx) *lostRace {
	if !d.contender.Contended() {
		return nil
	}
	for i, state := range tx.items {
		if state.check != nil && len(state.writes) > 0 && d.contender.Behind(d.keyOf(i)) {
			return &lostRace{i}
		}
	}
	for _, check := range tx.checks {
		spoils := check.Range != nil && tx.wroteTo(check.Collection) || tx.addedMatch(check)
		if i := itemOf(&commands.Mutation{Check: check}); spoils && d.contender.Behind(d.keyOf(i)) {
			return &lostRace{i}
		}
	}
	return nil
}

func (d *decider) send(ctx context.Context, tx *Tx) (receipt *commands.Receipt, _ *lostRace, err error) {
	mutations, reads := tx.mutations()
	if len(mutations) > commands.MaxMutations {
		return nil, nil, commands.BudgetExceeded.Errorf("the transaction has %d reads and %d writes, and the limit is %d together; split it", reads, len(tx.writes), commands.MaxMutations)
	}
	request, options := &commands.CommitRequest{Meta: d.meta, Mutations: mutations}, conn.CallOptions{OwnID: &d.ownID}
	if d.commit != nil {
		err = d.commit(request, options)
	} else {
		receipt, err = conn.Call(ctx, &d.client.conn, commands.OpCommit, request, options)
	}
	switch problem := commands.AsProblem(err); {
	case err == nil || problem.GetStored() || errors.Is(err, commands.CommandExpired):
	case errors.Is(err, commands.UnknownWriteOutcome):
		err = fmt.Errorf("decide again with the ID %q: %w", problem.CommandId, err)
	case errors.Is(err, commands.Conflict) && d.meta.CommandId != "": // The ID was used meanwhile.
		receipt, err = d.outcome(ctx)
	case errors.Is(err, commands.RevisionConflict):
		if at := int(problem.GetMutation()); at < reads || !d.missedBefore(mutations[at]) {
			return nil, &lostRace{itemOf(mutations[at])}, nil
		}
	}
	return receipt, nil, err
}

func (d *decider) missedBefore(m *commands.Mutation) bool {
	e := expectationOf(m)
	d.missed = append(d.missed, e)
	return slices.Index(d.missed, e) < len(d.missed)-1
}

func (d *decider) outcome(ctx context.Context) (*commands.Receipt, error) {
	outcome, err := Call(ctx, d.client, commands.OpGetReceipt, &commands.PlainRequest{Meta: d.meta})
	if err != nil {
		return nil, err
	}
	receipt, err := receiptIn(outcome, d.meta.CommandId)
	if outcome.GetHadIntent() {
		return receipt, err
	}
	if d.owns != nil {
		owned := false
		if err == nil {
			owned, err = d.owns(receipt)
		}
		if err != nil {
			return nil, err
		} else if owned {
			return receipt, nil
		}
	}
	return nil, commands.Conflict.Errorf("the command ID %q was used for another commit; choose another", d.meta.CommandId)
}

// An expectation is a mutation, encoded, without what it writes.
type expectation string

func expectationOf(m *commands.Mutation) expectation {
	m = proto.CloneOf(m)
	switch {
	case m.Append != nil:
		m.Append.Events = nil
	case m.Publish != nil:
		m.Publish.Events = nil
	case m.PutDocument != nil:
		m.PutDocument.Data = nil
	case m.StoreSnapshot != nil:
		m.StoreSnapshot.State = nil
	}
	return expectation(wire.AppendMessage(nil, m))
}
