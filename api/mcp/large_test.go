package mcp_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/keyloadtest"
)

// Six items of these take 6 MB in a reply, and 12 MB as text.
var escapes = `"` + strings.Repeat(`\"`, 500_000) + `"`

func sixLarge(t *testing.T, mutation string) *agent {
	t.Parallel()
	g := goCaller{t, keyloadtest.Start(t)}
	for i := range 6 {
		expect(t, g.call("commit", fmt.Sprintf(`{"command_id":"%d","mutations":[%s]}`, i, fmt.Sprintf(mutation, escapes))), "results.#", "1")
	}
	return overStdio(t, g.Client, mcp.Options{})
}

// structured calls a tool whose reply does not fit as text.
func (a *agent) structured(tool, request string, meta sdk.Meta) string {
	a.t.Helper()
	result, err := a.CallTool(deadline(a.t), &sdk.CallToolParams{Meta: meta, Name: tool, Arguments: json.RawMessage(request)})
	check(a.t, err)
	same(a.t, result.Content[0].(*sdk.TextContent).Text, "The reply is too large to be sent as text. It is in structuredContent.")
	encoded, err := json.Marshal(result.StructuredContent)
	check(a.t, err)
	return string(encoded)
}

func TestLargePagesAreShortenedOnStdio(t *testing.T) {
	a := sixLarge(t, `{"publish":{"topic":"t","events":[{"type":"T","data":%s}]}}`)
	page := a.call("streams/read", `{"topic":"t"}`)
	expect(t, page, "[events.#.revision,has_more]", "[[1,2,3,4,5],true]")
	expect(t, a.call("streams/read", `{"topic":"t","cursor":`+gjson.Get(page, "cursor").Raw+`}`), "events.#.revision", "[6]")
	expect(t, next(t, a.start("events/follow", `{}`)), "[events.#.revision,next]", "[[1,2,3],3]")
	// This one fits as text, but not twice.
	expect(t, a.call("events/read", `{"limit":4}`), "events.3.data", escapes)
}

func TestALargeOfferIsStructuredContentOnStdio(t *testing.T) {
	a := sixLarge(t, `{"publish":{"topic":"t","events":[{"type":"T","data":%s}]}}`)
	a.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
	expect(t, a.structured("keyload_offer_event_feed", `{"feed":"f"}`, nil), "events.#", "6")
	expect(t, a.structured("keyload_tail_event_feed", `{"feed":"f"}`, sdk.Meta{"progressToken": "p"}), "[delivered,offer.events.#]", "[1,6]")
}

func TestALargeReceiveLeasesOnlyWhatItHandsOverOnStdio(t *testing.T) {
	a := sixLarge(t, `{"enqueue":{"queue":"q","data":%s}}`)
	expect(t, a.call("queues/receive", `{"queue":"q","max":9,"lease":"1h"}`), "deliveries.#.attempt", "[1,1,1,1,1]")
	expect(t, a.call("queues/get", `{"queue":"q"}`), "[ready,leased]", "[1,5]")
}

func TestALargeReceiveUnderACommandIDComesWholeOnStdio(t *testing.T) {
	a := sixLarge(t, `{"enqueue":{"queue":"q","data":%s}}`)
	expect(t, a.structured("keyload_receive_queue", `{"queue":"q","max":9,"command_id":"mine"}`, nil), "deliveries.#.attempt", "[1,1,1,1,1,1]")
}
