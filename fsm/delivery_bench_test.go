package fsm_test

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

const benchBatch = 1000

func newBenchOffice(b *testing.B) *office {
	o := newOffice(b)
	o.encoding = wire.Protobuf
	return o
}

// reportCPU reports the process's CPU time from now on, background work included.
func reportCPU(b *testing.B) (stop func()) {
	used := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	before := used()
	b.ReportAllocs()
	b.ResetTimer()
	return func() { b.ReportMetric(float64(used()-before)/float64(b.N), "cpu-ns/op") }
}

func ackAll[D interface{ GetToken() string }](o *office, deliveries []D, want int) {
	var acks []*commands.Mutation
	for _, d := range deliveries {
		if d.GetToken() != "" {
			acks = append(acks, &commands.Mutation{Ack: &commands.Ack{Token: d.GetToken()}})
		}
	}
	if _, err := o.commit(acks...); err != nil || len(deliveries) != want {
		o.t.Fatalf("acking %d deliveries: %v", len(acks), err)
	}
	o.now = o.now.Add(time.Millisecond)
}

// BenchmarkJobs enqueues, receives and acks, in batches. An operation is one message.
func BenchmarkJobs(b *testing.B) {
	o := newBenchOffice(b)
	defer reportCPU(b)()
	for range (b.N + benchBatch - 1) / benchBatch {
		o.enqueueMany(benchBatch, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Data: benchData} })
		got, err := call(o.replica, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Max: benchBatch}})
		o.must(err)
		ackAll(o, got.Deliveries, benchBatch)
	}
}

// BenchmarkSingleJobs enqueues with a command each, 32 to an entry, and receives and acks 100 at a time.
func BenchmarkSingleJobs(b *testing.B) {
	o := newBenchOffice(b)
	encoded := make([][]byte, b.N)
	for i := range encoded {
		call, err := o.prepare(commands.OpCommit.Operation, &commands.CommitRequest{
			Mutations: []*commands.Mutation{{Enqueue: &commands.Enqueue{Queue: "q", Data: benchData}}},
		})
		o.must(err)
		encoded[i] = o.encode(call, "")
	}
	defer reportCPU(b)()
	for batch := range slices.Chunk(encoded, 100) {
		for entry := range slices.Chunk(batch, 32) {
			o.now = o.now.Add(time.Millisecond)
			_, err := o.apply(entry...)
			o.must(err)
		}
		got, err := call(o.replica, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Max: benchBatch}})
		o.must(err)
		ackAll(o, got.Deliveries, len(batch))
	}
}

// BenchmarkGroup receives and acks the events of interleaved streams: one of a stream in a batch,
// ten, or one beside a million that wait behind a dead event. An operation is one event.
func BenchmarkGroup(b *testing.B) {
	for _, c := range []struct {
		name                      string
		streams, workers, blocked int
	}{{"plain", 5000, 4, 0}, {"runs", 100, 1, 0}, {"blocked", 5000, 4, 1_000_000}} {
		b.Run(c.name, func(b *testing.B) {
			o := newBenchOffice(b)
			o.ask("groups/create", `{"group":"g","set":"s"}`)
			receive := func(most uint32) *commands.EventDeliveries {
				got, err := call(o.replica, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: "g", Batch: true, Claiming: &commands.Claiming{Max: most}})
				o.must(err)
				return got
			}
			publishMany(o.replica, c.blocked+1, "1")
			o.ask("commit", `{"mutations":[{"nack":{"token":%q,"final":true}}]}`, receive(1).Deliveries[0].Token)
			for more := true; more; {
				more = receive(1).GetIncomplete()
			}
			batches := (b.N + benchBatch - 1) / benchBatch
			for batch := range batches {
				o.appendToEach(batch*benchBatch, benchBatch, c.streams)
			}
			o.must(o.store.Checkpoint())
			defer reportCPU(b)()
			var out [][]*commands.EventDelivery
			for range batches {
				if out = append(out, receive(benchBatch).Deliveries); len(out) == c.workers {
					ackAll(o, out[0], benchBatch)
					out = out[1:]
				}
			}
			for _, deliveries := range out {
				ackAll(o, deliveries, benchBatch)
			}
		})
	}
}

// BenchmarkOffer freezes and acks a page of a feed whose 10,000 partitions all have events.
func BenchmarkOffer(b *testing.B) {
	o := newBenchOffice(b)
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
