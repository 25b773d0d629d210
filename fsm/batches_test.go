package fsm_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

func (o *office) receiveBatch(most int) (events int, token string) {
	got := o.ask("groups/receive", `{"group":"g","max":%d,"batch":true}`, most).(*commands.EventDeliveries).Deliveries
	if len(got) == 0 {
		return 0, ""
	}
	for _, d := range got[:len(got)-1] {
		if d.Token != "" {
			o.t.Fatalf("event %d has a token of its own", d.Event.Sequence)
		}
	}
	return len(got), got[len(got)-1].Token
}

func (o *office) ack(token string) { o.ask("commit", `{"mutations":[{"ack":{"token":%q}}]}`, token) }

func TestAHealthyGroupKeepsNoRows(t *testing.T) {
	for _, streams := range []int{1, 100, 1500, 5000} {
		o := newOffice(t)
		o.ask("groups/create", `{"group":"g","set":"s"}`)
		for from := 0; from < 10_000; from += 1000 {
			o.appendToEach(from, 1000, streams)
		}
		for handled := 0; handled < 10_000; {
			var tokens []string
			for range 3 { // workers
				events, token := o.receiveBatch(1000)
				if handled += events; events > 0 {
					tokens = append(tokens, token)
				}
			}
			if keys := len(o.tableKeys('V')) + len(o.tableKeys('K')); keys != 1+len(tokens) || len(tokens) == 0 {
				t.Fatalf("%d streams: %d batches have %d keys", streams, len(tokens), keys)
			}
			for _, token := range tokens {
				o.ack(token)
			}
			o.now = o.now.Add(10 * time.Millisecond)
		}
		if g := o.group("g"); g.Checkpoint != 10_000 || g.Lag != 0 {
			t.Fatalf("%d streams: the group ends as %v", streams, g)
		}
	}
}

// TestPassedEventsComeInOrder has workers hold and finish batches of interleaved streams in any order.
func TestPassedEventsComeInOrder(t *testing.T) {
	for seed := range uint64(12) {
		const total = 600
		o, rng := newOffice(t), rand.New(rand.NewPCG(seed, 0))
		o.ask("groups/create", `{"group":"g","set":"s"}`)
		for range total / 10 {
			o.appendToEach(rng.IntN(100), 10, 10+rng.IntN(90))
		}
		var out [][]*commands.EventDelivery
		handed, holder := map[string]uint64{}, map[string]string{}
		for steps, done := 0, 0; done < total; steps++ {
			if steps > 10*total {
				t.Fatalf("seed %d: stuck after %d events", seed, done)
			}
			if len(out) == 0 || len(out) < 5 && rng.IntN(3) > 0 {
				got := o.ask("groups/receive", `{"group":"g","max":%d,"batch":true}`, 1+rng.IntN(40)).(*commands.EventDeliveries).Deliveries
				for _, d := range got {
					stream, token := d.Event.Stream, got[len(got)-1].Token
					if handed[stream]++; d.Event.Revision != handed[stream] || cmp.Or(holder[stream], token) != token {
						t.Fatalf("seed %d: %v is out of turn", seed, d.Event)
					}
					holder[stream] = token
				}
				if len(got) > 0 {
					out = append(out, got)
				}
				continue
			}
			i := rng.IntN(len(out))
			o.ack(out[i][len(out[i])-1].Token)
			for _, d := range out[i] {
				delete(holder, d.Event.Stream)
			}
			done += len(out[i])
			out = slices.Delete(out, i, i+1)
		}
		if g := o.group("g"); g.Checkpoint != total || g.Lag != 0 {
			t.Fatalf("seed %d: the group ends as %v", seed, g)
		}
	}
}

func TestASlowKeyHoldsUpNoOther(t *testing.T) {
	o := newOffice(t)
	o.ask("groups/create", `{"group":"g","set":"s"}`)
	for range 10 {
		o.appendToEach(0, 1000, 1)
	}
	o.appendToEach(1, 1, 2)
	o.sleepers = map[string]sleeper{}
	const request = `{"group":"g","max":1000,"batch":true}`
	_, slow := o.receiveBatch(1000)
	if events, _ := o.receiveBatch(1000); events != 0 || o.look("groups/receive", request) {
		t.Fatalf("got %d events, or no wait, while the key may be free in a moment", events)
	}
	if due := o.sleepers[request].wait.Due.Sub(o.now); due != 25*time.Millisecond {
		t.Fatalf("the receiver waits for %v", due)
	}
	events := 0
	for tries := 0; events == 0 && tries < 3; tries++ {
		o.now = o.now.Add(25 * time.Millisecond)
		events, _ = o.receiveBatch(1000)
	}
	if o.ack(slow); events != 1 || o.group("g").Checkpoint != 1000 {
		t.Fatalf("got %d events past the slow key, and the group is %v", events, o.group("g"))
	}
}

func TestAReceiveWakesOnceABusyKeyIsFree(t *testing.T) {
	o := newOffice(t)
	o.ask("groups/create", `{"group":"g","set":"s"}`)
	o.appendToEach(0, 20, 1)
	const request = `{"group":"g","max":10,"batch":true}`
	_, first := o.receiveBatch(10)
	o.sleepers = map[string]sleeper{}
	if events, _ := o.receiveBatch(10); events != 0 || o.look("groups/receive", request) {
		t.Fatalf("got %d events, or no wait, while the key is busy", events)
	}
	o.ack(first)
	if o.sleepers = map[string]sleeper{}; !o.look("groups/receive", request) {
		t.Error("the receiver waits, though the key is free")
	}
}

// Both the first receive and the deletion have more to do than one command may.
func TestAGroupOverThousandsOfPartitions(t *testing.T) {
	const partitions = 3000
	o := newOffice(t)
	o.spread(partitions)
	o.ask("groups/create", `{"group":"g","set":"s","all_partitions":true,"max_leased":2500}`)
	served := map[string]bool{}
	for more := true; more; {
		got := o.ask("groups/receive", `{"group":"g","max":1000,"all_partitions":true}`).(*commands.EventDeliveries)
		for _, d := range got.Deliveries {
			served[d.Partition] = true
		}
		more = got.GetIncomplete() || len(got.Deliveries) > 0
	}
	if len(served) != 2500 {
		t.Fatalf("served %d partitions", len(served))
	}
	o.ask("groups/delete", `{"group":"g"}`)
	if chores := o.runChores(); chores == 0 {
		t.Fatal("the deletion left no chore")
	}
	for _, table := range []byte("DEGKPVXY") {
		if keys := o.tableKeys(table); len(keys) > 0 {
			t.Errorf("%d keys are left, such as %q", len(keys), keys[0])
		}
	}
}
