package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type account struct{ Balance int }

func balance() client.Reducer[account, accountEvent] {
	return client.Reducer[account, accountEvent]{Name: "balance", StateSchema: 1, Apply: func(a account, e client.Event[accountEvent]) (account, error) {
		switch data := e.Data.(type) {
		case deposited:
			a.Balance += data.Amount
		case withdrawn:
			a.Balance -= data.Amount
		}
		return a, nil
	}}
}

func soundReplay() *commands.Replay {
	replay := &commands.Replay{
		Head:     &commands.Head{Generation: 2, FirstRevision: 1, Revision: 8},
		Snapshot: &commands.Snapshot{Version: 1, Revision: 5, State: []byte(`{"Balance":100}`)},
	}
	for revision := uint64(6); revision <= 8; revision++ {
		replay.Events = append(replay.Events, &commands.Event{
			Set: "accounts", Stream: "a", Generation: 2, Revision: revision, Sequence: 10 * revision,
			Type: "Deposited", SchemaVersion: 1, Data: fmt.Appendf(nil, `{"Amount":%d}`, revision),
		})
	}
	return replay
}

func TestReducerChecksEverythingFirst(t *testing.T) {
	t.Parallel()
	reducer, calls := balance(), 0
	apply := reducer.Apply
	reducer.MaxEvents, reducer.MaxStateBytes = 3, 30
	reducer.Apply = func(a account, e client.Event[accountEvent]) (account, error) { calls++; return apply(a, e) }
	reducer.Initial = func() account { calls++; return account{} }
	aggregate := client.NewAggregate(accountsIn(nil), reducer)

	for name, test := range map[string]struct {
		spoil func(r *commands.Replay, last *commands.Event)
		want  commands.Code
	}{
		"another set":        {func(_ *commands.Replay, e *commands.Event) { e.Set = "x" }, commands.Corruption},
		"another stream":     {func(_ *commands.Replay, e *commands.Event) { e.Stream = "b" }, commands.Corruption},
		"another generation": {func(_ *commands.Replay, e *commands.Event) { e.Generation = 1 }, commands.Corruption},
		"revision repeated":  {func(_ *commands.Replay, e *commands.Event) { e.Revision = 7 }, commands.Corruption},
		"sequence backwards": {func(_ *commands.Replay, e *commands.Event) { e.Sequence = 1 }, commands.Corruption},
		"short of the head":  {func(r *commands.Replay, _ *commands.Event) { r.Events = r.Events[:2] }, commands.Corruption},
		"no head":            {func(r *commands.Replay, _ *commands.Event) { r.Head = nil }, commands.Corruption},
		"no event":           {func(r *commands.Replay, _ *commands.Event) { r.Events[2] = nil }, commands.Corruption},
		"broken data":        {func(_ *commands.Replay, e *commands.Event) { e.Data = []byte("{") }, commands.Corruption},
		"broken snapshot":    {func(r *commands.Replay, _ *commands.Event) { r.Snapshot.State = []byte("{") }, commands.Corruption},
		"unknown type":       {func(_ *commands.Replay, e *commands.Event) { e.Type = "x" }, commands.FormatUnsupported},
		"unknown version":    {func(_ *commands.Replay, e *commands.Event) { e.SchemaVersion = 3 }, commands.FormatUnsupported},
		"data of other type": {func(_ *commands.Replay, e *commands.Event) { e.Data = []byte("[]") }, commands.FormatUnsupported},
		"erased":             {func(_ *commands.Replay, e *commands.Event) { e.Erased = true }, commands.HistoryUnavailable},
		"redacted":           {func(_ *commands.Replay, e *commands.Event) { e.Redacted = true }, commands.PermissionDenied},
		"too many events":    {func(r *commands.Replay, e *commands.Event) { r.Events, r.Head.Revision = append(r.Events, e), 9 }, commands.BudgetExceeded},
		"snapshot too large": {func(r *commands.Replay, _ *commands.Event) { r.Snapshot.State = []byte(strings.Repeat("1", 31)) }, commands.BudgetExceeded},
	} {
		replay := soundReplay()
		test.spoil(replay, replay.Events[2])
		if state, err := aggregate.Reduce(t.Context(), "a", replay); !errors.Is(err, test.want) || calls > 0 || state.Revision > 0 {
			t.Errorf("%s: got %+v and %v after %d calls, want %s", name, state, err, calls, test.want)
		}
	}
	state, err := aggregate.Reduce(t.Context(), "a", soundReplay())
	check(t, err)
	same(t, []any{state.Value, state.Revision, state.Generation, calls}, []any{account{121}, uint64(8), uint64(2), 3})
}

func TestReducerHeedsCancellationAndChecksTheState(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelling, calls := balance(), 0
	cancelling.Apply = func(a account, _ client.Event[accountEvent]) (account, error) { calls++; cancel(); return a, nil }
	_, err := client.NewAggregate(accountsIn(nil), cancelling).Reduce(ctx, "a", soundReplay())
	wantError(t, err, context.Canceled)
	same(t, calls, 1)

	picky, tooRich := balance(), errors.New("too rich")
	picky.Check = func(account) error { return tooRich }
	_, err = client.NewAggregate(accountsIn(nil), picky).Reduce(t.Context(), "a", soundReplay())
	wantError(t, err, tooRich)

	small, replay := balance(), soundReplay()
	small.MaxStateBytes, replay.Events[2].Data = 15, []byte(`{"Amount":1000}`)
	_, err = client.NewAggregate(accountsIn(nil), small).Reduce(t.Context(), "a", replay)
	wantError(t, err, commands.BudgetExceeded)
}

var errOverdrawn = errors.New("overdrawn")

func withdraw(amount int) func(account) (client.Decision[accountEvent], error) {
	return func(a account) (client.Decision[accountEvent], error) {
		if a.Balance < amount {
			return client.Decision[accountEvent]{}, errOverdrawn
		}
		return client.Decision[accountEvent]{Events: []accountEvent{withdrawn{amount}}}, nil
	}
}

func TestExecuteDecidesOnceAmongRivals(t *testing.T) {
	t.Parallel()
	c, ctx, reducer := keyloadtest.Start(t), patient(t), balance()
	reducer.SnapshotEvery = 4
	aggregate := client.NewAggregate(accountsIn(c), reducer)
	deposit(t, c, "a", 5) // 15 in all

	var positions sync.Map
	var overdrawn atomic.Int32
	for range 2 {
		var rivals sync.WaitGroup
		for i := range 40 {
			rivals.Go(func() {
				id := fmt.Sprint("withdraw-", i/2) // Each is under way twice.
				receipt, err := aggregate.Execute(ctx, id, "a", withdraw(1))
				if errors.Is(err, errOverdrawn) {
					overdrawn.Add(1)
				} else if err != nil {
					t.Error(err)
				} else if first, _ := positions.LoadOrStore(id, receipt.Stamp.Position); first != receipt.Stamp.Position {
					t.Errorf("%s was committed twice", id)
				}
			})
		}
		rivals.Wait()
	}
	same(t, overdrawn.Load(), 20)
	state, err := aggregate.Load(ctx, "a")
	check(t, err)
	same(t, []any{state.Value, state.Revision}, []any{account{0}, uint64(20)})
	replay, err := client.Call(ctx, c, commands.OpReplayStream, &commands.ReplayRequest{Set: "accounts", Stream: "a", Reducer: "balance", StateSchema: 1})
	check(t, err)
	if replay.Snapshot == nil || len(replay.Events) > 8 {
		t.Errorf("the snapshot is %v, with %d events after it", replay.Snapshot, len(replay.Events))
	}
}

func TestExecuteReplaysOnAStreamThatNoLongerLoads(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	aggregate := client.NewAggregate(accountsIn(c), balance())
	deposit(t, c, "a", 1)
	first, err := aggregate.Execute(ctx, "once", "a", withdraw(1))
	check(t, err)
	commit(t, c, accountsIn(c).Stream("a").Erase(1, 2))
	again, err := aggregate.Execute(ctx, "once", "a", withdraw(1))
	check(t, err)
	same(t, again.Stamp.Position, first.Stamp.Position)
	_, err = aggregate.Execute(ctx, "another", "a", withdraw(1))
	wantError(t, err, commands.HistoryUnavailable)
}

func TestSnapshotThatWouldLoseAFieldIsRefused(t *testing.T) {
	t.Parallel()
	type hidden struct{ count int }
	type state struct{ Parts map[string]*hidden }
	c := keyloadtest.Start(t)
	deposit(t, c, "a", 1)
	aggregate := client.NewAggregate(accountsIn(c), client.Reducer[state, accountEvent]{Name: "r", Apply: func(state, client.Event[accountEvent]) (state, error) {
		return state{map[string]*hidden{"p": {count: 1}}}, nil
	}})
	loaded, err := aggregate.Load(patient(t), "a")
	check(t, err)
	same(t, loaded.Value.Parts["p"].count, 1)
	_, err = c.Commit(patient(t), "", aggregate.StoreSnapshot("a", loaded))
	if !errors.Is(err, commands.Validation) || !strings.Contains(err.Error(), "the field count") {
		t.Errorf("got %v", err)
	}
}

func TestNoSnapshotBringsBackWhatWasErased(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(context.Context, *client.Client, *client.Aggregate[account, accountEvent]) error{
		"Rebuild": func(ctx context.Context, _ *client.Client, a *client.Aggregate[account, accountEvent]) error {
			_, err := a.Rebuild(ctx, "a")
			return err
		},
		"SnapshotEvery": func(ctx context.Context, _ *client.Client, a *client.Aggregate[account, accountEvent]) error {
			_, err := a.Execute(ctx, "", "a", withdraw(1))
			return err
		},
		"StoreSnapshot": func(ctx context.Context, c *client.Client, a *client.Aggregate[account, accountEvent]) error {
			state, err := a.Load(ctx, "a")
			if err == nil {
				_, err = c.Commit(ctx, "", a.StoreSnapshot("a", state))
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx, reducer := keyloadtest.Start(t), patient(t), balance()
			deposit(t, c, "a", 3)
			reducer.SnapshotEvery = 1
			erase := sync.OnceFunc(func() { commit(t, c, accountsIn(c).Stream("a").Erase(1, 1)) })
			reducer.Check = func(account) error { erase(); return nil } // Between the read and the snapshot.
			t.Log(store(ctx, c, client.NewAggregate(accountsIn(c), reducer)))
			_, err := client.NewAggregate(accountsIn(c), balance()).Load(ctx, "a")
			wantError(t, err, commands.HistoryUnavailable)
		})
	}
}

func TestRebuildGoesOnPastARivalsSnapshot(t *testing.T) {
	t.Parallel()
	c, ctx, newer, applied := keyloadtest.Start(t), patient(t), balance(), 0
	old := client.NewAggregate(accountsIn(c), balance())
	deposit(t, c, "a", 3)
	rival := sync.OnceFunc(func() {
		deposit(t, c, "a", 1)
		state, err := old.Load(ctx, "a")
		check(t, err)
		commit(t, c, old.StoreSnapshot("a", state))
	})
	newer.StateSchema, newer.Check = 2, func(account) error { rival(); return nil }
	newer.Apply = func(a account, e client.Event[accountEvent]) (account, error) {
		applied++
		return balance().Apply(a, e)
	}
	state, err := client.NewAggregate(accountsIn(c), newer).Rebuild(ctx, "a")
	check(t, err)
	same(t, []any{state.Value, applied}, []any{account{7}, 4})
}
