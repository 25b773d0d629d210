package commands_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

func parse(operation, body string) (commands.Request, error) {
	op := commands.ByName(operation)
	request := op.NewRequest()
	if err := commands.DecodeJSON([]byte(body), request); err != nil {
		return nil, err
	}
	return request, op.Check(request)
}

func commitOf(mutation string) string { return `{"command_id":"c","mutations":[` + mutation + `]}` }

func putOf(data string) string {
	return commitOf(`{"put_document":{"collection":"c","id":"d","data":` + data + `}}`)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ operation, body, want string }{
		{"commit", `{"mutations": [`, "Validation: the input is not valid JSON: it ends too soon"},
		{"commit", `[]`, "Validation: the input must be an object"},
		{"commit", `{"command_id":"c"}`, "Validation: mutations is required"},
		{"commit", `{"mutations":[{"cancel":{"queue":"q","id":"m"}}]}`, "Validation: command_id is required"},
		{"commit", commitOf(`null`), "Validation: mutations[0] is required"},
		{"commit", commitOf(`{}`), "Validation: mutations[0] must hold exactly one mutation, such as append or put_document"},
		{"commit", commitOf(`{"append":{"expected_version":0}}`), "Validation: mutations[0].append.expected_version is not a known field; check its spelling"},
		{"commit", commitOf(`{"append":{"expected_revision":-1}}`), "Validation: mutations[0].append.expected_revision must be a whole number that is neither negative nor too large"},
		{"commit", commitOf(`{"publish":{"topic":"t","events":[{"type":"T"}]}}`), "Validation: mutations[0].publish.events[0].data is required"},
		{"commit", commitOf(`{"publish":{"topic":"a\nb"}}`), "Validation: mutations[0].publish.topic must not hold control characters"},
		{"commit", commitOf(`{"enqueue":{"queue":"q","data":1,"headers":[]}}`), "Validation: mutations[0].enqueue.headers must be a JSON object"},
		{"commit", commitOf(`{"enqueue":{"queue":"q","data":1,"delay":5}}`), `Validation: mutations[0].enqueue.delay must be a duration, such as "1.5s"`},
		{"commit", commitOf(`{"enqueue":{"queue":"q","data":1,"due":"noon"}}`), `Validation: mutations[0].enqueue.due must be an RFC 3339 time, such as "2027-01-02T09:00:00Z"`},
		{"commit", putOf(`{"secret":1,"secret":2}`), "Validation: the input has a duplicate key at byte 93; give each key once"},
		{"commit", putOf("\"\xff\""), "Validation: the input is not valid UTF-8 at byte 82"},
		{"commit", putOf(strings.Repeat("[", 65) + strings.Repeat("]", 65)), "BudgetExceeded: mutations[0].put_document.data is nested more than 64 deep; flatten it"},
		{"commit", putOf(strings.Repeat("[", 20000)), "BudgetExceeded: the input is nested more than 64 deep; flatten it"},
		{"commit", putOf(`"` + strings.Repeat("x", 1<<20) + `"`), "BudgetExceeded: mutations[0].put_document.data is larger than 1048576 bytes; store it elsewhere and refer to it"},
		{"streams/read", `{"set":"s"}`, "Validation: needs either set and stream, or topic"},
		{"streams/read", `{"topic":"t","limit":1001}`, "BudgetExceeded: limit is above the limit of 1000; ask for less"},
		{"streams/read", `{"topic":"t","direction":"up"}`, "Validation: direction must be one of: forward, backward"},
		{"queues/receive", `{"queue":"q","wait":"61s"}`, "BudgetExceeded: wait is above the limit of 1m0s; ask for less"},
		{"resources/put", `{"kind":"set","name":"s","protected":["/database"]}`, "Validation: protected[0] must be a JSON pointer that starts with /data or /headers"},
		{"resources/put", `{"kind":"set","name":"s","retain":"1h"}`, "Validation: retain applies only to a topic"},
	} {
		if _, err := parse(c.operation, c.body); fmt.Sprint(err) != c.want {
			t.Errorf("%s %.80s\n got %v\nwant %s", c.operation, c.body, err, c.want)
		}
	}
}

func TestPayloadsStayExact(t *testing.T) {
	deep := strings.Repeat("[", 64) + strings.Repeat("]", 64)
	for sent, want := range map[string]string{
		`{ "z": 12345678901234567890, "a": 1.10, "h": "<é>\u00e9 " }`: `{"z":12345678901234567890,"a":1.10,"h":"<é>\u00e9 "}`,
		`null`: `null`, `""`: `""`, `{ }`: `{}`, deep: deep,
	} {
		request, err := parse("commit", putOf(sent))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := commands.EncodeJSON(request); !strings.Contains(string(got), `"data":`+want+`}`) {
			t.Errorf("sent %s, got %s", sent, got)
		}
	}
}

func TestProtobufRequestsMeetTheSameRules(t *testing.T) {
	put := func(data string) *commands.CommitRequest {
		return &commands.CommitRequest{Meta: &commands.Meta{CommandId: "c"}, Mutations: []*commands.Mutation{
			{PutDocument: &commands.PutDocument{Collection: "c", Id: "d", Data: []byte(data)}},
		}}
	}
	unknown := put("1")
	unknown.Mutations[0].PutDocument.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	for want, request := range map[string]*commands.CommitRequest{
		"put_document.data has a duplicate key at byte 7": put(`{"a":1,"a":2}`),
		"put_document.data is not valid UTF-8 at byte 1":  put("\"\xff\""),
		"put_document.data is not valid JSON at byte 2":   put(`1 2`),
		"put_document has the unknown field number 15":    unknown,
	} {
		if err := commands.OpCommit.Check(request); !errors.Is(err, commands.Validation) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCompactingAPayloadSparesItsNeighbours(t *testing.T) {
	encoded, _ := (&commands.Mutation{Enqueue: &commands.Enqueue{Queue: "q", Data: []byte("[ \"<\u2028>\" ]"), Id: "m", Headers: []byte(`{ }`)}}).MarshalVT()
	decoded := new(commands.Mutation)
	err := errors.Join(decoded.UnmarshalVTUnsafe(encoded), decoded.Validate())
	if got := commands.AppendJSON(nil, decoded); err != nil || string(got) != `{"enqueue":{"queue":"q","data":["<`+"\u2028"+`>"],"id":"m","headers":{},"skip_known":false}}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestRepliesSpellOutZeros(t *testing.T) {
	got, _ := commands.EncodeJSON(&commands.StreamPage{Cut: &commands.Cut{}, Head: &commands.Head{}, More: &commands.More{}})
	if want := `{"position":0,"events":[],"head":{"generation":0,"first_revision":0,"revision":0},"has_more":false}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestCatalogIsUnambiguous(t *testing.T) {
	for _, op := range commands.Operations() {
		if commands.ByName(op.Name) != op || commands.ByNumber(op.Number) != op || schema.Describe(op.Method) == "" {
			t.Errorf("%s shares its name or number, or has no description", op.Name)
		}
		for _, m := range []commands.Message{op.NewRequest(), op.NewReply()} {
			if _, err := commands.EncodeJSON(m); err != nil {
				t.Errorf("%s: %v", op.Name, err)
			}
			seen := map[string]bool{}
			for _, field := range schema.Fields(m.ProtoReflect().Descriptor()) {
				if seen[field.TextName()] {
					t.Errorf("%s has two fields named %s", op.Name, field.TextName())
				}
				seen[field.TextName()] = true
			}
		}
	}
}

func FuzzRequests(f *testing.F) {
	f.Add(uint8(0), []byte(putOf(`{"a":[1,2]}`)))
	f.Add(uint8(9), []byte(`{"kind":"set","name":"s","protected":["/data/a"]}`))
	operations := commands.Operations()
	f.Fuzz(func(t *testing.T, number uint8, body []byte) {
		op := operations[int(number)%len(operations)]
		for _, decode := range []func(commands.Request) error{
			func(r commands.Request) error { return commands.DecodeJSON(body, r) },
			func(r commands.Request) error { return r.UnmarshalVTUnsafe(body) },
		} {
			request := op.NewRequest()
			if decode(request) != nil || op.Check(request) != nil {
				continue
			}
			// What passes the check is later copied into replies as it is.
			shown := commands.AppendJSON(nil, request)
			if checked, err := commands.EncodeJSON(request); string(checked) != string(shown) || len(shown) != commands.SizeJSON(request) {
				t.Fatalf("accepted a request that shows as %s: %v", shown, err)
			}
		}
	})
}
