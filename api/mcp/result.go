package mcp

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/keyload/keyload/commands"
)

const (
	// maxStructured is the largest reply that is sent twice, as text and as structured content.
	maxStructured = 4 << 20
	// framing is more than a message has beside a reply, together with the start of the next message,
	// which a client may read along with it.
	framing = 128 << 10

	onlyStructured = "The reply is too large to be sent as text. It is in structuredContent."
)

// MessageLimit is the size of the largest message that a transport's clients take. A larger one ends
// their connection.
type MessageLimit int

// Bytes is how much of a message a reply can take.
func (l MessageLimit) Bytes() int { return int(l) - framing }

// TextBytes is the size of a reply's JSON as a string within a message, where escapes can double it.
func TextBytes(reply []byte) int {
	count := func(s string) int { return bytes.Count(reply, []byte(s)) }
	return len(reply) + count(`"`) + count(`\`) + 3*(count("\u2028")+count("\u2029"))
}

func (l MessageLimit) result(reply []byte, failed bool) *sdk.CallToolResult {
	var text string
	var structured any
	// INVARIANT(mcp-results-fit-a-message): No result ends its client's connection.
	switch size := TextBytes(reply); {
	case size <= l.Bytes():
		text = string(reply)
		if len(reply) <= min(maxStructured, l.Bytes()-size) && fitsFloats(reply) {
			structured = json.RawMessage(reply)
		}
	case len(reply) <= l.Bytes():
		text, structured = onlyStructured, json.RawMessage(reply)
	default:
		return l.refusal(commands.BudgetExceeded.Errorf("the reply takes %d bytes, and an MCP message at most %d; ask for less", len(reply), l.Bytes()))
	}
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}, StructuredContent: structured, IsError: failed}
}

// fitsFloats reports whether a client can decode the reply's numbers as floats. The Go SDK's fails
// the whole call over one such as 1e400, so a single payload would make its page unreadable.
func fitsFloats(reply []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(reply), jsontext.AllowDuplicateNames(true))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return true
		}
		if token.Kind() == '0' {
			if _, err := token.Float(); err != nil {
				return false
			}
		}
	}
}

// refusal reports a problem as a tool's result, where a model sees it.
func (l MessageLimit) refusal(err error) *sdk.CallToolResult {
	return l.result(commands.AppendJSON(nil, Problem(err)), true)
}

// Problem returns the problem in a Backend's error.
func Problem(err error) *commands.Problem {
	if problem := commands.AsProblem(err); problem != nil {
		return problem
	}
	return commands.Unavailable.Errorf("%v; try again", err)
}

// exactResult is a CallToolResult without its MarshalJSON, which rewrites <, > and & inside
// payloads as escapes.
type exactResult struct {
	sdk.ResultBase
	ResultType        string `json:"resultType"`
	Content           []text `json:"content"`
	StructuredContent any    `json:"structuredContent,omitempty"`
	IsError           bool   `json:"isError"`
}

type text struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func keepResultsExact(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		answer, err := next(ctx, method, request)
		// INVARIANT(mcp-payloads-exact): A result holds payloads byte for byte, in both its forms.
		if r, ok := answer.(*sdk.CallToolResult); ok && err == nil {
			content := []text{{"text", r.Content[0].(*sdk.TextContent).Text}}
			return &exactResult{ResultType: "complete", Content: content, StructuredContent: r.StructuredContent, IsError: r.IsError}, nil
		}
		return answer, err
	}
}
