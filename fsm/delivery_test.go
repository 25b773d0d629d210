package fsm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/store"
)

func newOffice(t testing.TB) *office {
	o := &office{replica: newReplica(t, t.TempDir())}
	t.Cleanup(o.close)
	return o
}

// enqueueMany adds copies of a message to queue q.
func (o *office) enqueueMany(count int, m func(i int) *commands.Enqueue) {
	for done := 0; done < count; {
		var mutations []*commands.Mutation
		for size := 0; done < count && len(mutations) < commands.MaxMutations && size < 4<<20; done++ {
			mutations = append(mutations, &commands.Mutation{Enqueue: m(done)})
			size += mutations[len(mutations)-1].SizeVT()
		}
		_, err := o.commit(mutations...)
		o.must(err)
	}
}

// tableKeys returns the keys that start with a byte.
func (o *office) tableKeys(table byte) (keys [][]byte) {
	view, err := o.store.View()
	o.must(err)
	defer view.Close()
	o.must(view.Scan([]byte{table}, []byte{table + 1}, func(key, _ []byte) bool {
		keys = append(keys, bytes.Clone(key))
		return true
	}))
	return keys
}

func TestDeliveriesFitAReply(t *testing.T) {
	quotes := func(i int) string { return fmt.Sprintf("%04d%s", i, strings.Repeat(`"`, 252)) }
	for name, c := range map[string]struct{ count, size, least int }{
		"large bodies": {9, commands.MaxPayloadBytes, 7},
		"long names":   {1000, 8000, 700},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOffice(t)
			data := []byte(`"` + strings.Repeat("x", c.size-2) + `"`)
			o.enqueueMany(c.count, func(i int) *commands.Enqueue {
				return &commands.Enqueue{Queue: "q", Id: quotes(i), Key: quotes(i), Data: data}
			})
			for i := range c.count {
				_, err := o.commit(&commands.Mutation{Append: &commands.Append{Set: quotes(0), Stream: quotes(i),
					Events: []*commands.NewEvent{{Id: quotes(i), Type: quotes(i), Key: quotes(i), Data: data}}}})
				o.must(err)
			}
			o.ask("groups/create", `{"group":"g","set":%q,"max_attempts":1}`, quotes(0))
			o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":%q}]}`, quotes(0))
			for _, step := range [][2]string{
				{"queues/list", `{"queue":"q","state":"ready","limit":1000}`}, {"queues/receive", `{"queue":"q","max":1000}`},
				{"groups/receive", `{"group":"g","max":1000}`}, {"groups/dead", `{"group":"g","limit":1000}`},
				{"event-feeds/offer", `{"feed":"f","limit":1000}`},
			} {
				encoded, err := commands.EncodeJSON(o.ask(step[0], "%s", step[1]))
				if items := bytes.Count(encoded, []byte(`"data":`)); err != nil || len(encoded) > commands.MaxReplyBytes || items < c.least {
					t.Errorf("%s: %d items in %d bytes, %v", step[0], items, len(encoded), err)
				}
				o.now = o.now.Add(time.Minute)
			}
		})
	}
}

func TestFinishedMessagesLeaveTheStore(t *testing.T) {
	o := newOffice(t)
	for _, id := range []string{"acked", "discarded", "cancelled", "waiting"} {
		o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","id":%q,"data":"body of %[1]s","headers":{"h":"body of %[1]s"}}}]}`, id)
	}
	o.must(o.store.Checkpoint())
	got := o.ask("queues/receive", `{"queue":"q","max":2}`).(*commands.Deliveries).Deliveries
	o.ask("commit", `{"mutations":[{"ack":{"token":%q}},{"nack":{"token":%q,"final":true}},{"cancel":{"queue":"q","id":"cancelled"}}]}`, got[0].Token, got[1].Token)
	o.ask("queues/discard", `{"queue":"q","all":true}`)
	o.must(o.store.Compact(context.Background()))
	file := o.file()
	for id, want := range map[string]bool{"acked": false, "discarded": false, "cancelled": false, "waiting": true} {
		if bytes.Contains(file, []byte("body of "+id)) != want {
			t.Errorf("whether the file holds the %s message: got %v", id, !want)
		}
	}
	o.ask("commit", `{"mutations":[{"cancel":{"queue":"q","id":"waiting"}}]}`)
	if keys := o.tableKeys('W'); len(keys) != 1 {
		t.Errorf("an empty queue has the keys %q, want only its totals", keys)
	}
}

// appendToEach appends n events in one commit, going round the streams of a set from one of them.
func (o *office) appendToEach(from, n, streams int) {
	appends := make([]*commands.Mutation, n)
	for i := range appends {
		appends[i] = &commands.Mutation{Append: &commands.Append{Set: "s", Stream: fmt.Sprint((from + i) % streams),
			Events: []*commands.NewEvent{{Type: "T", Data: benchData}}}}
	}
	_, err := o.commit(appends...)
	o.must(err)
}

func TestAGroupWorksPastALongDeadKey(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 20_000, "1")
	o.ask("commit", `{"mutations":[{"append":{"set":"s","stream":"free","events":[{"type":"T","data":1}]}}]}`)
	o.ask("groups/create", `{"group":"g","set":"s"}`)
	receive := func() *commands.EventDeliveries {
		return o.ask("groups/receive", `{"group":"g"}`).(*commands.EventDeliveries)
	}
	o.ask("commit", `{"mutations":[{"nack":{"token":%q,"final":true}}]}`, receive().Deliveries[0].Token)
	for range 2 {
		if got := receive(); !got.GetIncomplete() || len(got.Deliveries) > 0 {
			t.Fatalf("got %v, want an incomplete search", got)
		}
	}
	if got := receive(); len(got.Deliveries) != 1 || got.Deliveries[0].Event.Sequence != 20_001 || got.Incomplete != nil {
		t.Fatalf("got %v, want the event of the free stream", got)
	}
	if got, g := receive(), o.group("g"); got.Incomplete != nil || g.Lag != 20_001 || g.Dead != 1 || g.Leased != 1 || g.Checkpoint != 0 {
		t.Fatalf("got %v from %v", got, g)
	}
	gauges, err := o.machine.Gauges(t.Context(), o.now)
	if want := (fsm.Gauges{Groups: []fsm.Backlog{{Tenant: "default", Database: "default", Name: "g", Lag: 20_001, Ready: 19_999, Blocked: 19_999, Dead: 1}}, Pins: 1}); fmt.Sprint(gauges) != fmt.Sprint(want) {
		t.Errorf("got %v, %v, want %v", gauges, err, want)
	}
	// Each of these streams leaves a key, and together they are too many for one command.
	for batch := range 20 {
		o.appendToEach(batch*1000, 1000, 20_000)
		o.ask("groups/receive", `{"group":"g","max":1000}`)
	}
	o.ask("groups/delete", `{"group":"g"}`)
	if chores, left := o.runChores(), len(o.tableKeys('V'))+len(o.tableKeys('K'))+len(o.tableKeys('X')); chores != 2 || left != 0 {
		t.Errorf("%d chores left %d keys of the deleted group", chores, left)
	}
}

func TestRemediesWorkThroughManyDeadRows(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"queue","name":"q","max_attempts":1}`)
	o.enqueueMany(12_000, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Data: []byte("1")} })
	for _, operation := range []string{"queues/redrive", "queues/discard"} {
		for range 12 {
			o.ask("queues/receive", `{"queue":"q","max":1000}`)
		}
		o.now = o.now.Add(time.Minute)
		gauges, err := o.machine.Gauges(t.Context(), o.now)
		if got := fmt.Sprint(gauges.Queues, err); got != "[{default default q 12000 0 0 12000 0s}] <nil>" {
			t.Errorf("the gauges are %s", got)
		}
		for _, want := range []string{"8999 true", "3001 false"} {
			if got := o.ask(operation, `{"queue":"q","all":true}`).(*commands.Count); fmt.Sprint(got.Count, got.HasMore) != want {
				t.Fatalf("%s: got %v, want %s", operation, got, want)
			}
		}
	}
}

func TestSettlingHasOneBudget(t *testing.T) {
	o := newOffice(t)
	var nacks []*commands.Mutation
	for key := range 11 {
		o.enqueueMany(1000, func(int) *commands.Enqueue {
			return &commands.Enqueue{Queue: "q", Key: fmt.Sprint(key), Data: []byte("1")}
		})
		run := o.ask("queues/receive", `{"queue":"q","max":1000}`).(*commands.Deliveries).Deliveries
		nacks = append(nacks, &commands.Mutation{Nack: &commands.Nack{Token: run[0].Token}})
	}
	if _, err := o.commit(nacks...); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("handing back 11,000 rows: %v", err)
	}
	_, err := o.commit(nacks[:10]...)
	o.must(err)
}

func TestAnOfferWorksPastPurgedEvents(t *testing.T) {
	o := newOffice(t)
	o.version = 1 // Its events leave stubs.
	publishMany(o.replica, 10_501, "1")
	o.raise()
	for _, through := range []int{6000, 10_500} {
		o.ask("commit", `{"mutations":[{"purge":{"set":"s","stream":"a","through":%d}}]}`, through)
	}
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"}]}`)
	for _, want := range []string{"0 true", "1 false"} {
		if got := o.ask("event-feeds/offer", `{"feed":"f"}`).(*commands.Offer); fmt.Sprint(len(got.Events), got.GetIncomplete()) != want {
			t.Fatalf("got %v, want %s", got, want)
		}
	}
}

func TestAMissingOfferRequiresRecovery(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 1, "1")
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"}]}`)
	token := o.ask("event-feeds/offer", `{"feed":"f","command_id":"o"}`).(*commands.Offer).Token
	stored := o.tableKeys('O')[0]
	o.must(o.write(func(tx *store.Txn) error {
		tx.Delete(stored)
		return nil
	}))
	call, err := o.prepare(commands.OpTailEventFeed.Operation, &commands.TailRequest{Feed: "f"})
	o.must(err)
	if _, _, err := o.machine.Open(call).Next(t.Context(), o.now); !errors.Is(err, commands.RecoveryRequired) {
		t.Errorf("tail: %v", err)
	}
	o.expect(commands.RecoveryRequired, "event-feeds/offer", `{"feed":"f"}`)
	o.expect(commands.RecoveryRequired, "event-feeds/offer", `{"feed":"f","command_id":"o"}`)
	o.expect(commands.RecoveryRequired, "event-feeds/ack", `{"feed":"f","token":%q}`, token)
	o.ask("event-feeds/release", `{"feed":"f"}`)
	for _, table := range []byte("FCPO") {
		if keys := o.tableKeys(table); keys != nil {
			t.Errorf("a released feed left %q", keys)
		}
	}
}

func TestEveryChangeOfAFeedWakesItsTail(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 1, "1")
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"}]}`)
	o.ask("commit", `{"partition":"new","mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`)
	for _, verb := range []string{"refresh", "offer", "release"} {
		call, err := o.prepare(commands.OpTailEventFeed.Operation, &commands.TailRequest{Feed: "f"})
		o.must(err)
		stream, ticket := o.machine.Open(call), o.machine.Hub().Subscribe()
		item, wait, err := stream.Next(t.Context(), o.now)
		if item != nil {
			_, wait, err = stream.Next(t.Context(), o.now)
		}
		if o.must(err); o.machine.Hub().Wait(t.Context(), ticket, wait.Topics, 0) {
			t.Errorf("the tail woke before %s", verb)
		}
		if o.ask("event-feeds/"+verb, `{"feed":"f"}`); !o.machine.Hub().Wait(t.Context(), ticket, wait.Topics, 0) {
			t.Errorf("%s did not wake the tail", verb)
		}
	}
}

func TestFeedsHaveLimits(t *testing.T) {
	o := newOffice(t)
	names := func(count int, format string) string {
		list := make([]string, count)
		for i := range list {
			list[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(list, ",")
	}
	for _, c := range [][2]string{
		{names(51, `{"set":"%d"}`), names(1000, `"%d"`)},
		{names(20, `{"set":"%0256d"}`), names(1000, `"%0256d"`)},
	} {
		o.expect(commands.BudgetExceeded, "event-feeds/open", `{"feed":"wide","sources":[%s],"partitions":[%s]}`, c[0], c[1])
	}
	for i := range commands.MaxFeeds {
		o.ask("event-feeds/open", `{"feed":"%d","sources":[{"set":"s"}]}`, i)
	}
	o.expect(commands.BudgetExceeded, "event-feeds/open", `{"database":"d","feed":"more","sources":[{"set":"s"}]}`)
	o.ask("event-feeds/release", `{"feed":"0"}`)
	o.ask("event-feeds/open", `{"database":"d","feed":"more","sources":[{"set":"s"}]}`)
}

// spread appends one event to each of so many partitions, against the order of their names.
func (o *office) spread(partitions int) {
	var entry [][]byte
	for i := partitions; i > 0; i-- {
		call, err := o.prepare(commands.OpCommit.Operation, &commands.CommitRequest{
			Meta:      &commands.Meta{Partition: fmt.Sprintf("%05d", i)},
			Mutations: []*commands.Mutation{{Append: &commands.Append{Set: "s", Stream: "a", Events: []*commands.NewEvent{{Type: "T", Data: []byte("1")}}}}},
		})
		o.must(err)
		entry = append(entry, o.encode(call, ""))
	}
	_, err := o.apply(entry...)
	o.must(err)
}

func TestAFeedOverTenThousandPartitions(t *testing.T) {
	o := newOffice(t)
	o.spread(10_000)
	if got := o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"},{"topic":"t"}]}`).(*commands.FeedCoverage); len(got.Coverage) != 20_000 {
		t.Fatalf("the feed covers %d", len(got.Coverage))
	}
	for page := range 2 {
		offer := o.ask("event-feeds/offer", `{"feed":"f","limit":1000}`).(*commands.Offer)
		for i := range 1000 {
			if want := fmt.Sprintf("%05d", 10_000-1000*page-i); offer.Events[i].Partition != want {
				t.Fatalf("got %v, want partition %s", offer.Events[i], want)
			}
		}
		o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, offer.Token)
	}
	if got := o.ask("event-feeds/list", `{}`).(*commands.FeedList); got.Feeds[0].Lag != 8000 {
		t.Errorf("the lag is %d, want 8000", got.Feeds[0].Lag)
	}
	o.expect(nil, "commit", `{"partition":"08001","mutations":[{"purge":{"set":"s","stream":"a","through":1}}]}`)
	o.expect(commands.ResourceExhausted, "commit", `{"partition":"08000","mutations":[{"purge":{"set":"s","stream":"a","through":1}}]}`)
}

func TestAThousandGroups(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 2, "1")
	for i := range 1000 {
		o.ask("groups/create", `{"group":"%03d","set":"s","start":"now"}`, i)
	}
	o.ask("groups/seek", `{"group":"500","after":1}`)
	if got := o.ask("groups/list", `{"limit":1000}`).(*commands.GroupList); len(got.Groups) != 1000 || got.Groups[500].Lag != 1 {
		t.Errorf("listed %d groups", len(got.Groups))
	}
	if _, err := o.send("commit", `{"mutations":[{"delete_stream":{"set":"s","stream":"a"}}]}`); !strings.Contains(fmt.Sprint(err), `group "500" pins`) {
		t.Errorf("a deletion past the slowest group: %v", err)
	}
}

func TestNoTokenLooksLikeAFlag(t *testing.T) {
	o := newOffice(t)
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}],"partitions":["default"]}`)
	for i := range 260 {
		o.ask("commit", `{"mutations":[{"enqueue":{"queue":"%d","data":1}},{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`, i)
		claim := o.ask("queues/receive", `{"queue":"%d"}`, i).(*commands.Deliveries).Deliveries[0].Token
		offer := o.ask("event-feeds/offer", `{"feed":"f"}`).(*commands.Offer).Token
		if o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, offer); claim[0] == '-' || offer[0] == '-' {
			t.Fatalf("the tokens are %s and %s", claim, offer)
		}
	}
}

func FuzzToken(f *testing.F) {
	o := newOffice(f)
	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","data":1}},{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`)
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
	claim := o.ask("queues/receive", `{"queue":"q"}`).(*commands.Deliveries).Deliveries[0].Token
	offer := o.ask("event-feeds/offer", `{"feed":"f"}`).(*commands.Offer).Token
	for _, token := range []string{claim, offer} {
		for _, seed := range []string{token[1:], token + "A", token + "\n", token[:len(token)-1], "B" + token[1:], token + token} {
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, token string) {
		o.t = t
		_, acked := o.commit(&commands.Mutation{Extend: &commands.Extend{Token: token, Lease: durationpb.New(time.Second)}})
		_, offered := call(o.replica, commands.OpAckEventFeed, &commands.AckFeedRequest{Feed: "f", Token: token})
		for i, err := range []error{acked, offered} {
			refused := errors.Is(err, commands.TokenInvalidated) || errors.Is(err, commands.Validation) || errors.Is(err, commands.BudgetExceeded)
			if !refused && token != []string{claim, offer}[i] {
				t.Errorf("%q gave %v", token, err)
			}
		}
		o.t = f
	})
}

func TestNamedRemediesHaveOneBudget(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"queue","name":"q","max_attempts":1}`)
	var heads []string
	for key := range 11 {
		o.enqueueMany(1000, func(int) *commands.Enqueue {
			return &commands.Enqueue{Queue: "q", Key: fmt.Sprint(key), Data: []byte("1")}
		})
		heads = append(heads, o.ask("queues/receive", `{"queue":"q","max":1000}`).(*commands.Deliveries).Deliveries[0].Id)
	}
	o.now = o.now.Add(time.Minute)
	if _, err := call(o.replica, commands.OpRedriveQueue, &commands.DeadMessagesRequest{Queue: "q", Ids: heads}); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("redriving the heads of 11,000 rows: %v", err)
	}
}

func TestAFeedThatOutgrowsItsLimitSaysSo(t *testing.T) {
	o := newOffice(t)
	sources := make([]string, 100)
	for i := range sources {
		sources[i] = fmt.Sprintf(`{"topic":"t%d"}`, i)
	}
	o.ask("event-feeds/open", `{"feed":"f","sources":[%s]}`, strings.Join(sources, ","))
	for p := range commands.MaxCoverage/len(sources) + 1 {
		o.ask("commit", `{"partition":"p%d","mutations":[{"publish":{"topic":"t0","events":[{"type":"T","data":1}]}}]}`, p)
	}
	if info := o.ask("event-feeds/get", `{"feed":"f"}`).(*commands.FoundFeed).Info; !info.GetOutgrown() || info.Lag != 501 {
		t.Errorf("the feed is %v", info)
	}
	o.expect(commands.BudgetExceeded, "event-feeds/refresh", `{"feed":"f"}`)
	o.expect(commands.BudgetExceeded, "event-feeds/offer", `{"feed":"f","refresh_partitions":true}`)
	o.expect(commands.ResourceExhausted, "commit", `{"partition":"p500","mutations":[{"purge":{"topic":"t0","through":1}}]}`)
}

func TestGaugesTellTimersFromWorkThatWaits(t *testing.T) {
	o := newOffice(t)
	expect := func(want fsm.Backlog) {
		t.Helper()
		want.Tenant, want.Database, want.Name = "default", "default", "q"
		if gauges, err := o.machine.Gauges(t.Context(), o.now); err != nil || len(gauges.Queues) != 1 || gauges.Queues[0] != want {
			t.Fatalf("got %+v, %v, want %+v", gauges.Queues, err, want)
		}
	}
	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","delay":"24h","data":1}}]}`)
	o.now = o.now.Add(time.Hour)
	expect(fsm.Backlog{Lag: 1})

	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","key":"k","data":1}},{"enqueue":{"queue":"q","key":"k","data":2}}]}`)
	head := o.ask("queues/receive", `{"queue":"q"}`).(*commands.Deliveries).Deliveries[0]
	o.ask("commit", `{"mutations":[{"nack":{"token":%q,"final":true}}]}`, head.Token)
	o.now = o.now.Add(time.Minute)
	o.ask("commit", `{"partition":"p","mutations":[{"enqueue":{"queue":"q","data":3}}]}`)
	o.now = o.now.Add(time.Minute)
	expect(fsm.Backlog{Lag: 4, Ready: 2, Blocked: 1, Dead: 1, Oldest: 2 * time.Minute})
}
