package fsm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

func (o *office) enqueueUnnamed() (id string) {
	return o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","data":1}}]}`).(*commands.Receipt).Results[0].Id
}

func (o *office) appendUnnamed() (id string) {
	publishMany(o.replica, 1, "1")
	return o.ask("streams/read", `{"set":"s","stream":"a","direction":"backward"}`).(*commands.StreamPage).Events[0].Id
}

const (
	enqueueNamed = `{"mutations":[{"enqueue":{"queue":"q","id":%q,"data":1}}]}`
	appendNamed  = `{"mutations":[{"append":{"set":"s","stream":"a","events":[{"id":%q,"type":"T","data":%d}]}}]}`
)

func TestAMadeIDIsTakenUntilItsItemIsGoneAndTheClusterRestored(t *testing.T) {
	o := newOffice(t)
	finished, waiting, purged, retained := o.enqueueUnnamed(), o.enqueueUnnamed(), o.appendUnnamed(), o.appendUnnamed()
	for _, id := range []string{finished, purged} {
		if !regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`).MatchString(id) {
			t.Errorf("%q is no UUID of version 8", id)
		}
	}
	o.ask("commit", `{"mutations":[{"cancel":{"queue":"q","id":%q}},{"purge":{"set":"s","stream":"a","through":1}}]}`, finished)
	if got := o.ask("queues/inspect", `{"queue":"q","id":%q}`, finished).(*commands.InspectedMessage); got.State != "finished" {
		t.Errorf("got %v", got)
	}
	o.expect(commands.NotFound, "queues/inspect", `{"queue":"other","id":%q}`, waiting)
	o.expect(commands.DuplicateMessage, "commit", enqueueNamed, finished)
	o.expect(commands.DuplicateEventID, "commit", appendNamed, purged, 1)
	o.ask("commit", enqueueNamed, strings.ToUpper(waiting))
	o.ask("commit", appendNamed, strings.ToUpper(retained), 1)

	o.restore("second")
	o.expect(commands.DuplicateMessage, "commit", enqueueNamed, waiting)
	o.expect(commands.DuplicateEventID, "commit", appendNamed, retained, 1)
	o.expect(commands.Conflict, "commit", appendNamed, retained, 2)
	o.ask("commit", enqueueNamed, finished)
	o.ask("commit", appendNamed, purged, 1)

	// Those two have now been given, and so are kept.
	o.ask("commit", `{"mutations":[{"cancel":{"queue":"q","id":%q}},{"purge":{"set":"s","stream":"a","through":4}}]}`, finished)
	o.expect(commands.DuplicateMessage, "commit", enqueueNamed, finished)
	o.expect(commands.DuplicateEventID, "commit", appendNamed, purged, 1)
}

// A restored cluster gives out the numbers again that its first life used after the backup.
func TestAnIDOfAnotherLifeIsNew(t *testing.T) {
	for _, finish := range []bool{false, true} {
		lost, o := newOffice(t), newOffice(t)
		o.restore("second")
		message, event, own := lost.enqueueUnnamed(), lost.appendUnnamed(), o.enqueueUnnamed()
		if o.appendUnnamed() == event || own == message {
			t.Fatal("both lives made the same ID")
		}
		if finish {
			o.ask("commit", `{"mutations":[{"cancel":{"queue":"q","id":%q}},{"purge":{"set":"s","stream":"a","through":1}}]}`, own)
		}
		o.expect(commands.NotFound, "queues/inspect", `{"queue":"q","id":%q}`, message)
		o.ask("commit", enqueueNamed, message)
		o.ask("commit", appendNamed, event, 1)
	}
}

func TestADeletionFreesMadeIDsAndRepeatsNone(t *testing.T) {
	for _, deletions := range [][][2]string{
		{{"resources/delete", `{"kind":"queue","name":"q"}`}, {"resources/delete", `{"kind":"set","name":"s"}`}},
		{{"partitions/delete", `{"name":"default"}`}},
	} {
		o := newOffice(t)
		message, event := o.enqueueUnnamed(), o.appendUnnamed()
		for _, d := range deletions {
			o.ask(d[0], "%s", d[1])
		}
		if o.enqueueUnnamed() == message || o.appendUnnamed() == event {
			t.Errorf("an ID was made again after %s", deletions[0][0])
		}
		o.ask("commit", enqueueNamed, message)
		o.ask("commit", appendNamed, event, 1)
	}
}

func TestLookingUpMadeIDsHasABudget(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 1, `"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"`)
	made := o.ask("streams/read", `{"set":"s","stream":"a"}`).(*commands.StreamPage).Events[0].Id
	// It has the large event's number, and is not its ID.
	event := fmt.Sprintf(`,{"id":%q,"type":"T","data":1}`, strings.ToUpper(made))
	o.expect(commands.BudgetExceeded, "commit", `{"mutations":[{"append":{"set":"s","stream":"a","skip_known":true,"events":[%s]}}]}`, strings.Repeat(event, 200)[1:])
}

func (r *replica) contentBytes() (size int) {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	r.must(view.Export(func(batch []byte) error {
		size += len(batch)
		return nil
	}))
	return size
}

func TestItemsWithMadeIDsLeaveNothing(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	meta := func() string {
		return fmt.Sprintf(`"command_id":%q`, commands.ExpiringID(o.now.Add(time.Second), o.makeID()))
	}
	const event = `[{"type":"T","tags":["x","y"],"data":1}]`
	writes := strings.Repeat(`,{"enqueue":{"queue":"q","data":1}},{"publish":{"topic":"t","events":`+event+`}},`+
		`{"append":{"set":"s","stream":"a","events":`+event+`}},{"append":{"set":"s","stream":"b","events":`+event+`}}`, 200)[1:]
	var sizes []int
	for round := 1; round <= 3; round++ {
		o.ask("commit", `{%s,"mutations":[%s]}`, meta(), writes)
		o.must(o.store.Checkpoint())
		var acks string
		for _, d := range o.ask("queues/receive", `{%s,"queue":"q","max":200}`, meta()).(*commands.Deliveries).Deliveries {
			acks += fmt.Sprintf(`,{"ack":{"token":%q}}`, d.Token)
		}
		o.ask("commit", `{%s,"mutations":[{"erase":{"set":"s","stream":"a"}},{"purge":{"set":"s","stream":"a","through":%d}},{"delete_stream":{"set":"s","stream":"b"}}%s]}`,
			meta(), 200*round, acks)
		o.now = o.now.Add(time.Minute)
		o.runChores()
		sizes = append(sizes, o.contentBytes())
	}
	if sizes[2]-sizes[0] > 10 { // Counters get longer.
		t.Errorf("after each round of 800 items, the state has %v bytes", sizes)
	}
}

func TestReadersPassAnyNumberOfHolesAtOnce(t *testing.T) {
	o := newOffice(t)
	publishMany(o.replica, 10_501, "1")
	o.ask("commit", `{"mutations":[{"purge":{"set":"s","stream":"a","through":6000}}]}`)
	o.ask("commit", `{"mutations":[{"purge":{"set":"s","stream":"a","through":10500}},{"append":{"set":"s","stream":"b","events":[{"type":"T","data":1}]}},
		{"delete_stream":{"set":"s","stream":"b"}}]}`)
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"}]}`)
	o.ask("groups/create", `{"group":"g","set":"s"}`)
	offer := o.ask("event-feeds/offer", `{"feed":"f"}`).(*commands.Offer)
	page := o.ask("events/read", `{"allow_gaps":true}`).(*commands.EventPage)
	got := o.ask("groups/receive", `{"command_id":"r","group":"g","max":5}`).(*commands.EventDeliveries).Deliveries
	if len(offer.Events) != 1 || len(page.Events) != 1 || page.HasMore || len(got) != 1 {
		t.Fatalf("got %v, %v and %v, want the last event in each", offer, page, got)
	}
	o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, offer.Token)
	o.ask("commit", `{"mutations":[{"ack":{"token":%q}}]}`, got[0].Token)
	if g := o.group("g"); g.Checkpoint != 10_502 || g.Lag != 0 {
		t.Errorf("got %v", g)
	}
	o.ask("commit", `{"mutations":[{"delete_stream":{"set":"s","stream":"a"}}]}`)
	again := o.ask("groups/receive", `{"command_id":"r","group":"g","max":5}`).(*commands.EventDeliveries).Deliveries
	if len(again) != 1 || again[0].Event.GetSequence() != 10_501 || again[0].Event.Data != nil {
		t.Errorf("the receipt of the receive is now %v", again)
	}
}

// TestHolesReadAsStubsDo sends the same requests to two clusters. In one, every event has a given ID, and so leaves a stub.
func TestHolesReadAsStubsDo(t *testing.T) {
	for seed := range uint64(6) {
		stubs, holes := purgeAndRead(t, seed, 1), purgeAndRead(t, seed, 6)
		for i := range stubs {
			if stubs[i] != holes[i] {
				t.Fatalf("seed %d, after\n%s\nwith holes: %s", seed, strings.Join(stubs[max(i-30, 0):i+1], "\n"), holes[i])
			}
		}
	}
}

// purgeAndRead returns what the readers of a set saw, when one event in so many has a given ID.
func purgeAndRead(t *testing.T, seed uint64, givenEvery int) (seen []string) {
	o, dice := newOffice(t), rand.New(rand.NewPCG(seed, 0))
	o.recording = nil
	one := func(among ...string) string { return among[dice.IntN(len(among))] }
	try := func(operation, format string, args ...any) commands.Message {
		reply, err := o.send(operation, fmt.Sprintf(format, args...))
		if err != nil && (commands.AsProblem(err) == nil || errors.Is(err, commands.Corruption)) {
			t.Fatalf("seed %d: %s: %v", seed, operation, err)
		}
		seen = append(seen, fmt.Sprint(operation, " ", commands.AsProblem(err).GetCode()))
		return reply
	}
	note := func(values ...any) { seen[len(seen)-1] += fmt.Sprint(" ", values) }
	sequences := func(events []*commands.Event) (all []uint64) {
		for _, e := range events {
			all = append(all, e.Sequence)
		}
		return all
	}
	grant := func(sets ...string) {
		o.ask("principals/put", `{"name":"reader","grants":[{"kind":"set","resource":%q,"permissions":["read"]},{"kind":"set","resource":%q,"permissions":["read"]}]}`, sets[0], sets[1])
	}
	grant("s", "u")
	o.ask("keys/create", `{"principal":"reader"}`)
	for step, written := 0, 0; step < 1000; step++ {
		o.principal = "admin"
		log, group := fmt.Sprintf(`"set":%q,"stream":%q`, one("s", "s", "u"), one("a", "b", "c")), one("g", "h")
		switch dice.IntN(17) {
		case 0, 1, 2, 3:
			id := ""
			if written++; written%givenEvery == 0 {
				id = fmt.Sprintf(`"id":"%d",`, written)
			}
			try("commit", `{"mutations":[{"append":{%s,"events":[{%s"type":"T","data":1}]}}]}`, log, id)
		case 4, 5:
			head := o.ask("streams/read", `{%s}`, log).(*commands.StreamPage).Head
			try("commit", `{"mutations":[{"purge":{%s,"through":%d}}]}`, log, head.FirstRevision+dice.Uint64N(3))
		case 6:
			try("commit", `{"mutations":[{"delete_stream":{%s}}]}`, log)
		case 7:
			try("groups/delete", `{"group":%q}`, group)
			try("groups/create", `{"group":%q,"set":"s"%s}`, group, one("", `,"stream":"a"`, `,"start":"now"`, `,"all_partitions":true`, `,"all_partitions":true,"start":"now"`))
		case 8:
			try("groups/seek", `{"group":%q,"after":%d,"allow_gaps":true}`, group, max(written-dice.IntN(20), 0))
		case 9, 10:
			got, _ := try("groups/receive", `{"group":%q,"max":%d}`, group, 1+dice.IntN(30)).(*commands.EventDeliveries)
			for _, d := range got.GetDeliveries() {
				note(d.Event.Sequence)
				o.ask("commit", `{"mutations":[{"ack":{"token":%q}}]}`, d.Token)
			}
		case 11:
			page := try("events/read", `{"allow_gaps":true,"limit":3,"after":%d%s}`, dice.IntN(written+1), one("", `,"sets":["s"]`, `,"sets":["s"],"stream":"a"`)).(*commands.EventPage)
			note(sequences(page.Events))
		case 12:
			inspected, _ := try("groups/inspect", `{"group":%q,"sequence":%d}`, group, max(written-dice.IntN(10), 1)).(*commands.InspectedEvent)
			note(inspected.GetState())
		case 13:
			grant(one("s", "x"), "u")
			o.principal = "reader"
			if try("event-feeds/refresh", `{"feed":"f"}`) == nil {
				try("event-feeds/refresh", `{"feed":"f","allow_gaps":true}`)
			}
		case 14:
			if o.principal = "reader"; dice.IntN(4) == 0 {
				try("event-feeds/release", `{"feed":"f"}`)
			}
			try("event-feeds/open", `{"feed":"f","sources":[{"set":"s"},{"set":"u"}]}`)
		default:
			o.principal = "reader"
			if offer, _ := try("event-feeds/offer", `{"feed":"f","limit":%d,"refresh_partitions":true}`, 1+dice.IntN(30)).(*commands.Offer); offer.GetToken() != "" {
				note(sequences(offer.Events))
				o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, offer.Token)
			}
		}
		o.principal = "reader"
		feed, _ := try("event-feeds/get", `{"feed":"f"}`).(*commands.FoundFeed)
		o.principal = "admin"
		found, _ := try("groups/get", `{"group":%q}`, group).(*commands.FoundGroup)
		note(feed.GetInfo().GetLag(), found.GetInfo().GetLag())
	}
	return seen
}
