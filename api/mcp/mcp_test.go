package mcp_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// awkward is what a trip through a map and a float would change.
const awkward = `{"z":12345678901234567890123,"a":1.10,"2":-0,"1":1E2,"html":"<b>&</b>","escaped":"\u003c\u00e9\/é` + "\u2028" + `"}`

func putDocument(id, data string) string {
	return fmt.Sprintf(`{"command_id":%q,"mutations":[{"put_document":{"collection":"c","id":%[1]q,"data":%s}}]}`, id, data)
}

func tools(t *testing.T, a *agent) string {
	t.Helper()
	list, err := a.ListTools(deadline(t), nil)
	check(t, err)
	encoded, err := json.Marshal(list.Tools)
	check(t, err)
	return string(encoded)
}

func TestEveryOperationIsATool(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	list := tools(t, overHTTP(t, cluster.Nodes[0], cluster.AdminKey()))
	expect(t, list, "#", fmt.Sprint(len(commands.Operations())))
	expect(t, list, `#(description=="")#`, "[]")

	for name, want := range map[string]string{
		"keyload_commit":             `[false,true,true,["mutations","command_id"],["command_id","database","incarnation","intent","mutations","partition","tenant"]]`,
		"keyload_get_receipt":        `[true,false,true,["command_id"],["command_id","consistency","database","incarnation","intent","min_position","partition","tenant"]]`,
		"keyload_get_cluster_status": `[true,false,true,["incarnation"]]`,
		"keyload_delete_resource":    `[false,true,false,["kind","name"],["command_id","database","incarnation","kind","name","partition","tenant"]]`,
		"keyload_revoke_key":         `[false,true,false,["id"],["command_id","id","incarnation"]]`,
		"keyload_refresh_event_feed": `[false,true,false,["feed"],["allow_gaps","command_id","database","expected_revision","feed","incarnation","partition","tenant"]]`,
		"keyload_tail_event_feed":    `[true,false,true,["feed"],["consistency","database","feed","incarnation","limit","min_position","partition","tenant","wait"]]`,
	} {
		expect(t, gjson.Get(list, `#(name=="`+name+`")`).Raw,
			"[annotations.readOnlyHint,annotations.destructiveHint,annotations.idempotentHint,inputSchema.required,inputSchema.properties.@keys]", want)
	}
}

func TestReadOnlyServerCannotWrite(t *testing.T) {
	t.Parallel()
	g := goCaller{t, keyloadtest.Start(t)}
	a := overStdio(t, g.Client, mcp.Options{ReadOnly: true})
	for _, name := range gjson.Get(tools(t, a), "#.name").Array() {
		if verb := strings.Split(name.Str, "_")[1]; !slices.Contains([]string{"get", "inspect", "list", "read", "replay", "follow", "tail", "verify", "query", "count", "wait"}, verb) {
			t.Errorf("a read-only server offers %s", name)
		}
	}
	_, err := a.CallTool(deadline(t), &sdk.CallToolParams{Name: "keyload_commit", Arguments: json.RawMessage(putDocument("d", "1"))})
	if err == nil || !strings.Contains(err.Error(), "unknown tool") {
		t.Fatalf("a commit ended in %v", err)
	}
	expect(t, a.call("documents/get", `{"collection":"c","id":"d"}`), "code", `"NotFound"`)
}

func TestPayloadsStayExact(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, g goCaller) {
		const publish = `{"command_id":"p","mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":` + awkward + `}]}}]}`
		same(t, a.call("commit", publish), g.call("commit", publish))
		expect(t, a.call("streams/read", `{"topic":"t"}`), "events.0.data", awkward)
		expect(t, next(t, a.start("events/follow", `{"limit":1}`)), "events.0.data", awkward)
		expect(t, next(t, a.progress), "events.0.data", awkward)

		g.call("commit", putDocument("d", "[1e400]"))
		expect(t, a.call("documents/get", `{"collection":"c","id":"d"}`), "data", "[1e400]")
	})
}

// The SDK's client decodes structured content into floats and maps, so this reads the wire.
func TestStructuredContentStaysExact(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	goCaller{t, cluster.Client()}.call("commit", putDocument("d", awkward))
	reply := readAll(t, post(deadline(t), t, cluster.Nodes[0], cluster.AdminKey(), toolCall("keyload_get_document", `{"collection":"c","id":"d"}`)))
	_, message, _ := strings.Cut(reply, "data: ")
	expect(t, message, "result.structuredContent.data", awkward)
	same(t, gjson.Get(message, "result.content.0.text").Str, gjson.Get(message, "result.structuredContent").Raw)
}

func TestLargestPageCanBeRead(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, _ goCaller) {
		data := `"` + strings.Repeat(`<\"`, (commands.MaxPayloadBytes-2)/3) + `"`
		events := strings.Repeat(`,{"type":"T","data":`+data+`}`, 7)[1:]
		expect(t, a.call("commit", `{"command_id":"big","mutations":[{"publish":{"topic":"t","events":[`+events+`]}}]}`), "results.0.revision", "7")
		page := a.call("streams/read", `{"topic":"t"}`)
		if cursor := gjson.Get(page, "cursor"); cursor.Exists() { // As on stdio, whose messages are shorter.
			page = a.call("streams/read", `{"topic":"t","cursor":`+cursor.Raw+`}`)
		}
		expect(t, page, "events.#(revision==7).data", data)
	})
}

func TestRefusalsAreProblems(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, _ goCaller) {
		for _, c := range []struct{ name, request, code, detail string }{
			{"streams/read", `{"topic":"t","aftr":1}`, "Validation", "aftr is not a known field"},
			{"streams/read", `[]`, "Validation", "must be an object"},
			{"commit", putDocument("d", `{"a":1,"a":2}`), "Validation", "duplicate key"},
			{"commit", putDocument("d", strings.Repeat("[", 65)+strings.Repeat("]", 65)), "BudgetExceeded", "nested"},
			{"events/follow", `{"sts":["a"]}`, "Validation", "sts is not a known field"},
			{"events/follow", `{"wait":5}`, "Validation", "wait must be a duration"},
			{"events/follow", `{"wait":"61s"}`, "BudgetExceeded", "wait is above"},
			{"event-feeds/tail", `{"feed":"none"}`, "NotFound", "feed"},
		} {
			reply := a.call(c.name, c.request)
			if gjson.Get(reply, "code").Str != c.code || !strings.Contains(gjson.Get(reply, "detail").Str, c.detail) {
				t.Errorf("%s %s: got %s", c.name, c.request, reply)
			}
		}
	})
}

func publish(g goCaller, ids ...string) {
	for _, id := range ids {
		g.call("commit", `{"command_id":"`+id+`","mutations":[{"publish":{"topic":"t","events":[{"id":"`+id+`","type":"T","data":"`+strings.Repeat("x", 100)+`"}]}}]}`)
	}
}

func TestFollowIsBounded(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, g goCaller) {
		publish(g, "a", "b", "c")
		expect(t, a.call("events/follow", `{"limit":2,"wait":"60s"}`), "[delivered,events.#.id,next]", `[1,["a","b"],2]`)
		expect(t, a.call("events/follow", `{"after":2,"wait":"10ms"}`), "[events.#.id,next]", `[["c"],3]`)
		expect(t, a.call("events/follow", `{"start":"now","wait":"0s"}`), "[events,next]", `[[],3]`)

		result := a.start("events/follow", `{"after":2,"limit":2,"wait":"60s"}`)
		expect(t, next(t, a.progress), "events.#.id", `["c"]`)
		publish(g, "d")
		expect(t, next(t, result), "[events.#.id,next]", `[["c","d"],4]`)
	})
}

func TestTailWithoutProgressReturnsTheOffer(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, g goCaller) {
		publish(g, "a")
		g.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
		same(t, a.call("event-feeds/tail", `{"feed":"f","wait":"10ms"}`), `{"delivered":0}`)
		offer := g.call("event-feeds/offer", `{"feed":"f"}`)
		same(t, a.call("event-feeds/tail", `{"feed":"f"}`), `{"delivered":1,"offer":`+asInTail(offer)+`}`)
	})
}

func TestPageFitsMaxBytesAsJSON(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, a *agent, g goCaller) {
		publish(g, "a", "b", "c", "d", "e", "f")
		page := a.call("streams/read", `{"topic":"t","max_bytes":1200}`)
		if events := gjson.Get(page, "events.#").Int(); len(page) > 1200 || events == 0 {
			t.Fatalf("%d events in %d bytes: %s", events, len(page), page)
		}
		expect(t, page, "has_more", "true")
		expect(t, a.call("streams/read", `{"topic":"t","max_bytes":400}`), "code", `"BudgetExceeded"`)
	})
}

func TestNamedDefaultOverridesTheClientsScope(t *testing.T) {
	t.Parallel()
	g := goCaller{t, keyloadtest.Start(t)}
	g.call("commit", putDocument("d", "1"))
	a := overStdio(t, g.Database("other"), mcp.Options{})
	expect(t, a.call("documents/get", `{"collection":"c","id":"d"}`), "code", `"NotFound"`)
	expect(t, a.call("documents/get", `{"collection":"c","id":"d","database":"default"}`), "data", "1")
}

func TestRevokedKeyEndsAStreamWithNothingGathered(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	g := goCaller{t, cluster.Client()}
	publish(g, "a")
	g.call("principals/put", `{"name":"reader","grants":[{"kind":"topic","resource":"t","permissions":["read"]}]}`)
	key := g.call("keys/create", `{"principal":"reader"}`)
	a := overHTTP(t, cluster.Nodes[0], gjson.Get(key, "key").Str)
	result := a.start("events/follow", `{"wait":"60s"}`)
	next(t, a.progress)
	g.call("keys/revoke", gjson.Get(key, "{id}").Raw)
	expect(t, next(t, result), "[@keys,error.code]", `[["delivered","error"],"Unauthenticated"]`)
}
