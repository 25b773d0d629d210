package fsm_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/wire"
)

func publishMany(r *replica, count int, data string) {
	for ; count > 0; count -= commands.MaxEvents {
		events := make([]*commands.NewEvent, min(count, commands.MaxEvents))
		for i := range events {
			events[i] = &commands.NewEvent{Type: "T", Data: []byte(data)}
		}
		_, err := r.commit(&commands.Mutation{Append: &commands.Append{Set: "s", Stream: "a", Events: events}})
		r.must(err)
	}
}

func TestTheLargestEventsReadBackUnderTheDefaults(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	for range 2 {
		publishMany(r, 5, `"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"`)
	}
	for _, operation := range []string{"streams/read", "events/read"} {
		reply, err := r.send(operation, map[string]string{"streams/read": `{"set":"s","stream":"a"}`, "events/read": `{}`}[operation])
		r.must(err)
		encoded, _ := commands.EncodeJSON(reply)
		if events := reply.(interface{ GetEvents() []*commands.Event }).GetEvents(); len(events) != 7 || len(encoded) > commands.MaxReplyBytes ||
			!strings.Contains(string(encoded), `"has_more":true`) {
			t.Errorf("%s: %d events in %d bytes", operation, len(events), len(encoded))
		}
	}
	if _, err := r.send("streams/replay", `{"set":"s","stream":"a","reducer":"r"}`); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("a replay of 10 MiB: %v", err)
	}
}

func TestEveryPageFitsItsBytesExactly(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	publishMany(r, 6, `"<\u00e9>"`)
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		most := 0
		for limit := 1; most < 6; limit++ {
			call, err := r.prepare(commands.OpReadStream.Operation, &commands.ReadStreamRequest{Log: &commands.Log{Set: "s", Stream: "a"}, MaxBytes: uint32(limit)})
			r.must(err)
			call.Encoding = encoding
			encoded, err := r.machine.Read(t.Context(), call, r.now)
			if most == 0 && errors.Is(err, commands.BudgetExceeded) {
				continue
			}
			reply, err := r.decoded(call, new(commands.StreamPage), encoded, err)
			r.must(err)
			// A page grows at the very limit that it then fills.
			events := len(reply.(*commands.StreamPage).Events)
			if len(encoded) > limit || events < most || events > most && len(encoded) != limit {
				t.Fatalf("encoding %d, max_bytes %d: %d events in %d bytes", encoding, limit, events, len(encoded))
			}
			most = events
		}
	}
}

func TestOneCommandHasOneBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	publishMany(r, commands.MaxWork+1, "1")
	const log = `"set":"s","stream":"a"`
	for _, mutations := range []string{
		`{"purge":{` + log + `,"through":10001}}`,
		`{"delete_stream":{` + log + `}}`,
		`{"erase":{` + log + `}}`,
		`{"erase":{` + log + `,"from":5001}},{"purge":{` + log + `,"through":5000}}`,
	} {
		if _, err := r.send("commit", `{"mutations":[`+mutations+`]}`); !errors.Is(err, commands.BudgetExceeded) || !commands.AsProblem(err).Stored {
			t.Errorf("%s: %v", mutations, err)
		}
	}
	page, err := call(r, commands.OpReadEvents, &commands.ReadEventsRequest{StreamPrefix: "absent"})
	if r.must(err); page.Next != 10000 || !page.HasMore {
		t.Errorf("a scan that matches nothing: %v", page)
	}
	receipt, err := r.send("commit", `{"mutations":[{"purge":{`+log+`,"through":10000}}]}`)
	if r.must(err); receipt.(*commands.Receipt).Results[0].GetFirstRevision() != 10001 {
		t.Errorf("got %v", receipt)
	}
}

func TestPinsSpendTheBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	publishMany(r, 200, "1")
	for i := range 100 {
		_, err := r.send("groups/create", fmt.Sprintf(`{"group":"g%d","set":"s","start":"now"}`, i))
		r.must(err)
	}
	var purges []*commands.Mutation
	for through := range uint64(102) {
		purges = append(purges, &commands.Mutation{Purge: &commands.Purge{Log: &commands.Log{Set: "s", Stream: "a"}, Through: through + 1}})
	}
	if _, err := r.commit(purges...); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("102 purges beside 100 groups: %v", err)
	}
	_, err := r.commit(purges[:101]...)
	r.must(err)
}

func TestKnownEventsSpendTheBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	const start = `{"mutations":[{"publish":{"topic":"t","skip_known":true,"events":[`
	_, err := r.send("commit", start+`{"id":"e","type":"T","data":"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"}]}}]}`)
	r.must(err)
	for repeats, want := range map[int]error{127: nil, 128: commands.BudgetExceeded} {
		events := strings.Repeat(`,{"id":"e","type":"T","erased":true}`, repeats)[1:]
		if _, err := r.send("commit", start+events+`]}}]}`); !errors.Is(err, want) {
			t.Errorf("%d repeats of a megabyte: %v", repeats, err)
		}
	}
}

func TestReplacedSnapshotsSpendTheBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	store := func(stream int, version uint64, state string) *commands.Mutation {
		return &commands.Mutation{StoreSnapshot: &commands.StoreSnapshot{
			Set: "s", Stream: fmt.Sprint(stream), ExpectedVersion: &version, Revision: new(uint64), Reducer: "r", State: []byte(state),
		}}
	}
	var replacements []*commands.Mutation
	for stream := range 129 {
		_, err := r.commit(store(stream, 0, `"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"`))
		r.must(err)
		replacements = append(replacements, store(stream, 1, "1"))
	}
	if _, err := r.commit(replacements...); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("replacing 129 MiB: %v", err)
	}
	_, err := r.commit(replacements[1:]...)
	r.must(err)
}

// endingContext ends after it has been asked some times.
type endingContext struct {
	context.Context
	left *int
	err  error
}

func (c endingContext) Err() error {
	if *c.left--; *c.left < 0 {
		return c.err
	}
	return nil
}

func TestABugInAReadIsNotTakenForDamage(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	call, err := r.prepare(commands.OpReadEvents.Operation, &commands.ReadEventsRequest{})
	r.must(err)
	_, err = r.machine.Read(endingContext{Context: t.Context()}, call, r.now) // Its Err panics.
	if bug, ok := errors.AsType[*fsm.Bug](err); !ok || !strings.Contains(bug.Cause, "nil pointer") {
		t.Errorf("got %v", err)
	}
}

func TestAnEndedReadPublishesNothing(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	publishMany(r, 1000, "1")
	for _, read := range [][2]string{
		{"streams/read", `{"set":"s","stream":"a","limit":1000}`},
		{"streams/replay", `{"set":"s","stream":"a","reducer":"r"}`},
		{"events/read", `{"limit":1000}`},
	} {
		op, request, err := r.parse(read[0], read[1])
		r.must(err)
		call, err := r.prepare(op, request)
		r.must(err)
		for _, cause := range []error{context.Canceled, context.DeadlineExceeded} {
			if reply, err := r.machine.Read(endingContext{t.Context(), new(5), cause}, call, r.now); reply != nil || !errors.Is(err, cause) {
				t.Errorf("%s, %v: got a reply: %t, and %v", read[0], cause, reply != nil, err)
			}
		}
		_, err = r.machine.Read(t.Context(), call, r.now)
		r.must(err)
	}
}

func TestRetentionWorksThroughALargeBacklog(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	_, err := r.send("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	r.must(err)
	for range 11 {
		_, err := r.send("commit", `{"mutations":[{"publish":{"topic":"t","events":[`+strings.Repeat(`{"type":"T","data":1},`, 999)+`{"type":"T","data":1}]}}]}`)
		r.must(err)
	}
	r.now = r.now.Add(time.Minute)
	chores := r.runChores()
	page, err := call(r, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Topic: "t"}})
	if r.must(err); fmt.Sprint(chores, page.Head.FirstRevision) != "3 11001" {
		t.Errorf("%d chores left %v", chores, page.Head)
	}
}

func TestReplacedDocumentsSpendTheBudget(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	put := func(id int, data string) *commands.Mutation {
		return &commands.Mutation{PutDocument: &commands.PutDocument{Collection: "c", Id: fmt.Sprint(id), Data: []byte(data)}}
	}
	large := `"` + strings.Repeat("x", commands.MaxPayloadBytes-2) + `"`
	var replacements []*commands.Mutation
	for id := range 129 {
		_, err := r.commit(put(id, large))
		r.must(err)
		replacements = append(replacements, put(id, "1"))
	}
	if _, err := r.commit(replacements...); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("replacing 129 MiB: %v", err)
	}
	_, err := r.commit(replacements[1:]...)
	r.must(err)
}

func TestRetentionReachesEveryTopicAmongBusyOnes(t *testing.T) {
	o := newOffice(t)
	const publish = `"mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`
	o.ask("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	o.ask("resources/put", `{"database":"quiet","kind":"topic","name":"t","retain":"1s"}`)
	o.ask("commit", `{"database":"quiet",%s`, publish)
	for range 2 {
		for p := range 100 {
			o.ask("commit", `{"partition":"p%d",%s`, p, publish)
		}
		o.now = o.now.Add(time.Minute)
		chores, err := o.machine.Chores(t.Context(), o.now)
		o.must(err)
		_, err = o.apply(chores...)
		o.must(err)
	}
	if left := o.ask("resources/get", `{"database":"quiet","kind":"topic","name":"t"}`).(*commands.FoundResource).Resource.Count; left != 0 {
		t.Errorf("the quiet database keeps %d events", left)
	}
}

func TestRetentionComesBackToEveryPinnedPartition(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	for p := range 1000 {
		o.ask("commit", `{"partition":"p%d","mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`, p)
	}
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
	o.now = o.now.Add(time.Minute)
	expired := o.runChores()
	o.ask("event-feeds/release", `{"feed":"f"}`)
	for range 12 {
		expired += o.runChores()
	}
	if expired != 1000 {
		t.Errorf("%d partitions expired", expired)
	}
}
