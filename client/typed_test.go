package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

type accountEvent interface{ EventType() string }

type (
	deposited   struct{ Amount int }
	depositedV2 struct{ Cents int }
	withdrawn   struct{ Amount int }
)

func (deposited) EventType() string       { return "Deposited" }
func (depositedV2) EventType() string     { return "Deposited" }
func (depositedV2) SchemaVersion() uint32 { return 2 }
func (withdrawn) EventType() string       { return "Withdrawn" }

func accountsIn(c *client.Client) *client.Set[accountEvent] {
	return client.NewSet[accountEvent](c, "accounts", deposited{}, depositedV2{}, withdrawn{})
}

func commit(t *testing.T, c *client.Client, mutations ...client.Mutation) *commands.Receipt {
	t.Helper()
	receipt, err := c.Commit(patient(t), "", mutations...)
	check(t, err)
	return receipt
}

func collect[T, F any](t *testing.T, all iter.Seq2[T, error], field func(T) F) (fields []F) {
	t.Helper()
	for item, err := range all {
		check(t, err)
		fields = append(fields, field(item))
	}
	return fields
}

func firstError[T any](all iter.Seq2[T, error]) error {
	for _, err := range all {
		if err != nil {
			return err
		}
	}
	return nil
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i + 1
	}
	return numbers
}

// deposit appends the amounts 1 to n.
func deposit(t *testing.T, c *client.Client, stream string, n int) {
	t.Helper()
	for amounts := range slices.Chunk(upTo(n), commands.MaxEvents) {
		var events []accountEvent
		for _, amount := range amounts {
			events = append(events, deposited{amount})
		}
		commit(t, c, accountsIn(c).Stream(stream).AppendAll(events))
	}
}

func amount(e client.Event[accountEvent]) int { return e.Data.(deposited).Amount }

func TestCollection(t *testing.T) {
	t.Parallel()
	type user struct{ Email string }
	c, ctx := keyloadtest.Start(t), patient(t)
	users := client.NewCollection[user](c, "users")
	check(t, users.Configure(ctx, &commands.Settings{Unique: []string{"/Email"}}))
	commit(t, c, users.Put("a", user{"a&b@example.com"}, client.Expect(0)), users.Put("b", user{"b@example.com"}), users.Delete("b", client.Expect(1)))

	found, err := users.Find(ctx, "/Email", "a&b@example.com")
	check(t, err)
	same(t, []any{found.ID, found.Revision, found.Data}, []any{"a", uint64(1), user{"a&b@example.com"}})
	_, err = users.Get(ctx, "b")
	wantError(t, err, commands.NotFound)

	_, err = c.Commit(ctx, "stale", users.Put("c", user{"c"}), users.Put("a", user{}, client.Expect(0)))
	wantError(t, err, commands.RevisionConflict)
	problem, _ := errors.AsType[*commands.Problem](err)
	same(t, []uint64{uint64(problem.GetMutation()), problem.GetCurrentRevision()}, []uint64{1, 1})
	_, err = c.Receipt(ctx, "stale")
	wantError(t, err, commands.RevisionConflict)

	raw := client.NewCollection[json.RawMessage](c, "users")
	commit(t, c, raw.Put("odd", []byte(`{"z":"\u00e9<","Email":12345678901234567890.10}`)))
	odd, err := raw.Get(ctx, "odd")
	check(t, err)
	same(t, string(odd.Data), `{"z":"\u00e9<","Email":12345678901234567890.10}`)
	_, err = client.NewCollection[struct{ Email int }](c, "users").Get(ctx, "odd")
	if !errors.Is(err, commands.FormatUnsupported) || strings.Contains(err.Error(), "12345") {
		t.Errorf("got %v, want FormatUnsupported without the value", err)
	}
}

func TestBadMutationsAreRefused(t *testing.T) {
	t.Parallel()
	c := keyloadtest.Start(t)
	numbers, stream := client.NewCollection[any](c, "numbers"), accountsIn(c).Stream("a")
	for hint, mutation := range map[string]client.Mutation{
		"0 IDs for 1 items":    client.NewQueue[int](c, "q").Enqueue(1, client.ID()),
		"chan int":             stream.Append(deposited{}, client.Headers(make(chan int))),
		"unsupported type":     numbers.Put("a", func() {}),
		"1 IDs for 2 items":    stream.AppendAll([]accountEvent{deposited{}, deposited{}}, client.ID("x")),
		"is not declared":      stream.Append(client.RawEvent{Type: "Other"}),
		"is nil":               stream.Append(nil),
		"from the same client": client.NewCollection[int](c.Partition("other"), "numbers").Put("a", 1),
	} {
		_, err := c.Commit(patient(t), "", numbers.Put("first", 1), mutation)
		if !errors.Is(err, commands.Validation) || commands.AsProblem(err).GetMutation() != 1 || !strings.Contains(err.Error(), hint) {
			t.Errorf("got %v, want Validation with %q", err, hint)
		}
	}
	_, err := numbers.Get(patient(t), "first")
	wantError(t, err, commands.NotFound)
	commit(t, c.Partition("default"), numbers.Put("first", 1))
}

func TestTypedEvents(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	stream, occurred := accountsIn(c).Stream("a"), time.Unix(1e9, 0).UTC()
	commit(t, c,
		stream.AppendAll([]accountEvent{deposited{1}, depositedV2{200}}, client.ID("e1", "e2"), client.Expect(0), client.Generation(1)),
		stream.Append(deposited{1}, client.ID("e1"), client.SkipKnown()),
		stream.Append(withdrawn{3}, client.ID("e3"), client.Headers(map[string]int{"h": 1}), client.Occurred(occurred)),
		stream.Erase(1, 1))
	same(t, collect(t, stream.Read(ctx), func(e client.Event[accountEvent]) string {
		return fmt.Sprintf("%s %#v %s %v %v", e.Id, e.Data, e.Headers, e.Erased, e.Occurred.AsTime().Equal(occurred))
	}), []string{
		"e1 <nil>  true false",
		"e2 client_test.depositedV2{Cents:200}  false false",
		`e3 client_test.withdrawn{Amount:3} {"h":1} false true`,
	})
	wantError(t, firstError(client.NewSet[accountEvent](c, "accounts", deposited{}, withdrawn{}).Stream("a").Read(ctx)), commands.FormatUnsupported)
	same(t, collect(t, client.NewSet[client.RawEvent](c, "accounts").Stream("a").ReadAfter(ctx, 2), func(e client.Event[client.RawEvent]) client.RawEvent { return e.Data }),
		[]client.RawEvent{{Type: "Withdrawn", Version: 1, JSON: []byte(`{"Amount":3}`)}})

	commit(t, c, stream.Purge(2))
	wantError(t, firstError(stream.ReadAfter(ctx, 1)), commands.HistoryUnavailable)
	same(t, commit(t, c, stream.Delete(client.Expect(3))).Results[0].GetGeneration(), 2)

	topic := client.NewTopic[*withdrawn](c, "t")
	commit(t, c, topic.Publish(&withdrawn{7}, client.Key("k")))
	for e, err := range topic.Follow(ctx, 0) {
		check(t, err)
		same(t, []any{e.Key, e.Data}, []any{"k", &withdrawn{7}})
		break
	}
}

func TestIteratorsCrossPages(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	accounts, want := accountsIn(c), upTo(2100)
	deposit(t, c, "a", len(want))
	same(t, collect(t, accounts.Stream("a").Read(ctx), amount), want)
	same(t, collect(t, accounts.Stream("a").ReadAfter(ctx, 50), amount), want[50:])
	same(t, collect(t, accounts.Events(ctx, 50), amount), want[50:])
	backward := collect(t, accounts.Stream("a").ReadBackward(ctx), amount)
	slices.Reverse(backward)
	same(t, backward, want)

	documents, queue := client.NewCollection[int](c, "d"), client.NewQueue[int](c, "q")
	for numbers := range slices.Chunk(want[:1100], 300) {
		var mutations []client.Mutation
		for _, n := range numbers {
			name := fmt.Sprintf("n%04d", n)
			mutations = append(mutations, documents.Put(name, n), queue.Enqueue(n), accounts.Stream(name).Append(deposited{}))
		}
		commit(t, c, mutations...)
	}
	same(t, collect(t, documents.List(ctx, ""), func(d client.Document[int]) int { return d.Data }), want[:1100])
	same(t, len(collect(t, accounts.Streams(ctx, "n"), func(s client.StreamInfo) string { return s.Stream })), 1100)
	same(t, len(collect(t, queue.List(ctx, "ready"), func(m client.Message[int]) string { return m.ID })), 1100)
	same(t, len(collect(t, client.Pages(ctx, c, commands.OpListDocuments, &commands.ListDocumentsRequest{Collection: "d"}), (*commands.DocumentList).GetMore)), 11)
}

func TestJobsLargerThanOneCommand(t *testing.T) {
	t.Parallel()
	const events = 2*commands.MaxWork + 500
	c, ctx := keyloadtest.Start(t), patient(t)
	stream, log := accountsIn(c).Stream("a"), &commands.Log{Set: "accounts", Stream: "a"}
	deposit(t, c, "a", events)

	_, err := c.Erase(ctx, "", &commands.Erase{Log: log, From: new(uint64(2)), Through: new(uint64(events - 1))})
	check(t, err)
	kept := collect(t, stream.Read(ctx), func(e client.Event[accountEvent]) accountEvent { return e.Data })
	same(t, slices.DeleteFunc(kept, func(e accountEvent) bool { return e == nil }), []accountEvent{deposited{1}, deposited{events}})

	purged, err := c.Purge(ctx, "", &commands.Purge{Log: log, Through: commands.MaxWork + 100})
	check(t, err)
	same(t, purged.Results[0].GetFirstRevision(), commands.MaxWork+101)

	_, err = c.DeleteStream(ctx, "", &commands.DeleteStream{Set: "accounts", Stream: "a", ExpectedRevision: new(uint64(1))})
	wantError(t, err, commands.RevisionConflict)
	deletion := &commands.DeleteStream{Set: "accounts", Stream: "a"}
	first, err := c.DeleteStream(ctx, "delete", deletion)
	check(t, err)
	deposit(t, c, "a", 3)
	again, err := c.DeleteStream(ctx, "delete", deletion)
	check(t, err)
	same(t, []uint64{again.Stamp.Position, again.Results[0].GetGeneration()}, []uint64{first.Stamp.Position, 2})
	same(t, collect(t, stream.Read(ctx), amount), []int{1, 2, 3})
}

func TestConsumeWaitsForNewPartitions(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	feed, seen := client.NewFeed(c, "f"), make(chan string)
	_, err := feed.Open(ctx, &commands.Source{Set: "accounts"})
	check(t, err)
	go func() {
		defer close(seen)
		_ = feed.Consume(ctx, 10, func(_ context.Context, events []*commands.Event) error {
			seen <- events[0].Partition
			return nil
		})
	}()
	for _, partition := range []string{"x", "y", "x"} {
		deposit(t, c.Partition(partition), "a", 1)
		same(t, <-seen, partition)
	}
}

func TestFeed(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	deposit(t, c.Partition("x"), "a", 3)
	deposit(t, c.Partition("y"), "a", 2)
	feed := client.NewFeed(c, "f")
	_, err := feed.Open(ctx, &commands.Source{Set: "accounts"})
	check(t, err)

	var seen []string
	enough := errors.New("enough")
	wantError(t, feed.Consume(ctx, 2, func(_ context.Context, events []*commands.Event) error {
		for _, e := range events {
			seen = append(seen, fmt.Sprint(e.Partition, e.Revision))
		}
		if len(seen) == 5 {
			return enough
		}
		return nil
	}), enough)
	same(t, seen, []string{"x1", "x2", "x3", "y1", "y2"})

	var offers int
	for offer, err := range feed.Tail(ctx) {
		if offers++; offers == 2 {
			wantError(t, err, commands.TokenInvalidated)
			continue
		}
		check(t, err)
		same(t, string(offer.Events[0].Data), `{"Amount":2}`)
		check(t, feed.Ack(ctx, offer))
		deposit(t, c.Partition("z"), "a", 1)
		_, err = feed.Refresh(ctx)
		check(t, err)
	}
	same(t, offers, 2)
	check(t, feed.Release(ctx))
}

func TestAnEmptyStreamNameSelectsNoOtherStream(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	deposit(t, c, "a", 1)
	unnamed := accountsIn(c).Stream("")
	wantError(t, unnamed.Group("g").Create(ctx, client.GroupConfig{}), commands.Validation)
	var first error
	for _, first = range unnamed.Follow(ctx, 0) {
		break
	}
	wantError(t, first, commands.Validation)
	for event, err := range accountsIn(c).Follow(ctx, 0) {
		check(t, err)
		same(t, event.Stream, "a")
		break
	}
}

func TestHandlesDescribeTheirState(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	accounts, queue, due := accountsIn(c), client.NewQueue[int](c, "q"), time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	deposit(t, c, "a", 3)
	commit(t, c, accounts.Stream("a").Purge(1),
		queue.Enqueue(7, client.ID("later"), client.Key("k"), client.Due(due), client.Headers(map[string]int{"h": 1})),
		client.NewQueue[string](c, "q").Enqueue("no number"))

	head, err := accounts.Stream("a").Head(ctx)
	check(t, err)
	same(t, head, client.Head{Generation: 1, FirstRevision: 2, Revision: 3})
	same(t, collect(t, accounts.Streams(ctx, ""), itself), []client.StreamInfo{{Stream: "a", Head: head}})

	once := &commands.Retry{MaxAttempts: new(uint32(1))}
	check(t, queue.Configure(ctx, &commands.Settings{Retry: once}))
	check(t, queue.Work(ctx, func(context.Context, *client.Job[int]) error { return nil }, client.UntilIdle(), quiet))
	info, err := queue.Info(ctx)
	check(t, err)
	same(t, info, client.QueueInfo{Scheduled: 1, Dead: 1})
	scheduled := collect(t, queue.List(ctx, "scheduled"), itself)
	same(t, scheduled, []client.Message[int]{{ID: "later", Key: "k", Data: []byte("7"), Headers: []byte(`{"h":1}`), Due: due}})
	number, err := scheduled[0].Decode()
	check(t, err)
	same(t, number, 7)
	undecodable := collect(t, queue.List(ctx, "dead"), itself)[0]
	_, err = undecodable.Decode()
	wantError(t, err, commands.FormatUnsupported)
	same(t, []any{string(undecodable.Data), undecodable.Attempt, undecodable.Error}, []any{`"no number"`, uint32(1), err.Error()})

	group := accounts.Group("g")
	check(t, group.Create(ctx, client.GroupConfig{Types: []string{"Deposited"}, Retry: once}))
	check(t, group.Work(ctx, func(context.Context, *client.Job[accountEvent]) error { return errors.New("no") }, client.UntilIdle(), quiet))
	dead := collect(t, group.Dead(ctx), itself)[0]
	event, err := dead.Decode()
	check(t, err)
	same(t, []any{event, dead.Event.Revision, dead.Attempt, dead.Error}, []any{deposited{2}, uint64(2), uint32(1), "no"})
	status, err := group.Info(ctx)
	check(t, err)
	same(t, []any{status.Lag, status.Dead, status.Paused, status.Config.Types}, []any{uint64(2), uint64(1), false, []string{"Deposited"}})

	coverage, err := client.NewFeed(c, "f").Open(ctx, &commands.Source{Set: "accounts"})
	check(t, err)
	same(t, coverage, client.Coverage{Revision: 1, Sources: []client.CoveredSource{{Partition: "default", Set: "accounts"}}})
}

func itself[T any](item T) T { return item }
