package openapi

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

const overview = "Every operation is a POST with a JSON body, and any node takes any request. " +
	"An unknown field is refused. Payloads (data, headers, state) come back exactly as they were sent, " +
	"so decode them with care if they hold large numbers."

type document struct {
	OpenAPI    string                `json:"openapi"`
	Info       info                  `json:"info"`
	Security   []map[string][]string `json:"security"`
	Paths      map[string]path       `json:"paths"`
	Components components            `json:"components"`
}

type info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type components struct {
	SecuritySchemes map[string]map[string]string  `json:"securitySchemes"`
	Schemas         map[string]*jsonschema.Schema `json:"schemas"`
}

type path struct {
	Post operation `json:"post"`
}

type operation struct {
	ID          string          `json:"operationId"`
	Tags        []string        `json:"tags"`
	Summary     string          `json:"summary"`
	Description string          `json:"description"`
	Request     body            `json:"requestBody"`
	Responses   map[string]body `json:"responses"`
}

type body struct {
	Description string           `json:"description,omitzero"`
	Required    bool             `json:"required,omitzero"`
	Content     map[string]media `json:"content"`
}

type media struct {
	Schema *jsonschema.Schema `json:"schema"`
	// Events gives the data of each server-sent event, which OpenAPI 3.1 has no words for.
	Events map[string]*jsonschema.Schema `json:"x-events,omitzero"`
}

// Document returns the OpenAPI 3.1 description of the HTTP interface.
func Document(version string) ([]byte, error) {
	b := &builder{named: map[string]*jsonschema.Schema{}}
	problem := b.message((&commands.Problem{}).ProtoReflect().Descriptor(), output)
	b.named["Problem"].Required = append(b.named["Problem"].Required, "code", "detail")
	for _, code := range commands.Codes() {
		b.named["Problem"].Properties["code"].Enum = append(b.named["Problem"].Properties["code"].Enum, string(code))
	}
	paths := map[string]path{}
	for _, op := range commands.Operations() {
		request := b.request(op)
		paths["/v1/"+op.Name] = path{operation{
			ID: string(op.Method.Name()), Tags: []string{noun(op)}, Summary: op.Name, Description: Explain(op),
			Request: body{Required: len(request.Required) > 0, Content: map[string]media{"application/json": {Schema: request}}},
			Responses: map[string]body{
				"200":     b.reply(op),
				"default": {Description: "A refusal or a failure.", Content: map[string]media{"application/problem+json": {Schema: problem}}},
			},
		}}
	}
	return json.Marshal(document{
		OpenAPI: "3.1.0", Info: info{"keyload", cmp.Or(version, "unknown"), overview}, Paths: paths,
		Security:   []map[string][]string{{"key": {}}},
		Components: components{map[string]map[string]string{"key": {"type": "http", "scheme": "bearer"}}, b.named},
	}, json.Deterministic(true))
}

func (b *builder) reply(op *commands.Operation) body {
	if op.Kind != commands.KindStream {
		return body{Description: "The reply.", Content: map[string]media{"application/json": {Schema: b.message(op.Method.Output(), output)}}}
	}
	fields, events := schema.Fields(op.Method.Output()), map[string]*jsonschema.Schema{}
	for _, field := range fields {
		events[string(field.Name())] = b.message(field.Message(), output)
	}
	return body{
		Description: fmt.Sprintf("Server-sent events: any number of %q, each with a JSON %s, then one \"end\".", fields[0].Name(), fields[0].Message().Name()),
		Content:     map[string]media{"text/event-stream": {Schema: &jsonschema.Schema{Type: "string"}, Events: events}},
	}
}

// Explain says what an operation does, and who may call it.
func Explain(op *commands.Operation) string {
	if op.Admin {
		return schema.Describe(op.Method) + " Only admin may call it."
	}
	return schema.Describe(op.Method)
}

func noun(op *commands.Operation) string {
	noun, _, _ := strings.Cut(op.Name, "/")
	return noun
}
