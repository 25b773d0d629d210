package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

func metric(t *testing.T, node *server.Server, name string) float64 {
	t.Helper()
	request, err := http.NewRequestWithContext(deadline(t), http.MethodGet, node.URL()+"/metrics", nil)
	check(t, err)
	response, err := bearer(node.AdminKey()).RoundTrip(request)
	check(t, err)
	_, line, _ := strings.Cut(readAll(t, response), "\nkeyload_"+name+" ")
	var value float64
	_, err = fmt.Sscan(line, &value)
	check(t, err)
	return value
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for ctx := deadline(t); !holds(); time.Sleep(10 * time.Millisecond) {
		check(t, ctx.Err())
	}
}

func TestRequestsAreBounded(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	key, status := cluster.AdminKey(), toolCall("keyload_get_cluster_status", "{}")
	for _, c := range []struct{ key, message, code string }{
		{"", status, "Unauthenticated"},
		{"wrong", `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`, "Unauthenticated"},
		{key, "[" + status + "]", "Validation"},
		{key, toolCall("keyload_commit", `"`+strings.Repeat("x", commands.MaxMessageBytes)+`"`), "BudgetExceeded"},
		{key, `{"jsonrpc":"2.0","id":1,"method":"ping","params":{"_meta":{"a":[` + strings.Repeat("{},", 30_000) + `{}]}}}`, "BudgetExceeded"},
	} {
		response := post(deadline(t), t, cluster.Nodes[0], c.key, c.message)
		expect(t, readAll(t, response), "[code,status]", fmt.Sprintf(`[%q,%d]`, c.code, response.StatusCode))
	}
}

func TestClientThatLeavesEndsItsStream(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	node, key := cluster.Nodes[0], cluster.AdminKey()
	goCaller{t, cluster.Client()}.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}],"partitions":["default"]}`)
	ctx, leave := context.WithCancel(deadline(t))
	post(ctx, t, node, key, toolCall("keyload_tail_event_feed", `{"feed":"f"},"_meta":{"progressToken":1}`))
	eventually(t, func() bool { return metric(t, node, "open_streams") == 1 })
	leave()
	eventually(t, func() bool { return metric(t, node, "open_streams") == 0 })
}

func TestGatheredEventsCountAgainstTheBudget(t *testing.T) {
	t.Parallel()
	const size = 100_000
	cluster := keyloadtest.StartCluster(t, 1)
	node, g := cluster.Nodes[0], goCaller{t, cluster.Client()}
	a := overHTTP(t, node, cluster.AdminKey())
	g.call("commit", appendTo("big", "", `{"id":"big","type":"T","data":"`+strings.Repeat("x", size)+`"}`))
	result := a.start("events/follow", `{"limit":3,"wait":"60s"}`)
	next(t, a.progress)
	publish(g, "second")
	next(t, a.progress) // So the first page is no longer being written.
	if held := metric(t, node, "held_bytes"); held < size {
		t.Fatalf("a call has gathered %d bytes, and the node counts %v", size, held)
	}
	publish(g, "third")
	expect(t, next(t, result), "events.#.id", `["big","second","third"]`)
	eventually(t, func() bool { return metric(t, node, "held_bytes") < size })
}

func TestATailKeepsNoOfferThatItHasSent(t *testing.T) {
	t.Parallel()
	const size = 100_000
	cluster := keyloadtest.StartCluster(t, 1)
	node, g := cluster.Nodes[0], goCaller{t, cluster.Client()}
	a := overHTTP(t, node, cluster.AdminKey())
	g.call("commit", appendTo("big", "", `{"type":"T","data":"`+strings.Repeat("x", size)+`"}`))
	g.call("event-feeds/open", `{"feed":"f","sources":[{"set":"orders"}]}`)
	offer := g.call("event-feeds/offer", `{"feed":"f"}`)
	result := a.start("event-feeds/tail", `{"feed":"f"}`)
	next(t, a.progress)
	eventually(t, func() bool { return metric(t, node, "held_bytes") < size })
	g.call("event-feeds/release", `{"feed":"f"}`)
	expect(t, next(t, result), "[delivered,last_revision,last_token]", "[1,"+gjson.Get(offer, "[revision,token]").Raw[1:])
}
