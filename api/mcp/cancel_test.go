package mcp_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/keyload/keyload/keyloadtest"
)

const (
	initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
	cancelled  = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
)

func TestACancelledReceiveTakesNoJob(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	node, key, g := cluster.Nodes[0], cluster.AdminKey(), goCaller{t, cluster.Client()}
	newSession := func() string { return post(deadline(t), t, node, key, initialize).Header.Get("Mcp-Session-Id") }
	receive := func(session string) <-chan string {
		result := make(chan string, 1)
		go func() {
			call := toolCall("keyload_receive_queue", `{"queue":"q","wait":"20s"}`)
			result <- readAll(t, post(deadline(t), t, node, key, call, "Mcp-Session-Id", session))
		}()
		return result
	}
	cancel := func(session string) {
		same(t, post(deadline(t), t, node, key, cancelled, "Mcp-Session-Id", session).Status, "202 Accepted")
	}
	ends := func(result <-chan string, with string) {
		t.Helper()
		if got := next(t, result); !strings.Contains(got, with) {
			t.Fatalf("got %s, want %s", got, with)
		}
	}

	// All four have the same key and request ID.
	leaving, staying, early := newSession(), newSession(), newSession()
	left, stayed, sessionless := receive(leaving), receive(staying), receive("")
	eventually(t, func() bool { return metric(t, node, "waiting_receives") == 3 })
	cancel(leaving)
	ends(left, `"code":"Unavailable"`)
	cancel("")
	ends(sessionless, `"code":"Unavailable"`)
	cancel(early)
	ends(receive(early), `"code":"Unavailable"`)

	g.call("commit", `{"command_id":"c","mutations":[{"enqueue":{"queue":"q","data":42}}]}`)
	ends(stayed, `"data":42,"attempt":1`)
}

func TestACancelledTailEnds(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	node, key := cluster.Nodes[0], cluster.AdminKey()
	goCaller{t, cluster.Client()}.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}],"partitions":["default"]}`)
	post(deadline(t), t, node, key, toolCall("keyload_tail_event_feed", `{"feed":"f"},"_meta":{"progressToken":1}`))
	eventually(t, func() bool { return metric(t, node, "open_streams") == 1 })
	post(deadline(t), t, node, key, cancelled)
	eventually(t, func() bool { return metric(t, node, "open_streams") == 0 })
}

func TestAForeignOriginIsForbidden(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	node, key := cluster.Nodes[0], cluster.AdminKey()
	for _, c := range []struct {
		key, origin, site, want string
	}{
		{key, "https://other.example", "", "403 Forbidden"},
		{"", "https://other.example", "", "403 Forbidden"},
		{key, "null", "", "403 Forbidden"},
		{key, "http://127.0.0.1:1", "same-site", "403 Forbidden"},
		{key, node.URL(), "", "200 OK"},
		{key, "https://proxy.example", "same-origin", "200 OK"},
		{key, "", "", "200 OK"},
	} {
		same(t, c.origin+" "+post(deadline(t), t, node, c.key, initialize, "Origin", c.origin, "Sec-Fetch-Site", c.site).Status, c.origin+" "+c.want)
	}
	get, err := http.NewRequestWithContext(deadline(t), http.MethodGet, node.URL()+"/mcp", nil)
	check(t, err)
	get.Header.Set("Origin", "https://other.example")
	response, err := bearer(key).RoundTrip(get)
	check(t, err)
	expect(t, readAll(t, response), "[status,code]", `[403,"PermissionDenied"]`)
}
