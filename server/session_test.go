package server_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

func TestASessionKeepsTheOrderOfItsWrites(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	leader := cluster.Leader()
	admin := connect(t, cluster.Nodes[(leader+1)%3])
	s := admin.session()
	defer s.close()
	const batches, each = 20, 50
	for batch := range batches {
		var calls []*wire.Call
		for i := range each {
			calls = append(calls, admin.wireCall(batch*each+i+1, "commit", mutations(appendTo("o1", "", "1"))))
		}
		s.send(calls...)
	}
	same(t, "closing the sending half", s.CloseSend(), nil)
	for range batches * each {
		a := s.answer(commands.OpCommit.Operation)
		same(t, "the revision of "+a.body, a.get("results.0.revision"), a.kind)
	}
	same(t, "after the last answer", s.answer(nil), answer{code: "transport", body: "EOF"})

	eventually(t, "a follower names the leader", func() bool {
		leader := cluster.Leader()
		s := connect(t, cluster.Nodes[(leader+1)%3]).session()
		defer s.close()
		s.send(&wire.Call{Tag: 1})
		s.answer(&commands.Operation{NewReply: func() commands.Message { return new(commands.Cut) }})
		return s.leader == cluster.Nodes[leader].GRPCAddr()
	})
}

func TestOneBadCallLeavesItsSessionWorking(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	key, id := admin.principal("clerk", "queue jobs write consume")
	s := admin.as(key).session()
	defer s.close()
	next := func() string {
		a := s.answer(commands.OpCommit.Operation)
		return a.kind + " " + a.code
	}

	s.send(admin.wireCall(1, "queues/receive", `"queue":"jobs","wait":"60s"`),
		&wire.Call{Tag: 2, Operation: 999},
		&wire.Call{Tag: 3, Operation: commands.OpCommit.Number, Request: []byte{0xff}})
	same(t, "an unknown operation", next(), "2 Validation")
	same(t, "garbage", next(), "3 Validation")
	s.send(admin.wireCall(4, "events/follow", ""))
	same(t, "a stream", next(), "4 Validation")
	s.send(&wire.Call{Tag: 1, Cancel: true}, &wire.Call{Tag: 77, Cancel: true})
	same(t, "the cancelled wait", next(), "1 Unavailable")
	s.send(admin.wireCall(5, "commit", mutations(enqueue("m", "1"))))
	same(t, "a good call", next(), "5 ")

	admin.ok("keys/revoke", `"id":"`+id+`"`)
	s.send(admin.wireCall(6, "commit", mutations(enqueue("n", "1"))))
	same(t, "a call after the revocation", next(), "6 Unauthenticated")
	same(t, "the session's end", next(), " Unauthenticated")
	same(t, "the messages", admin.ok("queues/list", `"queue":"jobs","state":"ready"`).get("messages.*.id"), "m")
	eventually(t, "nothing is held", func() bool { return admin.metric("held_bytes") == 0 })
}

func TestASessionSplitsLargeAnswers(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	admin.commit(appendTo("o1", "e1", text(commands.MaxPayloadBytes)))
	s := admin.session()
	defer s.close()
	var calls []*wire.Call
	for tag := range 24 {
		calls = append(calls, admin.wireCall(tag, "streams/read", `"set":"orders","stream":"o1"`))
	}
	s.send(calls...)
	tags := map[string]bool{}
	for range calls {
		a := s.answer(commands.OpReadStream.Operation)
		tags[a.kind] = true
		same(t, "the payload is whole", strings.Contains(a.body, text(commands.MaxPayloadBytes)), true)
	}
	same(t, "distinct tags", len(tags), len(calls))
}

func TestShutdownAnswersEveryCallThatASessionTook(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	for round := range 6 { // One shutdown may happen to find no call open.
		shutDownUnderLoad(t, cluster, fmt.Sprint("o", round))
	}
}

func shutDownUnderLoad(t *testing.T, cluster *keyloadtest.Cluster, stream string) {
	admin := connect(t, cluster.Nodes[0])
	s := admin.session()
	defer s.close()
	s.send(admin.wireCall(0, "queues/receive", `"queue":"jobs","wait":"60s"`))
	go func() {
		for tag, err := 1, error(nil); err == nil; tag++ {
			err = s.SendMsg(&wire.Calls{Calls: []*wire.Call{admin.wireCall(tag, "commit", mutations(appendTo(stream, "", "1")))}})
		}
	}()
	applied, waitEnded := 0, false
	for {
		a := s.answer(commands.OpCommit.Operation)
		if a.kind == "" {
			same(t, "the session's end", a.code, "Unavailable")
			break
		} else if a.code != "" {
			same(t, "a refusal", a.code, "Unavailable")
			waitEnded = waitEnded || a.kind == "0"
		} else if applied++; applied == 100 {
			go cluster.Nodes[0].Close()
		}
	}
	same(t, "the waiting receive was answered", waitEnded, true)
	cluster.Restart(0)
	head := connect(t, cluster.Nodes[0]).ok("streams/read", `"set":"orders","stream":"`+stream+`"`).get("head.revision")
	same(t, fmt.Sprint("events after ", applied, " receipts"), head, strconv.Itoa(applied))
}
