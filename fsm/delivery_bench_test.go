package fsm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

const benchBatch = 100

func ackAll[D interface{ GetToken() string }](o *office, deliveries []D) {
	var acks []*commands.Mutation
	for _, d := range deliveries {
		acks = append(acks, &commands.Mutation{Ack: &commands.Ack{Token: d.GetToken()}})
	}
	if _, err := o.commit(acks...); err != nil || len(acks) != benchBatch {
		o.t.Fatalf("acking %d deliveries: %v", len(acks), err)
	}
	o.now = o.now.Add(time.Millisecond)
}

// BenchmarkJobs enqueues, receives and acks, in batches. An operation is one message.
func BenchmarkJobs(b *testing.B) {
	o := newOffice(b)
	b.ReportAllocs()
	for range (b.N + benchBatch - 1) / benchBatch {
		o.enqueueMany(benchBatch, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Data: benchData} })
		got, err := call(o.replica, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Max: benchBatch}})
		o.must(err)
		ackAll(o, got.Deliveries)
	}
}

// BenchmarkGroup receives and acks the events of 1,000 streams, in batches, alone and beside a
// million events that wait behind a dead one. An operation is one event.
func BenchmarkGroup(b *testing.B) {
	for _, blocked := range []int{0, 1_000_000} {
		o := newOffice(b)
		o.ask("groups/create", `{"group":"g","set":"s"}`)
		receive := func(most uint32) *commands.EventDeliveries {
			got, err := call(o.replica, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: "g", Claiming: &commands.Claiming{Max: most}})
			o.must(err)
			return got
		}
		publishMany(o.replica, blocked+1, "1")
		o.ask("commit", `{"mutations":[{"nack":{"token":%q,"final":true}}]}`, receive(1).Deliveries[0].Token)
		for more := true; more; {
			more = receive(1).GetIncomplete()
		}
		b.Run(fmt.Sprint("blocked=", blocked), func(b *testing.B) {
			batches := (b.N + benchBatch - 1) / benchBatch
			for batch := range batches {
				appends := make([]*commands.Mutation, benchBatch)
				for i := range appends {
					appends[i] = &commands.Mutation{Append: &commands.Append{Set: "s", Stream: fmt.Sprint((batch*benchBatch + i) % 1000),
						Events: []*commands.NewEvent{{Type: "T", Data: benchData}}}}
				}
				_, err := o.commit(appends...)
				o.must(err)
			}
			o.must(o.store.Checkpoint())
			b.ReportAllocs()
			b.ResetTimer()
			for range batches {
				ackAll(o, receive(benchBatch).Deliveries)
			}
		})
	}
}

// BenchmarkOffer freezes and acks a page of a feed whose 10,000 partitions all have events.
func BenchmarkOffer(b *testing.B) {
	o := newOffice(b)
	for range 1 + b.N/100 {
		o.spread(10_000)
	}
	o.ask("event-feeds/open", `{"feed":"f","sources":[{"set":"s"}]}`)
	o.must(o.store.Checkpoint())
	b.ResetTimer()
	for range b.N {
		o.ask("event-feeds/ack", `{"feed":"f","token":%q}`, o.ask("event-feeds/offer", `{"feed":"f"}`).(*commands.Offer).Token)
	}
}
