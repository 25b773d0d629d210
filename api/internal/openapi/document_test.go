package openapi_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// session sends requests to a node, and holds both sides to the document that the node serves.
type session struct {
	t        *testing.T
	url, key string
	document []byte
	schemas  *jsonschema.Compiler
	called   map[string]bool
}

func start(t *testing.T) *session {
	cluster := keyloadtest.StartCluster(t, 1)
	s := &session{t: t, url: cluster.Nodes[0].URL(), key: cluster.AdminKey(), schemas: jsonschema.NewCompiler(), called: map[string]bool{}}
	s.document = s.read(s.send(http.MethodGet, "/openapi.json", ""))

	// The document lets replies gain fields. Here, one that it does not describe is a fault.
	parsed := s.parse(string(s.document)).(map[string]any)
	for _, schema := range parsed["components"].(map[string]any)["schemas"].(map[string]any) {
		schema.(map[string]any)["additionalProperties"] = false
	}
	s.schemas.AssertFormat()
	check(t, s.schemas.AddResource("urn:openapi", parsed))
	return s
}

func (s *session) send(method, path, body string) *http.Response {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	s.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	check(s.t, err)
	request.Header.Set("Authorization", "Bearer "+s.key)
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	s.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (s *session) read(response *http.Response) []byte {
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	return body
}

func (s *session) parse(text string) any {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	check(s.t, err)
	return value
}

// validate checks a value against the schema at a path below an operation.
func (s *session) validate(value, name string, path ...string) error {
	pointer := "urn:openapi#/paths"
	for _, step := range append([]string{"/v1/" + name, "post"}, path...) {
		pointer += "/" + strings.ReplaceAll(step, "/", "~1")
	}
	schema, err := s.schemas.Compile(pointer)
	check(s.t, err)
	return schema.Validate(s.parse(value))
}

func (s *session) validateRequest(name, request string) error {
	return s.validate(request, name, "requestBody", "content", "application/json", "schema")
}

func (s *session) open(name, request string, status int) *http.Response {
	s.t.Helper()
	check(s.t, s.validateRequest(name, request))
	s.called[name] = true
	response := s.send(http.MethodPost, "/v1/"+name, request)
	if response.StatusCode != status {
		s.t.Fatalf("%s: %s", name, s.read(response))
	}
	return response
}

func (s *session) call(name, request string) gjson.Result {
	s.t.Helper()
	return s.answer(name, "200", s.open(name, request, http.StatusOK))
}

func (s *session) refused(name, request string, status int) {
	s.t.Helper()
	s.answer(name, "default", s.open(name, request, status))
}

func (s *session) answer(name, outcome string, response *http.Response) gjson.Result {
	s.t.Helper()
	reply := string(s.read(response))
	check(s.t, s.validate(reply, name, "responses", outcome, "content", response.Header.Get("Content-Type"), "schema"))
	return gjson.Parse(reply)
}

func (s *session) stream(name, request string, events ...string) {
	s.t.Helper()
	response := s.open(name, request, http.StatusOK)
	lines := bufio.NewScanner(response.Body)
	for _, event := range events {
		for previous := ""; previous != "event: "+event; {
			if previous = lines.Text(); !lines.Scan() {
				s.t.Fatalf("%s sent no %s", name, event)
			}
		}
		check(s.t, s.validate(strings.TrimPrefix(lines.Text(), "data: "), name, "responses", "200", "content", response.Header.Get("Content-Type"), "x-events", event))
	}
	check(s.t, response.Body.Close())
}

func TestDocumentIsValid(t *testing.T) {
	t.Parallel()
	s := start(t)
	document, err := openapi3.NewLoader().LoadFromData(s.document)
	check(t, err)
	check(t, document.Validate(t.Context()))
	if !document.IsOpenAPI31OrLater() || document.Paths.Len() != len(commands.Operations()) {
		t.Fatalf("OpenAPI %s with %d paths", document.OpenAPI, document.Paths.Len())
	}
	s.key = ""
	if status := s.send(http.MethodGet, "/openapi.json", "").StatusCode; status != http.StatusUnauthorized {
		t.Fatalf("without a key: %d", status)
	}
}

func TestSchemasRefuseWhatTheNodeRefuses(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, c := range [][2]string{
		{"commit", `{"mutations":[{"cancel":{"queue":"q","id":"1"}}]}`},
		{"commit", `{"command_id":"c","mutations":[]}`},
		{"commit", `{"command_id":"c","mutations":[{}]}`},
		{"commit", `{"command_id":"c","mutations":[{"cancel":{"queue":"q","id":"1"},"ack":{"token":"t"}}]}`},
		{"commit", `{"command_id":"c","mutations":[{"put_document":{"collection":"c","id":"1","data":1,"expected_revison":0}}]}`},
		{"commit", `{"command_id":"c","mutations":[{"enqueue":{"queue":"q","data":1,"headers":[]}}]}`},
		{"commit", `{"command_id":"c","mutations":[{"enqueue":{"queue":"q","data":1,"due":"tomorrow"}}]}`},
		{"queues/get", `{"queue":"q","command_id":"c"}`},
		{"streams/read", `{"topic":"t","direction":"up"}`},
		{"streams/read", `{"topic":"t","limit":1001}`},
		{"streams/read", `{"topic":"t","after":-1}`},
		{"queues/receive", `{"queue":"q","consistency":"local"}`},
		{"queues/receive", `{"queue":"q","wait":"PT1S"}`},
		{"queues/get", `{}`},
	} {
		if s.validateRequest(c[0], c[1]) == nil || s.send(http.MethodPost, "/v1/"+c[0], c[1]).StatusCode == http.StatusOK {
			t.Errorf("the schema or the node takes %s %s", c[0], c[1])
		}
	}
}

func TestEveryOperationMatchesItsSchemas(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.data()
	s.queues()
	s.groups()
	s.feeds()
	s.admin()
	for _, op := range commands.Operations() {
		if !s.called[op.Name] {
			t.Errorf("this test does not call %s", op.Name)
		}
	}
}

func (s *session) commit(id, mutations string) {
	s.t.Helper()
	s.call("commit", `{"command_id":"`+id+`","mutations":[`+mutations+`]}`)
}

func (s *session) data() {
	const event = `{"type":"T","data":null,"headers":{},"key":"k","occurred":"2027-01-02T09:00:00+01:00"}`
	s.call("resources/put", `{"kind":"collection","name":"c","unique":["/email"],"protected":["/data/card"],"indexes":[{"name":"i","fields":["/email","/n"]}]}`)
	s.call("resources/put", `{"kind":"queue","name":"q","lease":"1m30s","max_attempts":3}`)
	s.commit("seed", `{"append":{"set":"s","stream":"a","events":[`+event+`,`+event+`,`+event+`]}},
		{"publish":{"topic":"t","events":[`+event+`,`+event+`]}},
		{"put_document":{"collection":"c","id":"d","data":{"email":"a@example.com"}}},
		{"store_snapshot":{"set":"s","stream":"a","expected_version":0,"revision":2,"reducer":"r","state":[]}},
		{"erase":{"topic":"t","through":1}},{"purge":{"set":"s","stream":"a","through":1}},
		{"inbox":{"consumer":"c","message_id":"m"}},{"cancel":{"queue":"q","id":"none"}}`)
	s.refused("commit", `{"command_id":"stale","mutations":[{"delete_document":{"collection":"c","id":"d","expected_revision":7}}]}`, http.StatusConflict)
	s.call("receipts/get", `{"command_id":"seed"}`)
	s.call("receipts/get", `{"command_id":"stale"}`)
	s.call("streams/read", `{"topic":"t","limit":1}`)
	s.call("streams/read", `{"set":"s","stream":"none","consistency":"local"}`)
	s.call("streams/list", `{"set":"s"}`)
	s.call("streams/replay", `{"set":"s","stream":"a","reducer":"r"}`)
	s.call("events/read", `{"allow_gaps":true}`)
	s.stream("events/follow", `{"allow_gaps":true}`, "page")
	s.call("documents/get", `{"collection":"c","unique":{"pointer":"/email","value":"a@example.com"}}`)
	s.call("documents/get-many", `{"collection":"c","ids":["absent"]}`)
	s.call("checks/verify", `{"checks":[{"collection":"c","id":"absent","expected_revision":0}]}`)
	s.call("documents/query", `{"collection":"c","index":"i","equal":["a@example.com"],"before":7}`)
	s.call("documents/count", `{"collection":"c","index":"i","equal":[null,{"a":[]}]}`)
	s.call("documents/list", `{"collection":"c"}`)
	s.call("resources/get", `{"kind":"queue","name":"q"}`)
	s.call("resources/list", `{}`)
	s.call("partitions/list", `{}`)
	s.call("databases/list", `{}`)
}

func (s *session) queues() {
	s.call("queues/receive", `{"queue":"q"}`)
	s.commit("jobs", `{"enqueue":{"queue":"q","id":"1","data":1}},{"enqueue":{"queue":"q","id":"2","data":2,"key":"k"}}`)
	s.call("queues/get", `{"queue":"q"}`)
	listed := s.call("queues/list", `{"queue":"q","state":"ready"}`)
	claim := `{"queue":"q","id":"1","due":` + listed.Get("messages.0.due").Raw + `}`
	s.commit("bury", `{"nack":{"final":true,"token":`+s.call("queues/claim", claim).Get("delivery.token").Raw+`}}`)
	s.call("queues/claim", claim)
	s.call("queues/receive", `{"queue":"q","wait":"1s"}`)
	s.call("queues/inspect", `{"queue":"q","id":`+listed.Get("messages.0.id").Raw+`}`)
	s.call("queues/retry", `{"queue":"q","ids":["1"]}`)
	s.call("queues/pause", `{"queue":"q"}`)
	s.call("queues/resume", `{"queue":"q"}`)
	s.call("backlogs/list", `{}`)
	s.call("queues/redrive", `{"queue":"q","ids":["1"]}`)
	s.call("queues/discard", `{"queue":"q","all":true}`)
}

func (s *session) groups() {
	const group = `{"group":"g"}`
	s.call("groups/create", `{"group":"g","topic":"t"}`)
	s.commit("give-up", `{"nack":{"final":true,"error":"no","token":`+s.call("groups/receive", group).Get("deliveries.0.token").Raw+`}}`)
	for _, verb := range []string{"receive", "get", "dead", "pause", "resume"} {
		s.call("groups/"+verb, group)
	}
	s.call("groups/list", `{}`)
	s.call("groups/update", `{"group":"g","rate_limit":{"count":10,"per":"1s"}}`)
	sequence := s.call("groups/events", `{"group":"g","state":"dead"}`).Get("events.0.event.sequence").Raw
	s.call("groups/inspect", `{"group":"g","sequence":`+sequence+`}`)
	s.call("groups/wait", `{"group":"g","sequences":[`+sequence+`],"wait":"1s"}`)
	s.call("groups/retry", `{"group":"g","sequences":[1]}`)
	s.call("pins/list", `{"topic":"t"}`)
	s.call("schedules/put", `{"schedule":"s","cron":"@yearly","queue":"q","data":1}`)
	s.call("schedules/list", `{}`)
	for _, verb := range []string{"get", "pause", "resume", "delete"} {
		s.call("schedules/"+verb, `{"schedule":"s"}`)
	}
	s.call("schedules/erase", `{"schedule":"s","queue":"q"}`)
	s.call("groups/redrive", `{"group":"g","all":true}`)
	s.call("groups/discard", `{"group":"g","all":true}`)
	s.call("groups/seek", `{"group":"g","after":0}`)
	s.call("groups/delete", group)
}

func (s *session) feeds() {
	const feed = `{"feed":"f"}`
	s.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
	offer := s.call("event-feeds/offer", feed)
	s.stream("event-feeds/tail", `{"feed":"f","limit":1}`, "offer", "end")
	s.call("event-feeds/ack", `{"feed":"f","token":`+offer.Get("token").Raw+`}`)
	s.call("event-feeds/list", `{}`)
	for _, verb := range []string{"offer", "get", "refresh", "release"} {
		s.call("event-feeds/"+verb, feed)
	}
}

func (s *session) admin() {
	s.call("principals/put", `{"name":"p","tenant":"acme","grants":[{"kind":"set","resource":"s*","permissions":["read"]}]}`)
	s.call("principals/list", `{}`)
	s.call("keys/revoke", s.call("keys/create", `{"principal":"p"}`).Get("{id}").Raw)
	s.call("keys/list", `{}`)
	s.call("commit", `{"command_id":"doomed","database":"doomed","mutations":[{"enqueue":{"queue":"q","data":1}}]}`)
	s.call("resources/delete", `{"database":"doomed","kind":"queue","name":"q"}`)
	s.call("partitions/delete", `{"database":"doomed","name":"default"}`)
	s.call("databases/delete", `{"name":"doomed"}`)
	for _, verb := range []string{"status", "verify", "compact", "resume"} {
		s.call("cluster/"+verb, `{}`)
	}
	s.refused("cluster/transfer", `{"name":"none"}`, http.StatusNotFound)
	s.refused("cluster/remove", `{"name":"none"}`, http.StatusNotFound)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
