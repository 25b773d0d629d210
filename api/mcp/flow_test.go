package mcp_test

import (
	"fmt"
	"iter"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

const orderLog = `{"set":"orders","stream":"order-1"}`

func event(id string, total int) string {
	return fmt.Sprintf(`{"id":%q,"type":"Priced","data":{"total":%d,"sku":9007199254740993}}`, id, total)
}

func appendTo(commandID, conditions string, events ...string) string {
	return fmt.Sprintf(`{"command_id":%q,"mutations":[{"append":{"set":"orders","stream":"order-1",%s"events":[%s]}}]}`,
		commandID, conditions, strings.Join(events, ","))
}

// flow is a three-node cluster with both clients, and every outcome that they have had.
type flow struct {
	t       *testing.T
	cluster *keyloadtest.Cluster
	agent   *agent
	program goCaller

	mu       sync.Mutex
	outcomes []outcome
}

type outcome struct{ name, request, reply string }

func (f *flow) connect() {
	leader := f.cluster.Leader()
	f.agent = overHTTP(f.t, f.cluster.Nodes[(leader+1)%3], f.cluster.AdminKey())
	f.program = goCaller{f.t, f.cluster.Client()}
}

func (f *flow) write(by caller, name, request string) string {
	reply := by.call(name, request)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outcomes = append(f.outcomes, outcome{name, request, reply})
	return reply
}

// replay sends every write again through both clients.
func (f *flow) replay() {
	f.t.Helper()
	before := f.read()
	for _, o := range f.outcomes {
		same(f.t, f.agent.call(o.name, o.request), o.reply)
		same(f.t, f.program.call(o.name, o.request), o.reply)
	}
	same(f.t, f.read(), before) // Even the position.
}

func (f *flow) read() string {
	f.t.Helper()
	page := f.agent.call("streams/read", orderLog)
	same(f.t, f.program.call("streams/read", orderLog), page)
	return page
}

// TestOneFlowThroughBothClients takes a stream and a feed through MCP and the Go client by turns.
func TestOneFlowThroughBothClients(t *testing.T) {
	t.Parallel()
	f := &flow{t: t, cluster: keyloadtest.StartCluster(t, 3)}
	f.connect()

	seeded := f.write(f.agent, "commit", appendTo("seed", `"expected_revision":0,`, event("e1", 1), event("e2", 2), event("e3", 3)))
	expect(t, seeded, "results", `[{"generation":1,"revision":3,"sequence":3}]`)
	f.refusals()
	f.race()
	f.replay()

	opened := f.write(f.agent, "event-feeds/open", `{"command_id":"open","feed":"audit","sources":[{"set":"orders"}]}`)
	expect(t, opened, "coverage", `[{"partition":"default","set":"orders","checkpoint":0}]`)
	first := f.program.call("event-feeds/offer", `{"feed":"audit","limit":2}`)
	expect(t, first, "events.#.id", `["e1","e2"]`)
	second := f.tail(first, func() string {
		f.write(f.agent, "event-feeds/ack", `{"command_id":"ack-1","feed":"audit","token":`+gjson.Get(first, "token").Raw+`}`)
		return f.agent.call("event-feeds/offer", `{"feed":"audit","limit":1}`)
	})
	expect(t, second, "events.#.id", `["e3"]`)

	before := f.read()
	for i := range f.cluster.Nodes {
		f.cluster.Stop(i)
	}
	f.cluster.Restart(0, 1, 2)
	f.connect()

	same(t, f.read(), before)
	f.replay()
	same(t, asInTail(f.agent.call("event-feeds/offer", `{"feed":"audit"}`)), asInTail(second))
	third := f.tail(second, func() string {
		f.write(f.program, "event-feeds/ack", `{"command_id":"ack-2","feed":"audit","token":`+gjson.Get(second, "token").Raw+`}`)
		return f.program.call("event-feeds/offer", `{"feed":"audit"}`)
	})
	expect(t, third, "events.#.revision", `[4]`)
	f.release(third)
	f.replay()
}

func (f *flow) refusals() {
	t, before := f.t, gjson.Get(f.read(), "{events,head}").Raw
	for i, by := range []caller{f.agent, f.program} {
		for _, refusal := range []struct{ request, code string }{
			{appendTo(fmt.Sprint("exists", i), `"expected_revision":0,`, event("e4", 4)), "RevisionConflict"},
			{appendTo("seed", `"expected_revision":0,`, event("e1", 1), event("e2", 2), event("e3", 30)), "Conflict"},
			{appendTo(fmt.Sprint("changed-event", i), "", event("e3", 30)), "Conflict"},
			{appendTo(fmt.Sprint("partly-known", i), "", event("e4", 4), event("e3", 3)), "DuplicateEventId"},
			{appendTo(fmt.Sprint("other-generation", i), `"generation":2,`, event("e4", 4)), "TokenInvalidated"},
		} {
			expect(t, f.write(by, "commit", refusal.request), "code", `"`+refusal.code+`"`)
			expect(t, f.read(), "{events,head}", before)
		}
	}

	const cart = `"set":"carts","stream":"cart-1"`
	f.write(f.program, "commit", `{"command_id":"new-life","mutations":[{"append":{`+cart+`,"events":[`+event("c1", 1)+`]}},{"delete_stream":{`+cart+`}}]}`)
	late := f.write(f.agent, "commit", `{"command_id":"old-generation","mutations":[{"append":{`+cart+`,"generation":1,"events":[`+event("c2", 2)+`]}}]}`)
	expect(t, late, "code", `"TokenInvalidated"`)
	expect(t, f.agent.call("streams/read", `{`+cart+`}`), "head", `{"generation":2,"first_revision":1,"revision":0}`)

	f.agent.call("principals/put", `{"name":"auditor","grants":[{"kind":"set","resource":"orders","permissions":["read"]}]}`)
	key := gjson.Get(f.agent.call("keys/create", `{"principal":"auditor"}`), "key").Str
	auditor, request := overHTTP(t, f.cluster.Nodes[0], key), appendTo("read-only", "", event("e4", 4))
	denied := auditor.call("commit", request)
	expect(t, denied, "code", `"PermissionDenied"`)
	same(t, goCaller{t, f.cluster.Connect(client.Config{Key: key})}.call("commit", request), denied)
	expect(t, auditor.call("streams/read", orderLog), "{events,head}", before)
}

func (f *flow) race() {
	var racing sync.WaitGroup
	replies := make([]string, 2)
	for i, by := range []caller{f.agent, f.program} {
		id := fmt.Sprint("race", i)
		racing.Go(func() { replies[i] = f.write(by, "commit", appendTo(id, `"expected_revision":3,`, event(id, 4))) })
	}
	racing.Wait()
	winner := 0
	if gjson.Get(replies[0], "code").Exists() {
		winner = 1
	}
	expect(f.t, replies[winner], "results.0.revision", "4")
	expect(f.t, replies[1-winner], "[code,current_revision,stored]", `["RevisionConflict",4,true]`)
	expect(f.t, f.read(), "events.#.id", fmt.Sprintf(`["e1","e2","e3","race%d"]`, winner))
}

func asInTail(offer string) string { return gjson.Get(offer, "{revision,events,token}").Raw }

// tails starts a tail in each client, and waits until both have the open offer.
func (f *flow) tails(open string, limit uint32) (result <-chan string, pull func() (*commands.Offer, error, bool)) {
	result = f.agent.start("event-feeds/tail", fmt.Sprintf(`{"feed":"audit","limit":%d}`, limit))
	pull, stop := iter.Pull2(f.program.Tail(deadline(f.t), &commands.TailRequest{Feed: "audit", Limit: limit}))
	f.t.Cleanup(stop)
	f.expectOffer(pull, open)
	return result, pull
}

func (f *flow) expectOffer(pull func() (*commands.Offer, error, bool), want string) {
	f.t.Helper()
	same(f.t, next(f.t, f.agent.progress), asInTail(want))
	offer, err, _ := pull()
	check(f.t, err)
	same(f.t, encode(f.t, offer), asInTail(want))
}

// tail expects the open offer, then the one that advance makes, and then a clean end.
func (f *flow) tail(open string, advance func() string) string {
	result, pull := f.tails(open, 2)
	offer := advance()
	f.expectOffer(pull, offer)
	same(f.t, next(f.t, result), `{"delivered":2,"last_revision":`+gjson.Get(offer, "revision").Raw+`,"last_token":`+gjson.Get(offer, "token").Raw+`}`)
	if _, err, more := pull(); more || len(f.agent.progress) > 0 {
		f.t.Fatalf("a tail went on past its limit: %v", err)
	}
	return offer
}

func (f *flow) release(open string) {
	result, pull := f.tails(open, 0)
	f.write(f.agent, "event-feeds/release", `{"command_id":"release","feed":"audit"}`)
	end := next(f.t, result)
	expect(f.t, end, "[delivered,error.code]", `[1,"TokenInvalidated"]`)
	_, err, _ := pull()
	expect(f.t, end, "error", encode(f.t, commands.AsProblem(err)))
}
