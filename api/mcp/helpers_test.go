package mcp_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/api/mcp/stdio"
	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

const patience = time.Minute

// A caller runs an operation, and returns the JSON of its reply or its problem.
type caller interface {
	call(name, request string) string
}

// goCaller calls through the Go client.
type goCaller struct {
	t *testing.T
	*client.Client
}

func (g goCaller) call(name, request string) string {
	g.t.Helper()
	op := commands.ByName(name)
	decoded := op.NewRequest()
	check(g.t, commands.DecodeJSON([]byte(request), decoded))
	reply, err := g.Do(deadline(g.t), op, decoded)
	if err != nil {
		return encode(g.t, commands.AsProblem(err))
	}
	return encode(g.t, reply)
}

// agent calls through the official MCP client.
type agent struct {
	t *testing.T
	*sdk.ClientSession
	progress chan string
}

func connect(t *testing.T, transport sdk.Transport) *agent {
	t.Helper()
	a := &agent{t: t, progress: make(chan string, 1000)}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { a.progress <- r.Params.Message },
	}).Connect(deadline(t), transport, nil)
	check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	a.ClientSession = session
	return a
}

type bearer string

func (key bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(key))
	r.Close = true // A connection that was kept would not outlive a restart.
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(t *testing.T, node *server.Server, key string) *agent {
	t.Helper()
	return connect(t, &sdk.StreamableClientTransport{Endpoint: node.URL() + "/mcp", HTTPClient: &http.Client{Transport: bearer(key)}})
}

// shortLines fails a test over a message that would end the connection of the TypeScript SDK's
// client. That buffers 10 MiB, and reads 64 KiB at a time.
type shortLines struct {
	t *testing.T
	io.Writer
}

func (s shortLines) Write(line []byte) (int, error) {
	if len(line) > 10<<20-64<<10 {
		s.t.Errorf("a message has %d bytes", len(line))
	}
	return s.Writer.Write(line)
}

func overStdio(t *testing.T, c *client.Client, options mcp.Options) *agent {
	t.Helper()
	requests, in := io.Pipe()
	out, replies := io.Pipe()
	go func() {
		_ = replies.CloseWithError(stdio.Serve(t.Context(), requests, shortLines{t, replies}, stdio.Config{Options: options, Client: c, Timeout: patience}))
	}()
	return connect(t, &sdk.IOTransport{Reader: out, Writer: in})
}

// bothWays runs a test on each transport, against a node of its own.
func bothWays(t *testing.T, test func(t *testing.T, a *agent, g goCaller)) {
	for _, transport := range []string{"http", "stdio"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			cluster := keyloadtest.StartCluster(t, 1)
			g := goCaller{t, cluster.Client()}
			if transport == "http" {
				test(t, overHTTP(t, cluster.Nodes[0], cluster.AdminKey()), g)
			} else {
				test(t, overStdio(t, g.Client, mcp.Options{}), g)
			}
		})
	}
}

func (a *agent) call(name, request string) string {
	a.t.Helper()
	return a.run(name, request, nil)
}

// start calls a tool with a progress token, and returns at once.
func (a *agent) start(name, request string) <-chan string {
	result := make(chan string, 1)
	go func() { result <- a.run(name, request, sdk.Meta{"progressToken": "p"}) }()
	return result
}

func (a *agent) run(name, request string, meta sdk.Meta) string {
	a.t.Helper()
	result, err := a.CallTool(deadline(a.t), &sdk.CallToolParams{Meta: meta, Name: schema.ToolName(commands.ByName(name)), Arguments: json.RawMessage(request)})
	if err != nil {
		a.t.Errorf("%s: %v", name, err)
		return ""
	}
	text := result.Content[0].(*sdk.TextContent).Text
	if failed := gjson.Get(text, "code").Exists() || name != "receipts/get" && gjson.Get(text, "error").Exists(); result.IsError != failed {
		a.t.Errorf("%s: isError is %v for %s", name, result.IsError, text)
	}
	return text
}

// post sends a message as a client without an SDK would. Headers are names and values in turn.
func post(ctx context.Context, t *testing.T, node *server.Server, key, message string, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, node.URL()+"/mcp", strings.NewReader(message))
	check(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	for header := range slices.Chunk(headers, 2) {
		if header[1] != "" {
			request.Header.Set(header[0], header[1])
		}
	}
	response, err := bearer(key).RoundTrip(request)
	check(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func toolCall(tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}

func readAll(t *testing.T, response *http.Response) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return string(body)
}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func next(t *testing.T, c <-chan string) string {
	t.Helper()
	select {
	case s := <-c:
		return s
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		return ""
	}
}

func encode(t *testing.T, m commands.Message) string {
	t.Helper()
	encoded, err := commands.EncodeJSON(m)
	check(t, err)
	return string(encoded)
}

// expect compares what a gjson path selects from a reply.
func expect(t *testing.T, reply, path, want string) {
	t.Helper()
	if got := gjson.Get(reply, path).Raw; got != want {
		t.Fatalf("%s is %s, want %s, in %.2000s", path, got, want, reply)
	}
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
