package fsm_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/wire"
)

// readAll returns the sequences in all the pages of a read, and how many pages those were.
func (r *replica) readAll(request *commands.ReadEventsRequest) (sequences []uint64, pages int, err error) {
	for request = proto.CloneOf(request); pages < 100; {
		page, err := call(r, commands.OpReadEvents, request)
		if pages++; err != nil {
			return sequences, pages, err
		}
		for _, e := range page.Events {
			sequences = append(sequences, e.Sequence)
		}
		switch {
		case !page.HasMore:
			return sequences, pages, nil
		case request.Direction == "backward":
			request.Before = &page.Next
		default:
			request.After = page.Next
		}
	}
	return sequences, pages, errors.New("the pages do not end")
}

// publishEach adds so many events to the topic "t", each as describe makes it from its number.
func (r *replica) publishEach(count, perCommand int, describe func(i int) (eventType string, tags []string)) {
	for first := 0; first < count; first += perCommand {
		publish := &commands.Publish{Topic: "t"}
		for i := first; i < min(first+perCommand, count); i++ {
			eventType, tags := describe(i + 1)
			publish.Events = append(publish.Events, &commands.NewEvent{Type: eventType, Tags: tags, Data: []byte("1")})
		}
		_, err := r.commit(&commands.Mutation{Publish: publish})
		r.must(err)
	}
}

// A scan of these 24,000 events would take three pages, and no check could do it.
func TestTheCostOfAQueryFollowsItsMatches(t *testing.T) {
	r := emptyReplica(t, t.TempDir())
	r.startRecording()
	defer r.close()
	r.version = 1
	_, err := r.apply(fsm.Found(r.identity("first")))
	r.must(err)
	r.publishEach(12_000, 1000, func(i int) (string, []string) {
		if i == 7 {
			return "Rare", nil
		}
		return "Common", nil
	})
	_, err = r.applyEntry(logentry.Entry{Version: 2})
	r.must(err)
	r.publishEach(12_000, 1000, func(i int) (string, []string) {
		if i == 11_000 {
			return "Rare", []string{"even", "rare"}
		}
		return "Common", []string{[]string{"even", "odd"}[i%2]}
	})
	absent := &commands.Mutation{Check: &commands.Check{Topics: []string{"t"}, Query: []*commands.QueryItem{{Types: []string{"Absent"}}, {Tags: []string{"even", "odd"}}}}}
	if _, err := r.commit(absent); !errors.Is(err, commands.BudgetExceeded) || !strings.Contains(err.Error(), "read the query first") {
		t.Errorf("a check of more old events than it may look at: got %v", err)
	}
	r.runChores()
	if _, err := r.commit(absent); err != nil {
		t.Errorf("once they have postings: got %v", err)
	}
	for _, c := range []struct {
		item *commands.QueryItem
		want []uint64
	}{
		{&commands.QueryItem{Types: []string{"Rare"}}, []uint64{7, 23_000}},
		{&commands.QueryItem{Tags: []string{"even", "rare"}}, []uint64{23_000}},
		{&commands.QueryItem{Types: []string{"Rare"}, Tags: []string{"even"}}, []uint64{23_000}},
		{&commands.QueryItem{Tags: []string{"even", "odd"}}, nil},
	} {
		for _, direction := range []string{"forward", "backward"} {
			got, pages, err := r.readAll(&commands.ReadEventsRequest{Query: []*commands.QueryItem{c.item}, Direction: direction})
			if slices.Sort(got); err != nil || pages != 1 || !slices.Equal(got, c.want) {
				t.Errorf("%v, %s: got %v in %d pages, and %v", c.item, direction, got, pages, err)
			}
		}
	}
}

func TestAQueryThatSpendsItsBudgetGetsOn(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.publishEach(9000, 1000, func(i int) (string, []string) {
		if i%4000 == 0 {
			return "T", []string{"even", "odd"}
		}
		return "T", []string{[]string{"even", "odd"}[i%2]}
	})
	request := &commands.ReadEventsRequest{Topics: []string{"t"}}
	for range 50 {
		request.Query = append(request.Query, &commands.QueryItem{Tags: slices.Repeat([]string{"even", "odd"}, 50)})
	}
	for _, request.Direction = range []string{"forward", "backward"} {
		got, pages, err := r.readAll(request)
		if slices.Sort(got); err != nil || pages < 2 || !slices.Equal(got, []uint64{4000, 8000}) {
			t.Errorf("%s: got %v in %d pages, and %v", request.Direction, got, pages, err)
		}
	}
}

func TestOlderEventsMatchOnceTheNewestAreGone(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.publishEach(3000, 1000, func(int) (string, []string) { return "T", []string{"x"} })
	r.mustSend("commit", `{"mutations":[{"erase":{"topic":"t","from":3}}]}`)
	for _, direction := range []string{"forward", "backward"} {
		got, _, err := r.readAll(&commands.ReadEventsRequest{Query: []*commands.QueryItem{{Tags: []string{"x"}}}, Direction: direction})
		if slices.Sort(got); err != nil || !slices.Equal(got, []uint64{1, 2}) {
			t.Errorf("%s: got %v and %v", direction, got, err)
		}
	}
}

func TestTagsCountAsWork(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	var tags []string
	for i := range 100 {
		tags = append(tags, fmt.Sprint(i))
	}
	tooMany := &commands.Publish{Topic: "t", Events: slices.Repeat([]*commands.NewEvent{{Type: "T", Data: []byte("1"), Tags: tags}}, 101)}
	if _, err := r.commit(&commands.Mutation{Publish: tooMany}); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("a command with 10,100 tags: got %v", err)
	}
	r.publishEach(400, 100, func(int) (string, []string) { return "T", tags })
	if _, err := r.send("commit", `{"mutations":[{"purge":{"topic":"t","through":400}}]}`); !errors.Is(err, commands.BudgetExceeded) {
		t.Errorf("a purge of 40,000 tags: got %v", err)
	}
	r.mustSend("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	r.now = r.now.Add(time.Hour)
	r.runChores()
	if got, _, err := r.readAll(&commands.ReadEventsRequest{AllowGaps: true}); len(got) > 0 || err != nil {
		t.Errorf("retention left %d events, and %v", len(got), err)
	}
}

func TestRemovedEventsLeaveNoTags(t *testing.T) {
	for name, removal := range map[string]string{
		"purge":    `{"purge":{"set":"s","stream":"a","through":1}}`,
		"delete":   `{"delete_stream":{"set":"s","stream":"a"}}`,
		"erase":    `{"erase":{"set":"s","stream":"a"}}`,
		"pointers": `{"erase":{"set":"s","stream":"a","pointers":["/data/by","/tags/student:ada-lovelace"]}}`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t, t.TempDir())
			defer r.close()
			r.mustSend("commit", `{"mutations":[{"append":{"set":"s","stream":"a","events":[{"type":"T","data":{"by":"ada-lovelace"},"tags":["student:ada-lovelace"]}]}}]}`)
			if !r.stores("ada-lovelace") {
				t.Fatal("the store does not show the tag")
			}
			if r.mustSend("commit", `{"mutations":[`+removal+`]}`); r.stores("ada-lovelace") {
				t.Error("the tag is still stored")
			}
		})
	}
}

// BenchmarkQueryEvents reads and encodes the 20 events of one tag, among 200,000.
func BenchmarkQueryEvents(b *testing.B) {
	r := newReplica(b, b.TempDir())
	defer r.close()
	r.publishEach(200_000, 1000, func(i int) (string, []string) { return "T", []string{fmt.Sprint(i % 10_000)} })
	r.must(r.store.Checkpoint())
	call, err := r.prepare(commands.OpReadEvents.Operation, &commands.ReadEventsRequest{
		Topics: []string{"t"}, Query: []*commands.QueryItem{{Types: []string{"T"}, Tags: []string{"7"}}},
	})
	r.must(err)
	call.Encoding = wire.Protobuf
	b.ReportAllocs()
	for b.Loop() {
		call.Spare, err = r.machine.Read(b.Context(), call, r.now)
		r.must(err)
	}
}

// BenchmarkConditionalAppend is BenchmarkAppend with two tags on each event, and a check of each.
func BenchmarkConditionalAppend(b *testing.B) {
	r := newReplica(b, b.TempDir())
	defer r.close()
	encoded, last := make([][]byte, b.N), map[string]uint64{}
	for i := range encoded {
		tags := []string{fmt.Sprint("order:", i*7919%10_000), fmt.Sprint("customer:", i*7919%100_003)}
		request := &commands.CommitRequest{}
		for _, tag := range tags {
			check := &commands.Check{Sets: []string{"orders"}, Query: []*commands.QueryItem{{Tags: []string{tag}}}, After: last[tag]}
			request.Mutations, last[tag] = append(request.Mutations, &commands.Mutation{Check: check}), uint64(i+1)
		}
		request.Mutations = append(request.Mutations, &commands.Mutation{Append: &commands.Append{
			Set: "orders", Stream: tags[0], Events: []*commands.NewEvent{{Type: "Noted", Data: benchData, Tags: tags}},
		}})
		call, err := r.prepare(commands.OpCommit.Operation, request)
		r.must(err)
		encoded[i] = r.encode(call, "")
	}
	b.ReportAllocs()
	b.ResetTimer()
	for entry := range slices.Chunk(encoded, 32) {
		_, err := r.apply(entry...)
		r.must(err)
	}
}
