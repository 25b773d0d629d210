package client_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/client/outbox"
	"github.com/keyload/keyload/commands"
)

// takes says which options compile as a method's last arguments, by the language's own rule.
func takes(method any) string {
	signature := reflect.TypeOf(method)
	var names []string
	for name, constructor := range map[string]any{
		"Expect": client.Expect, "Generation": client.Generation, "ID": client.ID, "SkipKnown": client.SkipKnown, "Key": client.Key,
		"Headers": client.Headers[int], "Occurred": client.Occurred, "Delay": client.Delay, "Due": client.Due, "Expires": client.Expires,
		"Priority": client.Priority, "Unique": client.Unique,
		"Concurrency": client.Concurrency, "Lease": client.Lease, "Grace": client.Grace, "Logger": client.Logger,
		"UntilIdle": client.UntilIdle, "AllPartitions": client.AllPartitions, "SingleClaims": client.SingleClaims,
	} {
		if reflect.TypeOf(constructor).Out(0).AssignableTo(signature.In(signature.NumIn() - 1).Elem()) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestAnOptionCompilesOnlyWhereItApplies(t *testing.T) {
	var (
		collection client.Collection[int]
		queue      client.Queue[int]
		stream     client.Stream[deposited]
		topic      client.Topic[deposited]
		group      client.Group[deposited]
	)
	for want, methods := range map[string][]any{
		"Expect":     {collection.Put, collection.Delete, stream.Delete},
		"Generation": {stream.Purge, stream.Erase, topic.Purge, topic.Erase},
		"Expect Generation Headers ID Key Occurred SkipKnown":                 {stream.Append, stream.AppendAll},
		"Generation Headers ID Key Occurred SkipKnown":                        {topic.Publish, topic.PublishAll},
		"Delay Due Expires Headers ID Key Priority SkipKnown Unique":          {queue.Enqueue},
		"AllPartitions Concurrency Grace Lease Logger UntilIdle":              {group.Work},
		"AllPartitions Concurrency Grace Lease Logger SingleClaims UntilIdle": {queue.Work, outbox.Drain},
	} {
		for _, method := range methods {
			if got := takes(method); got != want {
				t.Errorf("%T takes %q, want %q", method, got, want)
			}
		}
	}
}

func TestEveryOptionReachesTheNode(t *testing.T) {
	node := (&fakeNode{}).start(t)
	c, noon := connect(t, client.Config{}, node), time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	collection, stream, topic := client.NewCollection[int](c, "c"), accountsIn(c).Stream("s"), client.NewTopic[deposited](c, "t")
	expect, generation, occurred := client.Expect(1), client.Generation(2), client.Occurred(noon)
	id, skip, key, headers := client.ID("i"), client.SkipKnown(), client.Key("k"), client.Headers(map[string]int{"h": 1})
	commit(t, c,
		collection.Put("d", 0, expect), collection.Delete("d", expect), stream.Delete(expect),
		stream.Purge(9, generation), topic.Erase(8, 9, generation),
		stream.Append(deposited{}, expect, generation, id, skip, key, headers, occurred),
		topic.Publish(deposited{}, generation, id, skip, key, headers, occurred),
		client.NewQueue[int](c, "q").Enqueue(0, id, skip, key, headers, client.Delay(time.Minute), client.Due(noon), client.Expires(noon.Add(time.Hour))))

	const events = `"events":[{"id":"i","type":"Deposited","data":{"Amount":0},"headers":{"h":1},"schema_version":1,"key":"k","occurred":"2030-01-02T12:00:00Z"}]`
	var want commands.CommitRequest
	check(t, commands.DecodeJSON([]byte(`{"mutations":[
		{"put_document":{"collection":"c","id":"d","data":0,"expected_revision":1}},
		{"delete_document":{"collection":"c","id":"d","expected_revision":1}},
		{"delete_stream":{"set":"accounts","stream":"s","expected_revision":1}},
		{"purge":{"set":"accounts","stream":"s","generation":2,"through":9}},
		{"erase":{"topic":"t","generation":2,"from":8,"through":9}},
		{"append":{"set":"accounts","stream":"s","expected_revision":1,"generation":2,"skip_known":true,`+events+`}},
		{"publish":{"topic":"t","generation":2,"skip_known":true,`+events+`}},
		{"enqueue":{"queue":"q","data":0,"id":"i","key":"k","headers":{"h":1},"skip_known":true,
			"delay":"60s","due":"2030-01-02T12:00:00Z","expires":"2030-01-02T13:00:00Z"}}]}`), &want))
	for i, got := range node.commits[0].Mutations {
		if !proto.Equal(got, want.Mutations[i]) {
			t.Errorf("the node got %v, want %v", got, want.Mutations[i])
		}
	}
}
