package server_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

func TestOutcomesAreTheSameOnEveryNodeAndProtocol(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	stale := mutations(`{"put_document":{"collection":"docs","id":"d","data":1,"expected_revision":7}}`)
	for fields, code := range map[string]string{mutations(appendTo("o1", "e1", `{"z":1.10, "a":"\u00e9"}`)): "", stale: "RevisionConflict"} {
		first := connect(t, cluster.Nodes[0]).call("commit", fields)
		same(t, first.body, first.code, code)
		for _, node := range cluster.Nodes {
			for _, d := range transports {
				same(t, "the replay over "+string(d), connect(t, node).via(d).call("commit", fields).body, first.body)
			}
		}
	}
	page := connect(t, cluster.Nodes[1]).ok("streams/read", `"set":"orders","stream":"o1"`)
	same(t, "the events", page.get("events.*.data"), `{"z":1.10,"a":"\u00e9"}`)
}

func TestHTTPRefusals(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	huge := text(commands.MaxMessageBytes + 1)
	for _, c := range []struct {
		name, method, path string
		body               io.Reader
		want, mentions     string
	}{
		{"unknown operation", "POST", "/v1/comit", nil, "404 NotFound", "/openapi.json"},
		{"unknown path", "GET", "/v2", nil, "404 NotFound", "POST /v1/"},
		{"wrong method", "GET", "/v1/cluster/status", nil, "405 Validation", "POST"},
		{"broken JSON", "POST", "/v1/commit", strings.NewReader(`{"mutations":[`), "400 Validation", "ends too soon"},
		{"two values", "POST", "/v1/cluster/status", strings.NewReader(`{}{}`), "400 Validation", "not valid JSON"},
		{"unknown field", "POST", "/v1/streams/read", strings.NewReader(`{"topik":"a"}`), "400 Validation", "topik"},
		{"refused stream", "POST", "/v1/event-feeds/tail", strings.NewReader(`{"feed":"f"}`), "404 NotFound", "event-feeds/open"},
		{"too large", "POST", "/v1/commit", strings.NewReader(huge), "413 BudgetExceeded", "split"},
		{"too large in chunks", "POST", "/v1/commit", iotest.HalfReader(strings.NewReader(huge)), "413 BudgetExceeded", "split"},
		{"a million items", "POST", "/v1/commit", strings.NewReader(`{"mutations":[{}` + strings.Repeat(",{}", 1e6) + "]}"), "413 BudgetExceeded", "far more items"},
		{"too deep", "POST", "/v1/commit", strings.NewReader("{" + mutations(enqueue("m", strings.Repeat("[", 1e5))) + "}"), "413 BudgetExceeded", "nested"},
	} {
		a := admin.send(c.method, c.path, c.body)
		same(t, c.name, a.get("status")+" "+a.code, c.want)
		same(t, fmt.Sprintf("%s mentions %q in %s", c.name, c.mentions, a.body), strings.Contains(a.get("detail"), c.mentions), true)
	}
	same(t, "the position", admin.send("POST", "/v1/cluster/status", nil).get("position"), "0")

	for path, code := range map[string]string{"/healthz": "", "/readyz": "", "/metrics": "Unauthenticated", "/v1/comit": "Unauthenticated", "/v2": "Unauthenticated"} {
		same(t, path+" without a key", admin.as("").send("GET", path, nil).code, code)
	}
}

// gRPC takes 4 MiB by default, and a payload's own items must not count as the request's.
func TestTheLargestRequestsPass(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	payload := "[0" + strings.Repeat(",0", 50_000) + "," + text(900_000) + "]"
	var events []string
	for i := range 8 {
		events = append(events, appendTo("o1", fmt.Sprint(i), payload))
	}
	fields := mutations(events...)
	for _, d := range transports {
		admin.via(d).ok("commit", fields)
		page := admin.via(d).ok("streams/read", `"set":"orders","stream":"o1"`)
		same(t, "payloads read over "+string(d), strings.Count(page.body, payload), 8)
	}
	chunked := admin.send("POST", "/v1/commit", iotest.HalfReader(strings.NewReader("{"+fields+"}")))
	same(t, "the replay of a body in chunks", chunked.get("results.7.revision"), "8")
	eventually(t, "nothing is held", func() bool { return admin.metric("held_bytes") == 0 })
}

func TestGRPCRefusals(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	emptyMutation := protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), nil)
	for _, c := range []struct {
		name    string
		request []byte
		status  codes.Code
		code    string
		mention string
	}{
		{"garbage", []byte{0xff, 0xff}, codes.InvalidArgument, "Validation", "keyload.v1.CommitRequest"},
		{"long garbage", bytes.Repeat([]byte{0xff}, 1e6), codes.InvalidArgument, "Validation", "keyload.v1.CommitRequest"},
		{"unknown field", protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1), codes.InvalidArgument, "Validation", "99"},
		{"a million items", bytes.Repeat(emptyMutation, 1e6), codes.ResourceExhausted, "BudgetExceeded", "far more items"},
		{"too large", make([]byte, commands.MaxMessageBytes+1), codes.ResourceExhausted, "transport", "larger than max"},
	} {
		var request commands.PlainRequest
		request.ProtoReflect().SetUnknown(c.request)
		ctx, cancel := admin.context()
		err := admin.conn.Invoke(ctx, commands.OpCommit.Path, &request, new(commands.Receipt))
		cancel()
		same(t, c.name, status.Code(err), c.status)
		same(t, c.name, fromStatus(err).code, c.code)
		same(t, fmt.Sprintf("%v mentions %q", err, c.mention), strings.Contains(err.Error(), c.mention), true)
	}
	admin.via(overGRPC).commit(enqueue("m", "1"))
	eventually(t, "nothing is held", func() bool { return admin.metric("held_bytes") == 0 })
}

func TestHealthIsPublicAndReflectionIsNot(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	admin := connect(t, cluster.Nodes[0])
	health := healthpb.NewHealthClient(admin.conn)
	same(t, "health", must(health.Check(t.Context(), &healthpb.HealthCheckRequest{})).Status, healthpb.HealthCheckResponse_SERVING)

	describe := func(u user) (*reflectionpb.ServerReflectionResponse, error) {
		ctx, cancel := u.context()
		defer cancel()
		info := must(reflectionpb.NewServerReflectionClient(u.conn).ServerReflectionInfo(ctx))
		_ = info.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "keyload.v1.Keyload"}})
		return info.Recv()
	}
	files := must(describe(admin)).GetFileDescriptorResponse().GetFileDescriptorProto()
	same(t, "reflection describes the catalog", bytes.Contains(bytes.Join(files, nil), []byte("TailEventFeed")), true)
	_, err := describe(admin.as(""))
	same(t, "reflection without a key", status.Code(err), codes.Unauthenticated)

	watch := must(health.Watch(t.Context(), &healthpb.HealthCheckRequest{}))
	same(t, "the watch", must(watch.Recv()).Status, healthpb.HealthCheckResponse_SERVING)
	cluster.Stop(0)
	same(t, "the watch at shutdown", must(watch.Recv()).Status, healthpb.HealthCheckResponse_NOT_SERVING)
}

func TestMetrics(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	key, _ := admin.principal("monitor")
	admin.ok("groups/create", `"group":"billing","set":"orders"`)
	admin.via(overSession).commit(appendTo("o1", "e1", marked), appendTo("o1", "e2", marked), enqueue("m", marked))
	admin.commit(`{"nack":{"final":true,"token":"` + admin.ok("queues/receive", `"queue":"jobs"`).get("deliveries.0.token") + `"}}`)
	admin.via(overGRPC).call("documents/get", `"collection":"docs","id":"absent"`)
	admin.as("kl_wrong").call("cluster/status", "")
	for series, want := range map[string]float64{
		`requests_total{code="OK",operation="commit"}`:                   2,
		`requests_total{code="NotFound",operation="documents/get"}`:      1,
		`request_seconds_count{operation="commit"}`:                      2,
		`authentication_failures_total{code="Unauthenticated"}`:          1,
		`replication_lag_entries{member="n1"}`:                           0,
		`position`:                                                       6,
		`pins`:                                                           1,
		`group_lag{database="default",group="billing",tenant="default"}`: 2,
		`queue_dead{database="default",queue="jobs",tenant="default"}`:   1,
	} {
		same(t, series, admin.metric(series), want)
	}
	for line := range strings.Lines(admin.send(http.MethodGet, "/metrics", nil).body) {
		if !regexp.MustCompile(`^(# |keyload_|go_|process_)`).MatchString(line) || strings.Contains(line, "marker") || strings.Contains(line, "kl_") {
			t.Errorf("the metrics have the line %q", line)
		}
	}
	same(t, "another key sees the position", admin.as(key).metric("position"), 6)
	same(t, "another key sees names", strings.Contains(admin.as(key).send(http.MethodGet, "/metrics", nil).body, "billing"), false)
}

func TestLowDiskRefusesOnlyNewData(t *testing.T) {
	config := server.Config{Data: t.TempDir(), MinFreeBytes: 1}
	admin := connect(t, start(t, config))
	admin.commit(enqueue("m", "1"), appendTo("o1", "e1", "1"))
	same(t, "closing", admin.node.Close(), nil)

	config.MinFreeBytes = 1 << 62
	admin = connect(t, start(t, config))
	eventually(t, "the disk counts as low", func() bool { return admin.metric("disk_low") == 1 })
	for _, d := range transports {
		refusal := admin.via(d).call("commit", mutations(enqueue("n", "1")))
		same(t, refusal.body, refusal.code == "Unavailable" && strings.Contains(refusal.body, "low on disk"), true)
	}
	token := admin.ok("queues/receive", `"queue":"jobs"`).get("deliveries.0.token")
	admin.commit(`{"ack":{"token":"`+token+`"}}`, `{"purge":{"set":"orders","stream":"o1","through":1}}`)
	same(t, "the first revision", admin.ok("streams/read", `"set":"orders","stream":"o1"`).get("head.first_revision"), "2")
}

func TestTheLeaderAppliesRetention(t *testing.T) {
	t.Parallel()
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	admin.ok("resources/put", `"kind":"topic","name":"news","retain":"0.001s"`)
	admin.commit(`{"publish":{"topic":"news","events":[{"type":"T","data":1}]}}`)
	eventually(t, "the event is purged", func() bool { return admin.ok("streams/read", `"topic":"news"`).get("head.first_revision") == "2" })
}
