package client_test

import (
	"context"
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

func TestWhatIsReadIsTheCallersOwn(t *testing.T) {
	t.Parallel()
	c, ctx := keyloadtest.Start(t), patient(t)
	set, documents, queue := client.NewSet[client.RawEvent](c, "s"), client.NewCollection[json.RawMessage](c, "c"), client.NewQueue[json.RawMessage](c, "q")
	for _, id := range []string{"a", "b", "c"} {
		data := json.RawMessage(`"` + id + `"`)
		commit(t, c, set.Stream("s").Append(client.RawEvent{Type: "T", JSON: data}, client.ID(id)), documents.Put(id, data), queue.Enqueue(data, client.ID(id)))
	}
	var seen []string
	scribble := func(id string, data []byte) {
		text := string(data)
		for spare := data[:cap(data)]; len(spare) > 0; spare = spare[1:] {
			spare[0] = '!'
		}
		seen = append(seen, id+text)
	}
	for e, err := range set.Stream("s").Read(ctx) {
		check(t, err)
		scribble(e.Id, e.Data.JSON)
	}
	for e, err := range set.Follow(ctx, 0) {
		check(t, err)
		if scribble(e.Id, e.Data.JSON); e.Revision == 3 {
			break
		}
	}
	for d, err := range documents.List(ctx, "") {
		check(t, err)
		scribble(d.ID, d.Data)
	}
	check(t, queue.Work(ctx, func(_ context.Context, job *client.Job[json.RawMessage]) error {
		scribble(job.ID, job.Data)
		return nil
	}, client.Concurrency(1), client.UntilIdle()))
	same(t, strings.Join(seen, " "), strings.TrimSpace(strings.Repeat(`a"a" b"b" c"c" `, 4)))
}

// It is not parallel, since it weighs the whole heap.
func TestAKeptIDKeepsNoPayloadInMemory(t *testing.T) {
	const replies, payload = 64, 1 << 20
	node := (&fakeNode{answer: func(*commands.CommitRequest) *wire.Answer {
		return reply(&commands.Receipt{Results: []*commands.Result{{Id: "kept"}, {Id: strings.Repeat("x", payload)}}})
	}}).start(t)
	c := connect(t, client.Config{}, node)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // It empties the pools.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, kept := heap(), make([]string, replies)
	for i := range kept {
		kept[i] = answeredBy(t, c, "")
	}
	if grown := heap() - before; grown > replies*payload/4 {
		t.Errorf("%d IDs keep %d bytes", len(kept), grown)
	}
	same(t, kept[0], "kept")
}
