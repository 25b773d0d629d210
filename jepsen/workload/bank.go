package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/keyload/keyload/commands"
)

// bank moves money between accounts. Each commit changes two documents, appends an event and
// enqueues a job, and all four must always agree.
type bank struct {
	Session
	mu        sync.Mutex
	transfers map[uint64]transfer // By position.
}

type transfer struct {
	ID               string
	From, To, Amount int
}

const accounts, openingBalance = 6, 100

func putBalance(account, balance int, revision uint64) *commands.Mutation {
	return &commands.Mutation{PutDocument: &commands.PutDocument{
		Collection: "accounts", Id: strconv.Itoa(account), Data: encode(balance), ExpectedRevision: &revision,
	}}
}

func (w *bank) Start(ctx context.Context) ([]Actor, error) {
	w.transfers = map[uint64]transfer{}
	var opening []*commands.Mutation
	for account := range accounts {
		opening = append(opening, putBalance(account, openingBalance, 0))
	}
	_, err := w.Commit(ctx, opening...)
	return []Actor{w.transfer, w.transfer}, err
}

// balances reads all accounts in one page, whose sum must never change.
func balances(ctx context.Context, s Session) (amounts []int, revisions []uint64, err error) {
	page, err := Settle(ctx, s, commands.OpListDocuments, &commands.ListDocumentsRequest{Meta: s.scope(), Collection: "accounts"})
	if err != nil {
		return nil, nil, err
	}
	total := 0
	for _, document := range page.Documents {
		amount, err := decode[int](document.Data)
		if err != nil {
			return nil, nil, err
		}
		amounts, revisions, total = append(amounts, amount), append(revisions, document.Revision), total+amount
	}
	if len(amounts) != accounts || total != accounts*openingBalance {
		return nil, nil, fmt.Errorf("a read saw part of a commit: the balances are %v", amounts)
	}
	return amounts, revisions, nil
}

func (w *bank) transfer(ctx context.Context, rng *rand.Rand) error {
	amounts, revisions, err := balances(ctx, w.Session)
	if err != nil {
		return err
	}
	meta, pair := w.command(), rng.Perm(accounts)
	t := transfer{meta.CommandId, pair[0], pair[1], 1 + rng.IntN(20)}
	if rng.IntN(10) == 0 {
		revisions[t.To]-- // Certainly stale: the last mutation must undo the three before it.
	}
	receipt, err := Settle(ctx, w.Session, commands.OpCommit, &commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{
		putBalance(t.From, amounts[t.From]-t.Amount, revisions[t.From]),
		appendTo("transfers", t),
		{Enqueue: &commands.Enqueue{Queue: "notices", Data: encode(t)}},
		putBalance(t.To, amounts[t.To]+t.Amount, revisions[t.To]),
	}})
	if err != nil {
		return unless(err, errors.Is(err, commands.RevisionConflict))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.transfers[receipt.Stamp.Position] = t
	return nil
}

func (w *bank) Check(ctx context.Context) error { return w.audit(ctx, w.Session, math.MaxUint64) }

// audit checks that s holds exactly the transfers that were acknowledged up to a position.
func (w *bank) audit(ctx context.Context, s Session, through uint64) error {
	var want []transfer
	wantAmounts := slices.Repeat([]int{openingBalance}, accounts)
	for _, position := range slices.Sorted(maps.Keys(w.transfers)) {
		if t := w.transfers[position]; position <= through {
			want = append(want, t)
			wantAmounts[t.From] -= t.Amount
			wantAmounts[t.To] += t.Amount
		}
	}
	amounts, _, amountsErr := balances(ctx, s)
	events, eventsErr := payloads[transfer](ctx, s, "transfers")
	jobs, jobsErr := notices(ctx, s)
	if err := errors.Join(amountsErr, eventsErr, jobsErr); err != nil {
		return err
	}
	return errors.Join(sameList("balances", amounts, wantAmounts), sameList("events", events, want), sameList("jobs", jobs, want))
}

func notices(ctx context.Context, s Session) ([]transfer, error) {
	var jobs []transfer
	for cursor := ""; ; {
		page, err := Settle(ctx, s, commands.OpListMessages,
			&commands.ListMessagesRequest{Meta: s.scope(), Queue: "notices", State: "ready", Limit: 1000, Cursor: cursor})
		if err != nil {
			return nil, err
		}
		for _, message := range page.Messages {
			job, err := decode[transfer](message.Data)
			if err != nil {
				return nil, err
			}
			jobs = append(jobs, job)
		}
		if cursor = page.More.GetCursor(); cursor == "" {
			return jobs, nil
		}
	}
}
