package fsm_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

var benchData = []byte(`{"card":"4242","note":"` + strings.Repeat("x", 230) + `"}`)

// BenchmarkAppend applies entries of 100 single-event commands over 10,000 streams.
func BenchmarkAppend(b *testing.B) {
	b.Run("kept for ever", func(b *testing.B) { benchmarkAppend(b, func(time.Time) string { return rand.Text() }) })
	b.Run("expiring", func(b *testing.B) {
		benchmarkAppend(b, func(now time.Time) string { return commands.NewExpiringID(now.Add(time.Hour)) })
	})
}

// benchmarkAppend has the clock run as it would at 50,000 commands a second.
func benchmarkAppend(b *testing.B, newID func(now time.Time) string) {
	const interval = time.Second / 50_000
	r := newReplica(b, b.TempDir())
	defer r.close()
	encoded := make([][]byte, b.N)
	for i := range encoded {
		call, err := r.prepare(commands.OpCommit.Operation, &commands.CommitRequest{
			Meta: &commands.Meta{CommandId: newID(epoch.Add(time.Duration(i) * interval))},
			Mutations: []*commands.Mutation{{Append: &commands.Append{
				Set: "orders", Stream: fmt.Sprint("order-", i%10_000), ExpectedRevision: new(uint64(i / 10_000)),
				Events: []*commands.NewEvent{{Id: rand.Text(), Type: "Noted", Data: benchData}},
			}}},
		})
		r.must(err)
		encoded[i] = r.encode(call, "")
	}
	b.ReportAllocs()
	b.ResetTimer()
	for ; len(encoded) > 0; encoded = encoded[min(100, len(encoded)):] {
		r.now = r.now.Add(100 * interval)
		_, err := r.apply(encoded[:min(100, len(encoded))]...)
		r.must(err)
	}
}

// BenchmarkReadPage reads and encodes a page of 1,000 events.
func BenchmarkReadPage(b *testing.B) {
	r := newReplica(b, b.TempDir())
	defer r.close()
	publishMany(r, 1000, string(benchData))
	for _, step := range [][2]string{
		{"resources/put", `{"kind":"set","name":"s","protected":["/data/card"]}`},
		{"principals/put", `{"name":"redacted","grants":[{"kind":"set","resource":"s","permissions":["read"]}]}`},
		{"keys/create", `{"principal":"redacted"}`},
	} {
		_, err := r.send(step[0], step[1])
		r.must(err)
	}
	for _, r.principal = range []string{"admin", "redacted"} {
		b.Run(r.principal, func(b *testing.B) {
			b.ReportAllocs()
			call, err := r.prepare(commands.OpReadEvents.Operation, &commands.ReadEventsRequest{Limit: 1000})
			r.must(err)
			call.Encoding = wire.Protobuf
			for b.Loop() {
				_, err := r.machine.Read(b.Context(), call, r.now)
				r.must(err)
			}
		})
	}
}

func benchOrder(i int) string {
	return fmt.Sprintf(`{"status":"s%d","n":%d,"order":%s}`, i%10, i*7919%1_000_003, benchData)
}

// BenchmarkQuery reads and encodes the last 20 documents of a range.
func BenchmarkQuery(b *testing.B) {
	r := newReplica(b, b.TempDir())
	defer r.close()
	r.mustSend("resources/put", `{"kind":"collection","name":"c","indexes":[{"name":"i","fields":["/status","/n"]}]}`)
	r.fill("default", 50_000, benchOrder)
	r.must(r.store.Checkpoint())
	call, err := r.prepare(commands.OpQueryDocuments.Operation, &commands.QueryDocumentsRequest{
		Collection: "c", Range: &commands.IndexRange{Index: "i", Equal: [][]byte{[]byte(`"s3"`)}}, Direction: "backward", Limit: 20,
	})
	r.must(err)
	call.Encoding = wire.Protobuf
	b.ReportAllocs()
	for b.Loop() {
		call.Spare, err = r.machine.Read(b.Context(), call, r.now)
		r.must(err)
	}
}

// BenchmarkBuild indexes documents.
func BenchmarkBuild(b *testing.B) {
	r := newReplica(b, b.TempDir())
	defer r.close()
	r.fill("default", b.N, benchOrder)
	r.must(r.store.Checkpoint())
	b.ReportAllocs()
	b.ResetTimer()
	r.mustSend("resources/put", `{"kind":"collection","name":"c","indexes":[{"name":"i","fields":["/status","/n"]}]}`)
	r.runChores()
}
