package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

func TestIdleReceivesWriteNothing(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	admin.ok("groups/create", `"group":"g","set":"orders"`)
	openFeed(admin.in("fed"))
	before := admin.metric("raft_last_index")
	for _, d := range transports {
		for _, wait := range []string{"", `,"wait":"0.02s"`} {
			same(t, "messages", admin.via(d).ok("queues/receive", `"queue":"jobs"`+wait).get("deliveries"), "[]")
			same(t, "events", admin.via(d).ok("groups/receive", `"group":"g"`+wait).get("deliveries"), "[]")
			same(t, "the feed's revision", admin.in("fed").via(d).ok("event-feeds/offer", feed+wait).get("revision"), "1")
		}
	}
	same(t, "the log's end", admin.metric("raft_last_index"), before)
}

func TestAFollowerDeliversWhatWasJustCommitted(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	leader := cluster.Leader()
	writer, worker := connect(t, cluster.Nodes[leader]), connect(t, cluster.Nodes[(leader+1)%3])
	for i := range 60 {
		id := fmt.Sprint(i)
		writer.commit(enqueue(id, id))
		fields := `"queue":"jobs","command_id":"receive-` + id + `"`
		same(t, "the message", worker.via(transports[i%3]).ok("queues/receive", fields).get("deliveries.*.data"), id)
		same(t, "the replay", writer.ok("queues/receive", fields).get("deliveries.*.data"), id)
	}
}

func TestAThousandWaitersDoNotAllProposeForOneMessage(t *testing.T) {
	const waiters = 1000
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	s := admin.session()
	defer s.close()
	for tag := range waiters {
		s.send(admin.wireCall(tag, "queues/receive", `"queue":"jobs","wait":"60s","lease":"1h"`))
	}
	eventually(t, "all wait", func() bool { return admin.metric("waiting_receives") == waiters })

	got := map[string]bool{}
	expect := func(count int) {
		for range count {
			got[s.answer(commands.OpReceiveQueue.Operation).get("deliveries.*.id")] = true
		}
	}
	const singles = 10
	for i := range singles {
		admin.commit(enqueue(fmt.Sprint(i), "1"))
		expect(1)
	}
	// Each message costs its commit, its claim and at most two that come too late.
	if count := admin.metric("proposals_total"); count > 4*singles {
		t.Errorf("%d messages took %v proposals", singles, count)
	}

	var burst []string
	for i := singles; i < waiters; i++ {
		burst = append(burst, enqueue(fmt.Sprint(i), "1"))
	}
	admin.commit(burst...)
	expect(len(burst))
	same(t, "distinct messages", len(got), waiters)
	same(t, "a waiter got nothing", got[""], false)
}

func TestAWaiterThatLeavesPassesOnItsTurn(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	s := admin.session()
	defer s.close()
	for tag := range 2 {
		s.send(admin.wireCall(tag, "queues/receive", `"queue":"jobs","wait":"60s"`))
		eventually(t, "it waits", func() bool { return admin.metric("waiting_receives") == float64(tag+1) })
	}
	s.send(&wire.Call{Tag: 0, Cancel: true})
	same(t, "the first", s.answer(commands.OpReceiveQueue.Operation).code, "Unavailable")
	admin.commit(`{"enqueue":{"queue":"jobs","id":"timer","data":1,"delay":"0.05s"}}`)
	same(t, "the second", s.answer(commands.OpReceiveQueue.Operation).get("deliveries.*.id"), "timer")
}

func TestAReceivePassesAnyNumberOfFilteredEvents(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	admin.ok("groups/create", `"group":"g","set":"orders","types":["Noted"]`)
	noise := `{"append":{"set":"orders","stream":"o1","events":[` + strings.Repeat(`{"type":"Noise","data":0},`, 999) + `{"type":"Noise","data":0}]}}`
	for range 2*commands.MaxWork/1000 + 1 {
		admin.commit(noise)
	}
	admin.commit(appendTo("o1", "wanted", "1"))
	same(t, "the event", admin.ok("groups/receive", `"group":"g"`).get("deliveries.*.event.id"), "wanted")
}
