package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/api"
	httpapi "github.com/keyload/keyload/api/http"
	"github.com/keyload/keyload/commands"
)

const (
	// maxEnvelope bounds a message apart from its tool's arguments.
	maxEnvelope = 64 << 10
	// maxEventBytes is the largest message that the Go SDK's client takes over HTTP.
	maxEventBytes = sdk.DefaultMaxEventSize
)

// RefuseForeignOrigin refuses a request that a browser makes for a page of another origin, unless that is allowed.
func RefuseForeignOrigin(allowed []string) func(*http.Request) error {
	return func(r *http.Request) error {
		asPost := *r // The check lets every GET pass.
		asPost.Method = http.MethodPost
		// INVARIANT(mcp-refuses-foreign-origin): A page of another origin reaches no tool, even with a key.
		if new(http.CrossOriginProtection).Check(&asPost) != nil && !slices.Contains(allowed, r.Header.Get("Origin")) {
			return commands.PermissionDenied.Errorf("/mcp does not serve pages of another origin; call it from a program, which sends no Origin header, or list the origin in --cors-origins")
		}
		return nil
	}
}

// Handler serves the tools over streamable HTTP. It keeps no sessions: each request stands on its
// own key, and any node can take it.
func Handler(service *api.Service, version string) httpapi.Handler {
	calls := newOpenCalls()
	server := NewServer(node{service, calls}, Options{Version: version}, maxEventBytes)
	server.AddReceivingMiddleware(withinRequest)
	transport := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{
		Stateless: true,
		// A page that rebinds its name to this host still has no key, and the check would refuse
		// every request from a proxy on the same machine.
		DisableLocalhostProtection: true,
	})
	return func(w http.ResponseWriter, r *http.Request, caller api.Caller, body []byte) {
		envelope, arguments := liftArguments(body)
		switch {
		case bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")):
			httpapi.WriteProblem(w, commands.Validation.Errorf("JSON-RPC batches are not served; send one message in each request"))
		case len(envelope) > maxEnvelope:
			httpapi.WriteProblem(w, commands.BudgetExceeded.Errorf("the message is malformed, or has more than %d bytes beside a tool's arguments; send less", maxEnvelope))
		default:
			p := &post{reply: w, ctx: r.Context(), caller: caller, session: r.Header.Get(sessionHeader), envelope: envelope, arguments: arguments}
			defer p.finish()
			switch gjson.GetBytes(envelope, "method").Str {
			case "initialize":
				w.Header().Set(sessionHeader, rand.Text())
			case "notifications/cancelled":
				calls.cancel(p)
			}
			r = r.WithContext(context.WithValue(r.Context(), postKey{}, p))
			r.Body = io.NopCloser(bytes.NewReader(envelope))
			transport.ServeHTTP(w, r)
		}
	}
}

// liftArguments takes a tool's arguments out of a message. The SDK would copy them many times
// over, outside the node's bounds on memory.
func liftArguments(message []byte) (envelope, arguments []byte) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(message), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if !enter(decoder, "params") || !enter(decoder, "arguments") {
		return message, nil
	}
	value, err := decoder.ReadValue()
	if err != nil {
		return message, nil
	}
	end := int(decoder.InputOffset())
	start := end - len(value)
	return slices.Concat(message[:start], []byte("{}"), message[end:]), message[start:end]
}

// enter reads the next value, an object, up to the value of its member of this name.
func enter(decoder *jsontext.Decoder, name string) bool {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return false
	}
	for {
		token, err := decoder.ReadToken()
		switch {
		case err != nil || token.Kind() != '"':
			return false
		case token.String() == name:
			return true
		case decoder.SkipValue() != nil:
			return false
		}
	}
}
