package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func counters(c *client.Client) *client.Collection[int] {
	return client.NewCollection[int](c, "counters")
}

func increment(c *client.Client, ids ...string) func(*client.Tx) error {
	return func(tx *client.Tx) error {
		for _, id := range ids {
			counter := counters(c).In(tx, id)
			counter.Put(counter.Data + 1)
		}
		return nil
	}
}

func countsOf(t *testing.T, c *client.Client, ids ...string) (counts []int) {
	t.Helper()
	documents, err := counters(c).GetMany(patient(t), ids...)
	check(t, err)
	for _, d := range documents {
		counts = append(counts, d.Data)
	}
	return counts
}

func TestCallersOnSharedCountersTakeTurns(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	var runs atomic.Int32
	var callers sync.WaitGroup
	for i := range 100 {
		ids := [][]string{{"a"}, {"a", "b"}, {"b", "a"}, {"b"}}[i%4]
		callers.Go(func() {
			for range 3 {
				if _, err := c.Transact(ctx, "", func(tx *client.Tx) error { runs.Add(1); return increment(c, ids...)(tx) }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	same(t, countsOf(t, c, "a", "b"), []int{225, 225})
	if runs.Load() > 4*300 { // A free-for-all takes over twenty runs for each.
		t.Errorf("300 transactions took %d runs", runs.Load())
	}
}

func TestCallersOfSeveralProgramsAllGetThrough(t *testing.T) {
	t.Parallel()
	cluster, ctx := keyloadtest.StartCluster(t, 1), patient(t)
	var callers sync.WaitGroup
	for range 10 {
		c := cluster.Client()
		for range 10 {
			callers.Go(func() {
				if _, err := c.Transact(ctx, "", increment(c, "a")); err != nil {
					t.Error(err)
				}
			})
		}
	}
	callers.Wait()
	same(t, countsOf(t, cluster.Client(), "a"), []int{100})
}

func TestATransactionRunsAgainIfAnythingThatItReadHasChanged(t *testing.T) {
	t.Parallel()
	base := keyloadtest.Start(t)
	users := func(c *client.Client) *client.Collection[[]string] { return client.NewCollection[[]string](c, "users") }
	for name, rival := range map[string]func(*client.Client) []client.Mutation{
		"a put":    func(c *client.Client) []client.Mutation { return []client.Mutation{counters(c).Put("present", 2)} },
		"an erase": func(c *client.Client) []client.Mutation { return []client.Mutation{counters(c).Erase("present")} },
		"a create": func(c *client.Client) []client.Mutation { return []client.Mutation{counters(c).Put("absent", 1)} },
		"an append": func(c *client.Client) []client.Mutation {
			return []client.Mutation{accountsIn(c).Stream("a").Append(deposited{1})}
		},
		"a new generation": func(c *client.Client) []client.Mutation {
			return []client.Mutation{accountsIn(c).Stream("a").Delete(), accountsIn(c).Stream("a").Append(deposited{7})}
		},
		"a taken value": func(c *client.Client) []client.Mutation {
			return []client.Mutation{users(c).Put("bo", []string{"free"})}
		},
		"a freed value": func(c *client.Client) []client.Mutation { return []client.Mutation{users(c).Delete("ada")} },
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx, runs := base.Database(name), patient(t), 0
			check(t, users(c).Configure(ctx, &commands.Settings{Unique: []string{"/0"}}))
			commit(t, c, counters(c).Put("present", 1), users(c).Put("ada", []string{"taken"}), accountsIn(c).Stream("a").Append(deposited{1}))
			_, err := c.Transact(ctx, name, func(tx *client.Tx) error {
				counters(c).ManyIn(tx, "present", "absent")
				client.NewAggregate(accountsIn(c), balance()).In(tx, "a")
				users(c).FindIn(tx, "/0", "free")
				users(c).FindIn(tx, "/0", "taken")
				if runs++; runs == 1 {
					commit(t, c, rival(c)...)
				}
				tx.Add(counters(c).Put("runs", runs))
				return nil
			})
			check(t, err)
			same(t, countsOf(t, c, "runs"), []int{2})
		})
	}
}

func TestATransactionReadsItsOwnWrites(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	accounts := client.NewAggregate(accountsIn(c), balance())
	deposit(t, c, "a", 2)
	commit(t, c, counters(c).Put("x", 10))
	_, err := c.Transact(ctx, "", func(tx *client.Tx) error {
		from, to := counters(c).In(tx, "x"), counters(c).In(tx, "x")
		from.Put(from.Data - 3)
		to.Put(to.Data + 4)
		same(t, string(client.NewCollection[json.RawMessage](c, "counters").In(tx, "x").Data), "11")

		tx.Add(counters(c).Put("y", 5))
		y := counters(c).In(tx, "y")
		same(t, []any{y.Data, y.Exists, y.Revision}, []any{5, true, uint64(0)})
		y.Delete()
		y.Delete()
		same(t, []any{y.Data, y.Exists}, []any{0, false})

		tx.Add(accountsIn(c).Stream("a").Append(deposited{10}))
		a := accounts.In(tx, "a")
		a.Append(withdrawn{1})
		same(t, []any{accounts.In(tx, "a").State, a.Revision}, []any{account{12}, uint64(4)})
		tx.Add(accountsIn(c).Stream("a").Delete())
		a.Append(deposited{6})
		same(t, []any{a.State, a.Revision}, []any{account{6}, uint64(1)})
		return nil
	})
	check(t, err)
	same(t, countsOf(t, c, "x", "y"), []int{11, 0})
	state, err := accounts.Load(ctx, "a")
	check(t, err)
	same(t, state.Value, account{6})
}

func TestATransactionHasOneOutcome(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	first, err := c.Transact(ctx, "once", increment(c, "a"))
	check(t, err)
	again, err := c.Transact(ctx, "once", func(tx *client.Tx) error {
		t.Errorf("it went on, and saw %d", counters(c).In(tx, "a").Data)
		return nil
	})
	check(t, err)
	same(t, proto.Equal(again, first), true)

	_, err = c.Partition("p").Transact(ctx, "once", increment(c.Partition("p"), "a"))
	wantError(t, err, commands.Conflict)
	_, err = c.Commit(ctx, "plain", counters(c).Put("b", 1))
	check(t, err)
	_, err = c.Transact(ctx, "plain", increment(c, "a"))
	wantError(t, err, commands.Conflict)

	_, err = c.Transact(ctx, "later", func(tx *client.Tx) error { _ = increment(c, "a")(tx); return errOverdrawn })
	wantError(t, err, errOverdrawn)
	_, err = c.Transact(ctx, "later", increment(c, "a"))
	check(t, err)
	same(t, countsOf(t, c, "a"), []int{2})
}

func TestNoDecisionStandsOnMixedReads(t *testing.T) {
	t.Parallel()
	base := keyloadtest.Start(t)
	for name, onImbalance := range map[string]func(*client.Client, *client.Tx) error{
		"an error":   func(*client.Client, *client.Tx) error { return errOverdrawn },
		"no write":   func(*client.Client, *client.Tx) error { return nil },
		"a panic":    func(*client.Client, *client.Tx) error { panic("money is missing") },
		"a bad read": func(c *client.Client, tx *client.Tx) error { counters(c).In(tx, ""); return nil },
		"a refusal":  func(c *client.Client, tx *client.Tx) error { tx.Add(counters(c).Delete("absent")); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			c := base.Database(name)
			commit(t, c, counters(c).Put("a", 10), counters(c).Put("b", 0))
			transfer := sync.OnceFunc(func() { commit(t, c, counters(c).Put("a", 0), counters(c).Put("b", 10)) })
			var sums []int
			receipt, err := c.Transact(patient(t), name, func(tx *client.Tx) error {
				a := counters(c).In(tx, "a")
				transfer()
				if sums = append(sums, a.Data+counters(c).In(tx, "b").Data); sums[len(sums)-1] != 10 {
					return onImbalance(c, tx)
				}
				return nil
			})
			check(t, err)
			same(t, []any{sums, receipt == nil}, []any{[]int{20, 10}, true})
		})
	}
}

func TestAPanicOnSoundReadsGoesOn(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	defer func() { same(t, recover(), "a bug") }()
	_, _ = c.Transact(patient(t), "", func(tx *client.Tx) error {
		counters(c).In(tx, "a")
		commit(t, c, counters(c).Put("other", 1))
		counters(c).In(tx, "b")
		panic("a bug")
	})
}

func TestATransactionEndsAtWhatItCannotDo(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	accounts := client.NewAggregate(accountsIn(c), balance())
	commit(t, c, client.NewCollection[string](c, "counters").Put("text", "x"))
	var many []string
	for i := range commands.MaxMutations + 1 {
		many = append(many, fmt.Sprint(i))
	}
	for want, use := range map[string]func(*client.Tx){
		"where *int has a int":          func(tx *client.Tx) { counters(c).In(tx, "text") },
		"both from the same client":     func(tx *client.Tx) { counters(c.Partition("p")).In(tx, "a") },
		"search before you write":       func(tx *client.Tx) { counters(c).FindIn(tx, "/n", 1) },
		"SkipKnown":                     func(tx *client.Tx) { accounts.In(tx, "a").Append(deposited{1}, client.SkipKnown()) },
		"a mutation is empty":           func(tx *client.Tx) { tx.Add(client.Mutation{}) },
		"has 1001 reads and 1 writes":   func(tx *client.Tx) { counters(c).ManyIn(tx, many...) },
		"must be 1 to 256 bytes long":   func(tx *client.Tx) { defer func() { _ = recover() }(); counters(c).In(tx, "") },
		"the document is at 0, not at ": func(tx *client.Tx) { tx.Add(counters(c).Check("b", 9)) },
	} {
		_, err := c.Transact(ctx, "id", func(tx *client.Tx) error { tx.Add(counters(c).Put("a", 1)); use(tx); return nil })
		if !errors.As(err, new(*commands.Problem)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	same(t, countsOf(t, c, "a"), []int{0})
}

func TestAHandlersLostRaceCostsNoAttempt(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	queue := client.NewQueue[int](c, "q")
	check(t, queue.Configure(ctx, &commands.Settings{Retry: &commands.Retry{MaxAttempts: new(uint32(1))}}))
	for i := range 101 {
		commit(t, c, queue.Enqueue(i, client.Key(fmt.Sprint(i%20))))
	}
	var handled atomic.Int32
	check(t, queue.Work(ctx, func(_ context.Context, job *client.Job[int]) error {
		handled.Add(1)
		job.WithAck(counters(c).Put(job.ID, 1))
		job.WithTransaction(increment(c, "shared"))
		job.WithTransaction(func(tx *client.Tx) error {
			if job.Data == 100 {
				return errOverdrawn
			}
			return increment(c, job.ID, "other")(tx)
		})
		return nil
	}, client.UntilIdle(), client.Logger(slog.New(slog.DiscardHandler))))
	total := 0
	for d, err := range counters(c).List(ctx, "") {
		check(t, err)
		total += d.Data
	}
	same(t, []any{handled.Load(), countsOf(t, c, "shared", "other"), total}, []any{int32(101), []int{100, 100}, 400})
	same(t, collect(t, queue.List(ctx, "dead"), func(m client.Message[int]) string { return m.Error }), []string{"overdrawn"})
}

func TestAHandlersTransactionGoesWithItsAck(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	queue := client.NewQueue[int](c, "q")
	commit(t, c, queue.Enqueue(1, client.ID("m")))
	check(t, queue.Work(patient(t), func(_ context.Context, job *client.Job[int]) error {
		commit(t, c, queue.Cancel("m"))
		job.WithTransaction(increment(c, "a"))
		return nil
	}, client.UntilIdle(), client.Logger(slog.New(slog.DiscardHandler))))
	same(t, countsOf(t, c, "a"), []int{0})
}
