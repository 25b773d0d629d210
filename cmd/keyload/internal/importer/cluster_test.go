package importer_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func load(t *testing.T, c *client.Client, input string, options ...importer.Options) (importer.Counts, error) {
	t.Helper()
	plan, err := importer.Check(strings.NewReader(input), append(options, importer.Options{})[0])
	if err != nil {
		t.Fatal(err)
	}
	defer plan.Close()
	return plan.Send(t.Context(), c.Do, func(importer.Counts) {})
}

func mustLoad(t *testing.T, c *client.Client, input string, want importer.Counts, options ...importer.Options) {
	t.Helper()
	if got, err := load(t, c, input, options...); err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

// mustRefuse expects a fault that starts so, and no new event.
func mustRefuse(t *testing.T, c *client.Client, input, want string, options ...importer.Options) {
	t.Helper()
	sequence := func() uint64 { return do(t, c, "events/read", `{"start":"now"}`).(*commands.EventPage).Next }
	before := sequence()
	if _, err := load(t, c, input, options...); err == nil || !strings.HasPrefix(err.Error(), want) || sequence() != before {
		t.Fatalf("got %v and %d new events; want %q", err, sequence()-before, want)
	}
}

// wantStored expects the partition's retained events, each as its log and its data.
func wantStored(t *testing.T, c *client.Client, want string) {
	t.Helper()
	var got []string
	for _, e := range do(t, c, "events/read", `{"allow_gaps":true}`).(*commands.EventPage).Events {
		got = append(got, fmt.Sprintf("%s=%s", cmp.Or(e.Topic, e.Set+"/"+e.Stream), e.Data))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

// withGrants connects with a key of its own, which has these permissions on every set and topic.
func withGrants(t *testing.T, cluster *keyloadtest.Cluster, permissions string) *client.Client {
	grant := `"resource":"*","permissions":[` + permissions + `]}`
	do(t, cluster.Client(), "principals/put", `{"name":"limited","grants":[{"kind":"set",`+grant+`,{"kind":"topic",`+grant+`]}`)
	return cluster.Connect(client.Config{Key: do(t, cluster.Client(), "keys/create", `{"principal":"limited"}`).(*commands.CreatedKey).Key})
}

// export calls between, if there is one, before each read that follows the first page.
func export(t *testing.T, c *client.Client, between func()) (string, importer.Exported, error) {
	var out strings.Builder
	done, err := importer.Export(t.Context(), &out, func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
		if request.(*commands.ReadEventsRequest).After > 0 && between != nil {
			between()
		}
		return c.Do(ctx, op, request)
	}, func(int) {})
	return regexp.MustCompile(`"time":"[^"]*",`).ReplaceAllString(out.String(), ""), done, err
}

func do(t *testing.T, c *client.Client, operation, body string) commands.Message {
	t.Helper()
	op := commands.ByName(operation)
	request := op.NewRequest()
	if err := commands.DecodeJSON([]byte(body), request); err != nil {
		t.Error(err)
	}
	reply, err := c.Do(t.Context(), op, request)
	if err != nil {
		t.Error(err)
	}
	return reply
}

// numbered makes events 1 to n, dealt over some streams.
func numbered(n, streams int) string {
	var text strings.Builder
	for i := 1; i <= n; i++ {
		text.WriteString(record(fmt.Sprint("a", i%streams), fmt.Sprint(i), fmt.Sprint(i)))
	}
	return text.String()
}

func wantNumbered(t *testing.T, c *client.Client, n int) {
	t.Helper()
	i := 0
	for event, err := range client.Items(client.Pages(t.Context(), c, commands.OpReadEvents, &commands.ReadEventsRequest{Limit: 1000}), (*commands.EventPage).GetEvents) {
		if i++; err != nil || event.Id != fmt.Sprint(i) {
			t.Fatalf("event %d is %v, %v", i, event, err)
		}
	}
	if i != n {
		t.Fatalf("the partition has %d events, want %d", i, n)
	}
}

func TestASecondRunAddsOnlyWhatIsMissing(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, numbered(1200, 7), importer.Counts{Added: 1200})
	mustLoad(t, c, numbered(2500, 7)+numbered(1, 7), importer.Counts{Added: 1300, Known: 1201})
	wantNumbered(t, c, 2500)
}

func TestTheLargestEventsFit(t *testing.T) {
	var input strings.Builder
	for i := 1; i <= 10; i++ {
		input.WriteString(record("a", fmt.Sprint(i), `"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"`))
	}
	mustLoad(t, keyloadtest.Start(t), input.String(), importer.Counts{Added: 10})
}

func TestARefusalNamesItsLineAndCanBeMended(t *testing.T) {
	c := keyloadtest.Start(t)
	do(t, c, "commit", `{"mutations":[{"append":{"set":"s","stream":"a0","events":[{"id":"1500","type":"T","data":"other"}]}}]}`)
	counts, err := load(t, c, numbered(1600, 1))
	if fault, _ := errors.AsType[*importer.RecordError](err); fault == nil || fault.Line != 1500 || !errors.Is(err, commands.Conflict) || counts.Added != 1499 {
		t.Fatalf("got %+v, %v", counts, err)
	}
	do(t, c, "commit", `{"mutations":[{"delete_stream":{"set":"s","stream":"a0"}}]}`)
	mustLoad(t, c, numbered(1600, 1), importer.Counts{Added: 1600})
	if page := do(t, c, "streams/read", `{"set":"s","stream":"a0","limit":1}`).(*commands.StreamPage); page.Head.Revision != 1600 {
		t.Errorf("the stream has %d events", page.Head.Revision)
	}
}

func TestAFileMaySpanDomains(t *testing.T) {
	c := keyloadtest.Start(t)
	do(t, c, "resources/put", `{"kind":"set","name":"other","domain":"billing"}`)
	input := strings.ReplaceAll(numbered(20, 3), `"set":"s","stream":"a1"`, `"set":"other","stream":"a1"`)
	mustLoad(t, c, input, importer.Counts{Added: 20})
	wantNumbered(t, c, 20)
}

func TestAnExportComesBackTheSame(t *testing.T) {
	c := keyloadtest.Start(t)
	do(t, c, "commit", `{"mutations":[
		{"append":{"set":"s","stream":"a","events":[{"id":"1","type":"T","data":"secret"},
			{"id":"2","type":"T","data":{"z":1.0,"a":"\u003c<"},"headers":{},"schema_version":2,"occurred":"2020-01-01T00:00:00Z"}]}},
		{"publish":{"topic":"t","events":[{"id":"3","type":"T","key":"k","data":null}]}},
		{"erase":{"set":"s","stream":"a","through":1}}]}`)
	const want = `{"set":"s","stream":"a","generation":1,"revision":1,"sequence":1,"id":"1","type":"T","schema_version":1,"erased":true,"redacted":false}
{"set":"s","stream":"a","generation":1,"revision":2,"sequence":2,"id":"2","type":"T","schema_version":2,"occurred":"2020-01-01T00:00:00Z","data":{"z":1.0,"a":"\u003c<"},"headers":{},"erased":false,"redacted":false}
{"topic":"t","generation":1,"revision":1,"sequence":3,"id":"3","type":"T","schema_version":1,"key":"k","data":null,"erased":false,"redacted":false}
`
	mustLoad(t, c, want, importer.Counts{Known: 3})
	mustLoad(t, c.Database("copy"), want, importer.Counts{Added: 3})
	for _, source := range []*client.Client{c, c.Database("copy")} {
		if got, done, err := export(t, source, nil); got != want || err != nil || done != (importer.Exported{Events: 3, Head: 3}) {
			t.Errorf("got %+v, %v and\n%s", done, err, got)
		}
	}
}

func TestAnExportEndsAtTheHeadThatItFound(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, numbered(1500, 2), importer.Counts{Added: 1500})
	out, done, err := export(t, c, func() {
		do(t, c, "commit", `{"mutations":[{"publish":{"topic":"late","events":[{"type":"T","data":1}]}}]}`)
	})
	if err != nil || done.Events != 1500 || strings.Count(out, "\n") != 1500 {
		t.Errorf("got %+v, %v", done, err)
	}
}

func TestAnExportSaysWhatWasPurged(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, numbered(3000, 1), importer.Counts{Added: 3000})
	purge := func(through int) func() {
		return func() {
			do(t, c, "commit", fmt.Sprintf(`{"mutations":[{"purge":{"set":"s","stream":"a0","through":%d}}]}`, through))
		}
	}
	if _, _, err := export(t, c, purge(1001)); err == nil || !strings.Contains(err.Error(), "overtook") {
		t.Errorf("the first purge during an export gave %v", err)
	}
	if _, done, err := export(t, c, nil); err != nil || done != (importer.Exported{Events: 1999, Head: 3000, Purged: true}) {
		t.Errorf("after a purge: %+v, %v", done, err)
	}
	if _, _, err := export(t, c, purge(2100)); err == nil || !strings.Contains(err.Error(), "overtook") {
		t.Errorf("a further purge during an export gave %v", err)
	}
}

func TestAnExportRefusesRedactedEvents(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	c := cluster.Client()
	mustLoad(t, c, record("a", "1", `{"email":"ada@example.com","n":1}`), importer.Counts{Added: 1})
	do(t, c, "resources/put", `{"kind":"set","name":"s","protected":["/data/email"]}`)
	if out, _, err := export(t, withGrants(t, cluster, `"read"`), nil); out != "" || err == nil || !strings.Contains(err.Error(), "raw permission") {
		t.Errorf("got %q, %v", out, err)
	}
}
