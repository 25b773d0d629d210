package client_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/protocodec"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// counting returns a reducer that counts the events that it is given.
func counting(reducer client.Reducer[account, accountEvent], applied *int) client.Reducer[account, accountEvent] {
	apply := reducer.Apply
	reducer.Apply = func(a account, e client.Event[accountEvent]) (account, error) { *applied++; return apply(a, e) }
	return reducer
}

func TestTwoVersionsOfAReducerEachKeepTheirSnapshot(t *testing.T) {
	t.Parallel()
	c, ctx, applied := keyloadtest.Start(t), patient(t), 0
	older := counting(balance(), &applied)
	older.SnapshotEvery = 100
	newer := older
	newer.StateSchema, newer.MaxEvents = 2, 1000
	old, current := client.NewAggregate(accountsIn(c), older), client.NewAggregate(accountsIn(c), newer)
	for range 11 { // More than one replay holds.
		commit(t, c, accountsIn(c).Stream("a").AppendAll(slices.Repeat([]accountEvent{deposited{1}}, 1000)))
	}
	var counts []int
	for _, aggregate := range []*client.Aggregate[account, accountEvent]{old, current, old, current} {
		applied = 0
		_, err := aggregate.Execute(ctx, "", "a", depositOne)
		check(t, err)
		counts = append(counts, applied)
	}
	same(t, counts, []int{11_000, 11_001, 2, 2})
	_, err := current.LoadFromStart(ctx, "a")
	wantError(t, err, commands.BudgetExceeded)
	state, err := current.Rebuild(ctx, "a")
	check(t, err)
	same(t, state.Value, account{11_004})
}

func TestAReducerPassesOverUnknownEventsUntilItKnowsThem(t *testing.T) {
	t.Parallel()
	c, ctx, lenient := keyloadtest.Start(t), patient(t), balance()
	lenient.SkipUnknown = true
	stream, deposits := accountsIn(c).Stream("a"), client.NewSet[accountEvent](c, "accounts", deposited{})
	commit(t, c, stream.AppendAll([]accountEvent{deposited{5}, withdrawn{2}}))
	_, err := client.NewAggregate(deposits, balance()).Load(ctx, "a")
	wantError(t, err, commands.FormatUnsupported)

	old := client.NewAggregate(deposits, lenient)
	for range 2 { // The second snapshot starts from the first.
		state, err := old.Load(ctx, "a")
		check(t, err)
		same(t, []any{state.Value, state.Revision}, []any{account{5}, uint64(2)})
		commit(t, c, old.StoreSnapshot("a", state))
	}
	state, err := client.NewAggregate(accountsIn(c), lenient).Load(ctx, "a")
	check(t, err)
	same(t, state.Value, account{3})

	commit(t, c, stream.Append(depositedV2{100}))
	_, err = old.Load(ctx, "a")
	wantError(t, err, commands.FormatUnsupported)
}

func TestAReducerPassesOverErasedEvents(t *testing.T) {
	t.Parallel()
	c, ctx, lenient := keyloadtest.Start(t), patient(t), balance()
	lenient.SkipErased = true
	deposit(t, c, "a", 3)
	commit(t, c, accountsIn(c).Stream("a").Erase(2, 2))
	state, err := client.NewAggregate(accountsIn(c), lenient).Load(ctx, "a")
	check(t, err)
	same(t, []any{state.Value, state.Revision}, []any{account{4}, uint64(3)})
}

type paidIn struct{ Euros int }

func (paidIn) EventType() string { return "PaidIn" }

func TestUpcastersLiftOldEventsInAChain(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	commit(t, c, client.NewSet[accountEvent](c, "accounts", paidIn{}, deposited{}, depositedV2{}).Stream("a").
		AppendAll([]accountEvent{paidIn{1}, deposited{2}, depositedV2{300}}))
	first := client.Upcast(func(e paidIn) deposited { return deposited{e.Euros} })
	second := client.Upcast(func(e deposited) depositedV2 { return depositedV2{100 * e.Amount} })
	current := client.NewSet[depositedV2](c, "accounts")
	same(t, collect(t, current.Upcasting(first, second).Stream("a").Read(ctx), func(e client.Event[depositedV2]) int { return e.Data.Cents }), []int{100, 200, 300})

	back := client.Upcast(func(e deposited) paidIn { return paidIn{e.Amount} })
	for _, set := range []*client.Set[depositedV2]{current, current.Upcasting(first), current.Upcasting(first, back)} {
		wantError(t, firstError(set.Stream("a").Read(ctx)), commands.FormatUnsupported)
	}
}

func TestADecisionsEventsTakeHeaders(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	_, err := client.NewAggregate(accountsIn(c), balance()).Execute(ctx, "", "a", func(a account) (client.Decision[accountEvent], error) {
		decision, _ := depositOne(a)
		decision.Options = []client.AppendOption{client.Headers(map[string]string{"by": "ada"})}
		return decision, nil
	})
	check(t, err)
	same(t, collect(t, accountsIn(c).Stream("a").Read(ctx), func(e client.Event[accountEvent]) string { return string(e.Headers) }), []string{`{"by":"ada"}`})
}

func TestACodecCarriesProtobufMessages(t *testing.T) {
	t.Parallel()
	plain, ctx := keyloadtest.Start(t), patient(t)
	message := &structpb.ListValue{Values: []*structpb.Value{structpb.NewStringValue("a")}}
	c := plain.Codec(protocodec.Codec{})
	queue, documents := client.NewQueue[*structpb.ListValue](c, "q"), client.NewCollection[*wrapperspb.Int64Value](c, "c")
	commit(t, c, queue.Enqueue(message), documents.Put("d", wrapperspb.Int64(1<<60)), client.NewCollection[account](c, "c").Put("e", account{1}))

	var got *structpb.ListValue
	check(t, queue.Work(ctx, func(_ context.Context, job *client.Job[*structpb.ListValue]) error { got = job.Data; return nil }, client.UntilIdle()))
	same(t, proto.Equal(got, message), true)
	document, err := documents.Get(ctx, "d")
	check(t, err)
	same(t, document.Data.GetValue(), 1<<60)
	same(t, collect(t, client.NewCollection[json.RawMessage](c, "c").List(ctx, ""), func(d client.Document[json.RawMessage]) string { return string(d.Data) }),
		[]string{`"1152921504606846976"`, `{"Balance":1}`})

	// This message has a oneof, and no JSON methods of its own.
	_, err = plain.Commit(ctx, "", client.NewQueue[*grpc_reflection_v1.ServerReflectionRequest](plain, "q").Enqueue(listServices))
	wantError(t, err, commands.Validation)

	type event = protocodec.Event[*grpc_reflection_v1.ServerReflectionRequest]
	stream := client.NewSet[client.Typed](plain, "s", event{}).Stream("a")
	commit(t, plain, stream.Append(event{Message: listServices}))
	same(t, collect(t, stream.Read(ctx), func(e client.Event[client.Typed]) string {
		return e.Type + " " + e.Data.(event).Message.GetListServices()
	}), []string{"grpc.reflection.v1.ServerReflectionRequest all"})
}

var listServices = &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{ListServices: "all"}}

func TestPagesOfEventsAndStreamsAreTyped(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	deposit(t, c, "a", 3)
	deposit(t, c, "b", 1)
	stream := accountsIn(c).Stream("a")
	first, err := stream.PageBackward(ctx, 2, "")
	check(t, err)
	last, err := stream.PageBackward(ctx, 2, first.Cursor)
	check(t, err)
	same(t, []any{first.Items[0].Data, first.Items[1].Data, len(last.Items), last.Items[0].Data, last.Cursor}, []any{deposited{3}, deposited{2}, 1, deposited{1}, ""})
	_, err = stream.Page(ctx, -1, "")
	wantError(t, err, commands.BudgetExceeded)

	queue, group := client.NewQueue[int](c, "q"), stream.Group("g")
	commit(t, c, queue.Enqueue(1), queue.Enqueue(2))
	messages, err := queue.ListPage(ctx, "ready", 1, "")
	check(t, err)
	messages, err = queue.ListPage(ctx, "ready", 1, messages.Cursor)
	check(t, err)
	same(t, []string{string(messages.Items[0].Data), messages.Cursor}, []string{"2", ""})
	check(t, group.Create(ctx, client.GroupConfig{}))
	_, err = client.Call(ctx, c, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: "g", Claiming: &commands.Claiming{Max: 3}})
	check(t, err)
	leased, err := group.ListPage(ctx, "leased", 2, "")
	check(t, err)
	same(t, []any{len(leased.Items), leased.Cursor != ""}, []any{2, true})

	streams, err := accountsIn(c).StreamsPage(ctx, "", 1, "")
	check(t, err)
	streams, err = accountsIn(c).StreamsPage(ctx, "", 1, streams.Cursor)
	check(t, err)
	same(t, streams, client.Page[client.StreamInfo]{Items: []client.StreamInfo{{Stream: "b", Head: client.Head{Generation: 1, FirstRevision: 1, Revision: 1}}}})
}
