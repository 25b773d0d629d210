package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type accountProjection = client.Projection[accountEvent]

// balances adds each deposit to its account's counter, and to a shared one.
func balances(c *client.Client, collection string, after func(*client.Tx, client.Event[accountEvent]) error) *accountProjection {
	sums := client.NewCollection[int](c, collection)
	return accountsIn(c).Projection(collection, func(tx *client.Tx, e client.Event[accountEvent]) error {
		for _, sum := range sums.ManyIn(tx, e.Stream, "total") {
			sum.Put(sum.Data + amount(e))
		}
		if after == nil {
			return nil
		}
		return after(tx, e)
	})
}

func startProjection[E client.Typed](t *testing.T, p *client.Projection[E], config client.GroupConfig, options ...client.WorkOption) (stop func()) {
	check(t, p.Create(patient(t), config))
	return start(t, func(ctx context.Context) error { return p.Work(ctx, append(options, quiet)...) })
}

// depositInTurns gives each of so many accounts the amounts 1 to rounds, interleaved.
func depositInTurns(t *testing.T, c *client.Client, accounts, rounds int) (last *commands.Receipt) {
	var appends []client.Mutation
	for i := range accounts * rounds {
		appends = append(appends, accountsIn(c).Stream(strconv.Itoa(i%accounts)).Append(deposited{1 + i/accounts}))
	}
	for some := range slices.Chunk(appends, commands.MaxMutations) {
		last = commit(t, c, some...)
	}
	return last
}

func documentsOf[T any](t *testing.T, collection *client.Collection[T]) map[string]T {
	all := map[string]T{}
	for d, err := range collection.List(patient(t), "") {
		check(t, err)
		all[d.ID] = d.Data
	}
	return all
}

func TestAProjectionCountsEachEventOnceAmongManyWorkers(t *testing.T) {
	t.Parallel()
	cluster, ctx := keyloadtest.StartCluster(t, 1), patient(t)
	c := cluster.Client()
	receipt := depositInTurns(t, c, 1200, 3)
	for range 3 {
		startProjection(t, balances(cluster.Client(), "counters", nil), client.GroupConfig{})
	}
	check(t, balances(c, "counters", nil).Wait(ctx, receipt))
	want := map[string]int{"total": 7200}
	for i := range 1200 {
		want[strconv.Itoa(i)] = 6
	}
	same(t, documentsOf(t, counters(c)), want)
}

func TestAFailingEventStopsOnlyItsKey(t *testing.T) {
	t.Parallel()
	base := keyloadtest.Start(t)
	texts := func(c *client.Client) *client.Collection[[]string] { return client.NewCollection[[]string](c, "texts") }
	for name, test := range map[string]struct {
		fail func(*client.Client, *client.Tx) error
		want string
	}{
		"an error": {func(*client.Client, *client.Tx) error { return errors.New("no") }, "no"},
		"a panic":  {func(*client.Client, *client.Tx) error { panic("oh") }, "panic: oh"},
		"a bad ID": {func(c *client.Client, tx *client.Tx) error { texts(c).In(tx, ""); return nil }, "ids"},
		"a document of another type": {func(c *client.Client, tx *client.Tx) error {
			client.NewCollection[int](c, "texts").In(tx, "holder")
			return nil
		}, "FormatUnsupported"},
		"a taken value": {func(c *client.Client, tx *client.Tx) error {
			texts(c).In(tx, "rival").Put([]string{"taken"})
			return nil
		}, "/0"},
		"a large document": {func(c *client.Client, tx *client.Tx) error {
			tx.Add(texts(c).Put("large", []string{strings.Repeat("x", commands.MaxPayloadBytes)}))
			return nil
		}, "bytes"},
		"a missed expectation": {func(c *client.Client, tx *client.Tx) error {
			tx.Add(texts(c).Put("holder", nil, client.Expect(0)))
			return nil
		}, "RevisionConflict"},
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx := base.Database(name), patient(t)
			check(t, texts(c).Configure(ctx, &commands.Settings{Unique: []string{"/0"}}))
			commit(t, c, texts(c).Put("holder", []string{"taken"}))
			var mended atomic.Bool
			p := balances(c, "counters", func(tx *client.Tx, e client.Event[accountEvent]) error {
				if e.Stream == "1" && e.Revision == 2 && !mended.Load() {
					return test.fail(c, tx)
				}
				return nil
			})
			all := depositInTurns(t, c, 3, 4)
			other := commit(t, c, accountsIn(c).Stream("2").Append(deposited{100}))
			startProjection(t, p, client.GroupConfig{Retry: &commands.Retry{MaxAttempts: new(uint32(2)), Backoff: durationpb.New(5 * time.Minute)}})

			check(t, p.Wait(ctx, other))
			same(t, countsOf(t, c, "0", "1", "2", "total"), []int{10, 1, 110, 121})
			_, err := p.RetryNow(ctx, 5)
			check(t, err)
			wantError(t, p.Wait(ctx, all), client.ErrDeadEvent)
			wantError(t, p.CatchUp(ctx), client.ErrDeadEvent)
			same(t, collect(t, p.Dead(ctx), func(e client.PendingEvent[accountEvent]) string {
				if !strings.Contains(e.Error, test.want) {
					t.Errorf("the event died of %q", e.Error)
				}
				return fmt.Sprint(e.Event.Sequence, " after ", e.Attempt)
			}), []string{"5 after 2"})

			mended.Store(true)
			_, err = p.RedriveAll(ctx)
			check(t, errors.Join(err, p.Wait(ctx, all)))
			same(t, countsOf(t, c, "0", "1", "2", "total"), []int{10, 10, 110, 130})
		})
	}
}

func TestAnEventOfAnUnknownTypeStopsOnlyItsKey(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	commit(t, c, client.NewSet[client.RawEvent](c, "accounts").Stream("0").Append(client.RawEvent{Type: "New", JSON: json.RawMessage(`{}`)}))
	depositInTurns(t, c, 2, 3)
	p := balances(c, "counters", nil)
	startProjection(t, p, client.GroupConfig{})
	check(t, p.Wait(ctx, commit(t, c, accountsIn(c).Stream("1").Append(deposited{4}))))
	same(t, countsOf(t, c, "0", "1", "total"), []int{0, 10, 10})
}

func TestABatchThatLostItsLeaseCountsForNothing(t *testing.T) {
	t.Parallel()
	cluster, ctx := keyloadtest.StartCluster(t, 1), patient(t)
	c, started, resume := cluster.Client(), make(chan struct{}), make(chan struct{})
	depositInTurns(t, c, 2, 3)
	pause := sync.OnceFunc(func() { close(started); <-resume })
	slow := balances(c, "counters", func(*client.Tx, client.Event[accountEvent]) error { pause(); return nil })
	stopSlow := startProjection(t, slow, client.GroupConfig{}, client.Concurrency(1))
	<-started
	cluster.Advance(time.Minute)
	startProjection(t, balances(cluster.Client(), "counters", nil), client.GroupConfig{})
	err := slow.CatchUp(ctx)
	close(resume)
	check(t, err)
	stopSlow()
	same(t, countsOf(t, c, "0", "1", "total"), []int{6, 6, 12})
}

// An instruction tells a projection what to do with two lists.
type instruction struct {
	Do       string
	From, To int
}

func (instruction) EventType() string { return "Instruction" }

// A shelf holds lists by number. An absent one is nil.
type shelf struct {
	get func(int) []int
	put func(int, []int)
}

func (in instruction) run(s shelf, number int) {
	switch from := s.get(in.From); in.Do {
	case "add":
		s.put(in.From, append(from, number))
	case "move":
		s.put(in.To, append(s.get(in.To), from...))
		s.put(in.From, nil)
	case "follow": // Which list it reads depends on another.
		if len(from) > 0 {
			s.put(from[0]%300, append(s.get(from[0]%300), -number%300+300))
		}
	case "scribble": // Without a put, nobody may see this.
		clear(from)
	}
}

func TestABatchEqualsOneTransactionForEachEvent(t *testing.T) {
	t.Parallel()
	base := keyloadtest.Start(t)
	for seed, spread := range []int{3, 30, 300} {
		c, ctx, rng := base.Database(strconv.Itoa(seed)), patient(t), rand.New(rand.NewPCG(uint64(seed), 0))
		set, lists := client.NewSet[instruction](c, "instructions"), client.NewCollection[[]int](c, "lists")
		program, want := make([]instruction, 1000), map[string][]int{}
		for i := range program {
			program[i] = instruction{[]string{"add", "add", "move", "follow", "scribble"}[rng.IntN(5)], rng.IntN(spread), rng.IntN(spread)}
			program[i].run(shelf{
				func(n int) []int { return slices.Clone(want[strconv.Itoa(n)]) },
				func(n int, list []int) { want[strconv.Itoa(n)] = list },
			}, i+1)
		}
		maps.DeleteFunc(want, func(_ string, list []int) bool { return list == nil })
		receipt := commit(t, c, set.Stream("s").AppendAll(program))
		p := set.Projection("lists", func(tx *client.Tx, e client.Event[instruction]) error {
			e.Data.run(shelf{
				func(n int) []int { return lists.In(tx, strconv.Itoa(n)).Data },
				func(n int, list []int) {
					if d := lists.In(tx, strconv.Itoa(n)); list == nil {
						d.Delete()
					} else {
						d.Put(list)
					}
				},
			}, int(e.Revision))
			return nil
		})
		startProjection(t, p, client.GroupConfig{})
		check(t, p.Wait(ctx, receipt))
		same(t, documentsOf(t, lists), want)
	}
}

func TestAProjectionCommitsManyEventsAtOnce(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	deposit(t, c, "hot", 2000)
	// Each event has documents of its own, and names the second by the first.
	names := client.NewCollection[string](c, "names")
	for amounts := range slices.Chunk(upTo(2000), commands.MaxMutations) {
		var puts []client.Mutation
		for _, n := range amounts {
			puts = append(puts, names.Put(strconv.Itoa(n), fmt.Sprint("name-", n)))
		}
		commit(t, c, puts...)
	}
	p := balances(c, "counters", func(tx *client.Tx, e client.Event[accountEvent]) error {
		return increment(c, names.In(tx, strconv.Itoa(amount(e))).Data)(tx)
	})
	startProjection(t, p, client.GroupConfig{})
	check(t, p.CatchUp(ctx))
	same(t, countsOf(t, c, "name-1", "name-2000", "total"), []int{1, 1, 2001000})
	total, err := counters(c).Get(ctx, "total")
	if check(t, err); total.Revision > 100 {
		t.Errorf("2,000 events took %d commits", total.Revision)
	}
}

func TestASearchInAProjectionSeesEarlierEvents(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	ranks := client.NewCollection[[]uint64](c, "ranks")
	check(t, ranks.Index("all").Create(ctx, "/0"))
	deposit(t, c, "a", 4)
	p := accountsIn(c).Projection("ranks", func(tx *client.Tx, e client.Event[accountEvent]) error {
		tx.Add(ranks.Put(strconv.Itoa(amount(e)), []uint64{ranks.Index("all").CountIn(tx)}))
		return nil
	})
	startProjection(t, p, client.GroupConfig{Retry: &commands.Retry{MaxAttempts: new(uint32(1))}})
	check(t, p.CatchUp(ctx))
	same(t, documentsOf(t, ranks), map[string][]uint64{"1": {0}, "2": {1}, "3": {2}, "4": {3}})
}

func TestAProjectionIsRebuiltBesideTheLiveOneInAllPartitions(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	north, south, everywhere := c.Partition("north"), c.Partition("south"), client.GroupConfig{AllPartitions: true}
	live, rebuilt := balances(c, "old", nil), balances(c, "counters", nil)
	stopLive := startProjection(t, live, everywhere)
	depositInTurns(t, north, 2, 3)
	receipt := depositInTurns(t, south, 1, 100)
	wantError(t, live.Partition("north").Wait(ctx, commit(t, c.Partition("west"), accountsIn(c.Partition("west")).Stream("0").Append(deposited{1}))), commands.Validation)
	check(t, live.Partition("south").Wait(ctx, receipt))
	same(t, documentsOf(t, client.NewCollection[int](south, "old")), map[string]int{"0": 5050, "total": 5050})

	check(t, rebuilt.Create(ctx, everywhere))
	impatient, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	wantError(t, rebuilt.CatchUp(impatient), context.DeadlineExceeded)
	startProjection(t, rebuilt, everywhere)
	check(t, rebuilt.CatchUp(ctx))
	same(t, documentsOf(t, counters(north)), map[string]int{"0": 6, "1": 6, "total": 12})
	same(t, documentsOf(t, counters(south)), map[string]int{"0": 5050, "total": 5050})
	same(t, documentsOf(t, counters(c)), map[string]int{})

	stopLive()
	check(t, errors.Join(live.Delete(ctx), client.NewCollection[int](c, "old").Drop(ctx)))
	same(t, documentsOf(t, client.NewCollection[int](south, "old")), map[string]int{})
	wantError(t, live.Work(ctx, quiet), commands.NotFound)
}
