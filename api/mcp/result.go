package mcp

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/keyload/keyload/commands"
)

// maxStructured is the largest reply that is sent twice, as text and as structured content. The
// SDKs' clients take messages of 16 MiB, and escapes can double the text.
const maxStructured = 4 << 20

func result(reply []byte, failed bool) *sdk.CallToolResult {
	r := &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: string(reply)}}, IsError: failed}
	if len(reply) <= maxStructured && fitsFloats(reply) {
		r.StructuredContent = json.RawMessage(reply)
	}
	return r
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
func refusal(err error) (*sdk.CallToolResult, error) {
	return result(commands.AppendJSON(nil, Problem(err)), true), nil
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
