package server_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	seeded "math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is for a machine that is very busy.
const patience = time.Minute

func limits(l api.Limits) func(*server.Config) { return func(c *server.Config) { c.Limits = l } }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.400s, want %.400s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// answer is a reply, a problem or an item of a stream, as JSON.
type answer struct {
	code string // Of a problem; empty otherwise.
	kind string // Of an item.
	body string
}

// get follows a path such as "events.0.id". A step "*" gives each element, joined by spaces.
func (a answer) get(path string) string {
	return pick(json.RawMessage(a.body), strings.Split(path, "."))
}

func pick(value json.RawMessage, path []string) string {
	if len(path) == 0 {
		return strings.Trim(string(value), `"`)
	}
	var object map[string]json.RawMessage
	var list []json.RawMessage
	if json.Unmarshal(value, &list) != nil {
		_ = json.Unmarshal(value, &object) // What is absent reads as empty.
		return pick(object[path[0]], path[1:])
	}
	var found []string
	for i, element := range list {
		if path[0] == "*" || path[0] == strconv.Itoa(i) {
			found = append(found, pick(element, path[1:]))
		}
	}
	return strings.Join(found, " ")
}

func encoded(m commands.Message) answer {
	a := answer{body: string(must(commands.EncodeJSON(m)))}
	if problem, ok := m.(*commands.Problem); ok {
		a.code = problem.Code
	}
	return a
}

// transport is one of the ways to send an operation to a node.
type transport string

const (
	overHTTP    transport = "http"
	overGRPC    transport = "grpc"
	overSession transport = "session"
)

var (
	transports       = []transport{overHTTP, overGRPC, overSession}
	streamTransports = transports[:2]
)

// user calls one node with one key, and never retries.
type user struct {
	t         testing.TB
	node      *server.Server
	http      *http.Client
	conn      *grpc.ClientConn
	transport transport
	key       string
	database  string
}

// connect returns admin, over HTTP, on connections of its own.
func connect(t testing.TB, node *server.Server, options ...grpc.DialOption) user {
	transport := insecure.NewCredentials()
	if config := node.ClientTLS(); config != nil {
		transport = credentials.NewTLS(config)
	}
	conn := must(grpc.NewClient("passthrough:///"+node.GRPCAddr(), append(options, grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(wire.Codec{}), grpc.MaxCallRecvMsgSize(commands.MaxMessageBytes)))...))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: node.ClientTLS(), MaxIdleConnsPerHost: 64}}
	t.Cleanup(func() {
		_ = conn.Close()
		client.CloseIdleConnections()
	})
	return user{t: t, node: node, http: client, conn: conn, transport: overHTTP, key: node.AdminKey()}
}

func (u user) via(d transport) user      { u.transport = d; return u }
func (u user) as(key string) user        { u.key = key; return u }
func (u user) in(database string) user   { u.database = database; return u }
func (u user) during(t testing.TB) user  { u.t = t; return u }
func (u user) commit(m ...string) answer { u.t.Helper(); return u.ok("commit", mutations(m...)) }

// mutations are the fields of a commit under a new command ID.
func mutations(list ...string) string {
	return fmt.Sprintf(`"command_id":%q,"mutations":[%s]`, rand.Text(), strings.Join(list, ","))
}

func appendTo(stream, id, data string) string {
	return fmt.Sprintf(`{"append":{"set":"orders","stream":%q,"events":[{"id":%q,"type":"Noted","data":%s}]}}`, stream, id, data)
}

func enqueue(id, data string) string {
	return fmt.Sprintf(`{"enqueue":{"queue":"jobs","id":%q,"data":%s}}`, id, data)
}

func text(size int) string {
	random := make([]byte, size/2)
	_, _ = seeded.NewChaCha8([32]byte{}).Read(random) // The log would compress a pattern to nothing.
	return `"` + hex.EncodeToString(random)[:size-2] + `"`
}

func (u user) body(fields string) string {
	if u.database != "" {
		fields = strings.TrimSuffix(fmt.Sprintf(`"database":%q,%s`, u.database, fields), ",")
	}
	return "{" + fields + "}"
}

func (u user) request(op *commands.Operation, fields string) commands.Request {
	request := op.NewRequest()
	if err := commands.DecodeJSON([]byte(u.body(fields)), request); err != nil {
		panic(fmt.Sprint(op.Name, fields, err))
	}
	return request
}

func (u user) context() (context.Context, context.CancelFunc) {
	return context.WithTimeout(metadata.AppendToOutgoingContext(u.t.Context(), "authorization", "Bearer "+u.key), patience)
}

// ok is call for what must succeed. Like any client, it tries again while there is no leader.
func (u user) ok(name, fields string) answer {
	u.t.Helper()
	var a answer
	eventually(u.t, name+" is served", func() bool {
		a = u.call(name, fields)
		return a.code != "Unavailable" && a.code != "UnknownWriteOutcome"
	})
	if a.code != "" {
		u.t.Fatalf("%s %.200s: %s", name, fields, a.body)
	}
	return a
}

// call takes the members of the request's JSON object. Of a stream it returns the first item.
func (u user) call(name, fields string) answer {
	op := commands.ByName(name)
	switch {
	case op.Kind == commands.KindStream:
		stream := u.open(name, fields)
		defer stream.close()
		return stream.next()
	case u.transport == overHTTP:
		return u.send(http.MethodPost, "/v1/"+name, strings.NewReader(u.body(fields)))
	case u.transport == overSession:
		s := u.session()
		defer s.close()
		s.send(u.wireCall(1, name, fields))
		return s.answer(op)
	}
	ctx, cancel := u.context()
	defer cancel()
	reply := op.NewReply()
	if err := u.conn.Invoke(ctx, op.Path, u.request(op, fields), reply); err != nil {
		return fromStatus(err)
	}
	return encoded(reply)
}

func fromStatus(err error) answer {
	for _, detail := range status.Convert(err).Details() {
		return encoded(detail.(*commands.Problem))
	}
	return answer{code: "transport", body: err.Error()}
}

func (u user) do(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request := must(http.NewRequestWithContext(ctx, method, u.node.URL()+path, body))
	if u.key != "" {
		request.Header.Set("Authorization", "Bearer "+u.key)
	}
	return u.http.Do(request)
}

func (u user) send(method, path string, body io.Reader) answer {
	ctx, cancel := u.context()
	defer cancel()
	return fromResponse(u.do(ctx, method, path, body))
}

func fromResponse(response *http.Response, err error) answer {
	var body []byte
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return answer{code: "transport", body: err.Error()}
	}
	a := answer{body: string(body)}
	if response.StatusCode == http.StatusOK {
		return a
	}
	if a.code = a.get("code"); response.Header.Get("Content-Type") != "application/problem+json" || a.get("status") != strconv.Itoa(response.StatusCode) {
		a.code = response.Status
	}
	return a
}

// stream gives a refusal as its only item, and an item of the kind "closed" after the last.
type stream struct {
	next  func() answer
	close context.CancelFunc
}

// open returns once the stream is accepted or refused.
func (u user) open(name, fields string) stream {
	ctx, cancel := u.context()
	if u.transport == overHTTP {
		return stream{u.events(ctx, name, fields), cancel}
	}
	op := commands.ByName(name)
	call := must(u.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, op.Path))
	_ = call.SendMsg(u.request(op, fields)) // RecvMsg says why these fail.
	_, _ = call.Header()
	return stream{func() answer {
		message := op.NewReply()
		if err := call.RecvMsg(message); errors.Is(err, io.EOF) {
			return answer{kind: "closed"}
		} else if err != nil {
			return fromStatus(err)
		}
		var item answer
		for kind, body := range must(fieldsOf(encoded(message).body)) {
			item.kind, item.body = item.kind+kind, string(body)
		}
		return item
	}, cancel}
}

func fieldsOf(object string) (map[string]json.RawMessage, error) {
	fields := map[string]json.RawMessage{}
	return fields, json.Unmarshal([]byte(object), &fields)
}

func (u user) events(ctx context.Context, name, fields string) func() answer {
	response, err := u.do(ctx, http.MethodPost, "/v1/"+name, strings.NewReader(u.body(fields)))
	if err != nil || response.Header.Get("Content-Type") != "text/event-stream" {
		refusal := fromResponse(response, err)
		return func() answer { return refusal }
	}
	lines := bufio.NewReader(response.Body)
	return func() (item answer) {
		for {
			line, err := lines.ReadString('\n')
			switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
			case err == io.EOF:
				return answer{kind: "closed"}
			case err != nil:
				return answer{code: "transport", body: err.Error()}
			case line == "\n":
				return item
			case field == "":
				item.kind = "comment"
			case field == "event":
				item.kind = value
			default:
				item.body = value
			}
		}
	}
}

// expectEnd reads the one End, and then the close.
func (s stream) expectEnd(t testing.TB, delivered, code string) {
	t.Helper()
	end := s.next()
	same(t, "the end "+end.body, end.kind+" "+end.get("delivered")+" "+end.get("error.code"), "end "+delivered+" "+code)
	same(t, "after the end", s.next(), answer{kind: "closed"})
}

type session struct {
	grpc.ClientStream
	close   context.CancelFunc
	pending []*wire.Answer
	leader  string
}

func (u user) session() *session {
	ctx, cancel := u.context()
	return &session{ClientStream: must(u.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.SessionPath)), close: cancel}
}

func (u user) wireCall(tag int, name, fields string) *wire.Call {
	op := commands.ByName(name)
	return &wire.Call{Tag: uint64(tag), Operation: op.Number, Request: must(u.request(op, fields).MarshalVT())}
}

func (s *session) send(calls ...*wire.Call) {
	_ = s.SendMsg(&wire.Calls{Calls: calls}) // RecvMsg says why it fails.
}

// answer returns the next answer, with its tag as its kind.
func (s *session) answer(op *commands.Operation) answer {
	for len(s.pending) == 0 {
		var message wire.Answers
		if err := s.RecvMsg(&message); err != nil {
			return fromStatus(err)
		}
		s.pending, s.leader = message.Answers, message.Leader
	}
	next, reply := s.pending[0], op.NewReply()
	if s.pending = s.pending[1:]; next.Problem != nil {
		reply = next.Problem
	} else if err := reply.UnmarshalVTUnsafe(next.Reply); err != nil {
		panic(err)
	}
	a := encoded(reply)
	a.kind = strconv.FormatUint(next.Tag, 10)
	return a
}

// metric returns the value of a series such as `position` or `requests_total{…}`, or -1.
func (u user) metric(series string) float64 {
	found := regexp.MustCompile(`(?m)^keyload_` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(u.send(http.MethodGet, "/metrics", nil).body)
	if found == nil {
		return -1
	}
	return must(strconv.ParseFloat(found[1], 64))
}

// principal makes one with grants such as "set orders read write", and returns a new key and its ID.
func (u user) principal(name string, grants ...string) (key, id string) {
	u.t.Helper()
	u.grant(name, "default", grants...)
	return u.newKey(name)
}

func (u user) newKey(principal string) (key, id string) {
	u.t.Helper()
	made := u.in("").ok("keys/create", fmt.Sprintf(`"principal":%q`, principal))
	return made.get("key"), made.get("id")
}

func (u user) grant(name, tenant string, grants ...string) {
	u.t.Helper()
	var list []string
	for _, grant := range grants {
		words := strings.Fields(grant)
		list = append(list, fmt.Sprintf(`{"kind":%q,"resource":%q,"permissions":%s}`, words[0], words[1], must(json.Marshal(words[2:]))))
	}
	u.in("").ok("principals/put", fmt.Sprintf(`"name":%q,"tenant":%q,"grants":[%s]`, name, tenant, strings.Join(list, ",")))
}
