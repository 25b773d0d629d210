package server_test

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/keyloadtest"
)

// Every payload of the fixture holds both markers, and the second is protected.
const (
	visible = "marker-visible"
	secret  = "marker-secret"
	marked  = `{"note":"` + visible + `","card":"` + secret + `"}`
)

// accessCase says what one use of an operation needs.
type accessCase struct {
	op, fields string
	// Each need is a kind and the permissions of which any one will do.
	needs []string
	// leftOut is a part of the reply that a caller who lacks a need does not get. If it is empty,
	// that caller is refused.
	leftOut string
	// refusal is that caller's code, if it is not PermissionDenied.
	refusal string
	// gives is the code that a caller with just the needs gets, if that is no success.
	gives string
}

func commitCase(mutation string, needs ...string) accessCase {
	return accessCase{op: "commit", fields: `"command_id":"probe","mutations":[` + mutation + `]`, needs: needs}
}

func need(needs ...string) []string { return needs }

var accessCases = []accessCase{
	commitCase(appendTo("o1", "e9", "1"), "set write"),
	commitCase(`{"publish":{"topic":"news","events":[{"type":"T","data":1}]}}`, "topic write"),
	commitCase(`{"put_document":{"collection":"docs","id":"d2","data":1}}`, "collection write"),
	commitCase(`{"put_document":{"collection":"docs","id":"d1","data":1}}`, "collection write", "collection raw"),
	commitCase(`{"delete_document":{"collection":"docs","id":"d1"}}`, "collection write"),
	commitCase(`{"erase_document":{"collection":"docs","id":"d1"}}`, "collection purge"),
	commitCase(`{"check":{"collection":"docs","id":"d1","expected_revision":1}}`, "collection read"),
	commitCase(`{"check":{"set":"orders","stream":"o1","expected_revision":1}}`, "set read"),
	commitCase(enqueue("m9", "1"), "queue write"),
	commitCase(`{"cancel":{"queue":"jobs","id":"ready"}}`, "queue write"),
	commitCase(`{"erase_message":{"queue":"jobs","id":"ready"}}`, "queue purge"),
	commitCase(`{"ack":{"token":"$LEASE"}}`, "queue consume"),
	commitCase(`{"nack":{"token":"$LEASE"}}`, "queue consume"),
	commitCase(`{"extend":{"token":"$LEASE","lease":"2h"}}`, "queue consume"),
	commitCase(`{"inbox":{"consumer":"c","message_id":"x"}},`+enqueue("m9", "1"), "queue write"),
	commitCase(`{"store_snapshot":{"set":"orders","stream":"o1","expected_version":0,"revision":1,"reducer":"r","state":1}}`, "set snapshot", "set read", "set raw"),
	commitCase(`{"purge":{"topic":"news","through":1}}`, "topic purge"),
	commitCase(`{"erase":{"set":"orders","stream":"o1"}}`, "set purge"),
	commitCase(`{"delete_stream":{"set":"orders","stream":"old"}}`, "set purge"),
	{op: "receipts/get", fields: `"command_id":"$OWN"`, needs: need("collection write")},

	{op: "streams/read", fields: `"set":"orders","stream":"o1"`, needs: need("set read")},
	{op: "streams/read", fields: `"topic":"news"`, needs: need("topic read")},
	{op: "streams/list", fields: `"set":"orders"`, needs: need("set read")},
	{op: "streams/replay", fields: `"set":"orders","stream":"o1","reducer":"r"`, needs: need("set replay", "set read", "set raw")},
	{op: "events/read", fields: `"sets":["orders"],"topics":["news"]`, needs: need("set read", "topic read")},
	{op: "events/read", needs: need("set read"), leftOut: `"orders"`},
	{op: "events/follow", fields: `"sets":["orders"]`, needs: need("set read")},
	{op: "events/follow", needs: need("topic read"), leftOut: `"news"`},
	{op: "documents/get", fields: `"collection":"docs","id":"d1"`, needs: need("collection read")},
	{op: "documents/get-many", fields: `"collection":"docs","ids":["d1","d2"]`, needs: need("collection read")},
	{op: "checks/verify", fields: `"checks":[{"collection":"docs","id":"d1","expected_revision":1},{"set":"orders","stream":"o1","expected_revision":1}]`, needs: need("collection read", "set read")},
	{op: "documents/query", fields: `"collection":"docs","index":"notes"`, needs: need("collection read")},
	{op: "documents/query", fields: `"collection":"docs","index":"cards"`, needs: need("collection read", "collection raw")},
	{op: "documents/count", fields: `"collection":"docs","index":"cards"`, needs: need("collection read", "collection raw")},
	{op: "documents/list", fields: `"collection":"docs"`, needs: need("collection read")},

	{op: "resources/put", fields: `"kind":"queue","name":"jobs","lease":"1s"`, needs: need("queue manage")},
	{op: "resources/put", fields: `"kind":"set","name":"orders","reset":["protected"]`, needs: need("set manage", "set raw")},
	{op: "resources/delete", fields: `"kind":"queue","name":"jobs"`, needs: need("queue manage", "queue purge", "queue raw")},
	{op: "partitions/delete", fields: `"name":"mail"`, needs: need("queue manage", "queue purge", "queue raw")},
	{op: "databases/delete", fields: `"name":"$DATABASE"`, gives: "ResourceExhausted", needs: need("collection manage", "collection purge", "collection raw",
		"set manage", "set purge", "set raw", "topic manage", "topic purge", "topic raw", "queue manage", "queue purge", "queue raw")},
	{op: "resources/get", fields: `"kind":"set","name":"orders"`, needs: need("set read manage")},
	{op: "resources/list", needs: need("set read manage"), leftOut: `"orders"`},
	{op: "partitions/list", needs: need("queue read manage consume"), leftOut: `"mail"`},
	{op: "databases/list", needs: need("* read write consume replay snapshot purge raw manage"), leftOut: `"$DATABASE"`},

	{op: "queues/receive", fields: `"queue":"jobs"`, needs: need("queue consume")},
	{op: "queues/get", fields: `"queue":"jobs"`, needs: need("queue read manage consume")},
	{op: "queues/list", fields: `"queue":"jobs","state":"dead"`, needs: need("queue read")},
	{op: "queues/claim", fields: `"queue":"jobs","id":"ready","due":"2020-01-01T00:00:00Z"`, needs: need("queue consume")},
	{op: "queues/inspect", fields: `"queue":"jobs","id":"dead"`, needs: need("queue read")},
	{op: "queues/retry", fields: `"queue":"jobs","ids":["dead"]`, needs: need("queue manage")},
	{op: "queues/pause", fields: `"queue":"jobs"`, needs: need("queue manage")},
	{op: "queues/resume", fields: `"queue":"jobs"`, needs: need("queue manage")},
	{op: "backlogs/list", fields: `"queue":"jobs"`, needs: need("queue read manage consume"), leftOut: `"jobs"`},
	{op: "backlogs/list", fields: `"group":"g"`, needs: need("set read manage consume"), leftOut: `"g"`},
	{op: "queues/redrive", fields: `"queue":"jobs","all":true`, needs: need("queue manage")},
	{op: "queues/discard", fields: `"queue":"jobs","all":true`, needs: need("queue manage")},

	{op: "groups/create", fields: `"group":"new","set":"orders"`, needs: need("set consume")},
	{op: "groups/receive", fields: `"group":"g"`, needs: need("set consume")},
	{op: "groups/get", fields: `"group":"g"`, needs: need("set read manage consume")},
	{op: "groups/list", needs: need("set read manage consume"), leftOut: `"g"`},
	{op: "groups/seek", fields: `"group":"g","after":0`, needs: need("set manage")},
	{op: "groups/pause", fields: `"group":"g"`, needs: need("set manage")},
	{op: "groups/resume", fields: `"group":"g"`, needs: need("set manage")},
	{op: "groups/delete", fields: `"group":"g"`, needs: need("set manage")},
	{op: "groups/dead", fields: `"group":"g"`, needs: need("set read")},
	{op: "groups/update", fields: `"group":"g","max_attempts":3`, needs: need("set manage")},
	{op: "groups/events", fields: `"group":"g","state":"ready"`, needs: need("set read")},
	{op: "groups/inspect", fields: `"group":"g","sequence":2`, needs: need("set read")},
	{op: "groups/wait", fields: `"group":"g"`, needs: need("set read manage consume")},
	{op: "groups/retry", fields: `"group":"g","sequences":[2]`, needs: need("set manage")},
	{op: "groups/redrive", fields: `"group":"g","all":true`, needs: need("set manage")},
	{op: "groups/discard", fields: `"group":"g","all":true`, needs: need("set manage")},
	{op: "pins/list", fields: `"set":"orders"`, needs: need("set read manage purge")},

	{op: "schedules/put", fields: `"schedule":"new","cron":"@yearly","queue":"jobs","data":1`, needs: need("queue write")},
	{op: "schedules/put", fields: `"schedule":"s","cron":"@yearly","queue":"jobs","data":1`, needs: need("queue write", "queue raw")},
	{op: "schedules/get", fields: `"schedule":"s"`, needs: need("queue read write consume manage"), refusal: "NotFound"},
	{op: "schedules/list", needs: need("queue read write consume manage"), leftOut: `"s"`},
	{op: "schedules/pause", fields: `"schedule":"s"`, needs: need("queue write manage")},
	{op: "schedules/resume", fields: `"schedule":"s"`, needs: need("queue manage write")},
	{op: "schedules/erase", fields: `"schedule":"s","queue":"jobs"`, needs: need("queue purge")},
	{op: "schedules/delete", fields: `"schedule":"s"`, needs: need("queue write manage")},

	{op: "event-feeds/open", fields: `"feed":"new","sources":[{"set":"orders"},{"topic":"news"}]`, needs: need("set read", "topic read")},
	{op: "event-feeds/offer", fields: `"feed":"f"`, needs: need("set read")},
	{op: "event-feeds/ack", fields: `"feed":"f","token":"$OFFER"`, needs: need("set read")},
	{op: "event-feeds/refresh", fields: `"feed":"f"`},
	{op: "event-feeds/release", fields: `"feed":"f"`},
	{op: "event-feeds/get", fields: `"feed":"f"`, needs: need("set read")},
	{op: "event-feeds/list", needs: need("set read"), leftOut: `"f"`},
	{op: "event-feeds/tail", fields: `"feed":"f"`, needs: need("set read")},

	{op: "principals/put", fields: `"name":"newcomer"`},
	{op: "principals/list"},
	{op: "keys/create", fields: `"principal":"subject"`},
	{op: "keys/revoke", fields: `"id":"$SPARE"`},
	{op: "keys/list"},
	{op: "cluster/status"},
	{op: "cluster/remove", fields: `"name":"n9"`, gives: "NotFound"},
	{op: "cluster/transfer", fields: `"name":"n9"`, gives: "NotFound"},
	{op: "cluster/verify"},
	{op: "cluster/compact"},
	{op: "cluster/resume"},
}

var (
	kinds       = []string{"collection", "set", "topic", "queue"}
	permissions = []string{"read", "write", "consume", "replay", "snapshot", "purge", "raw", "manage"}
)

// allBut grants everything on every resource, except what meets one need.
func allBut(need string) (grants []string) {
	withheld := strings.Fields(need)
	for _, kind := range kinds {
		left := slices.DeleteFunc(slices.Clone(permissions), func(permission string) bool {
			return need != "" && (withheld[0] == kind || withheld[0] == "*") && slices.Contains(withheld, permission)
		})
		if len(left) > 0 {
			grants = append(grants, kind+" * "+strings.Join(left, " "))
		}
	}
	return grants
}

func justThe(needs []string) (grants []string) {
	for _, need := range needs {
		words := strings.Fields(need)
		grants = append(grants, strings.Replace(words[0], "*", "set", 1)+" * "+words[1])
	}
	return grants
}

// furnish fills a database with one of everything, and returns the values that cases refer to.
func furnish(admin, subject user) *strings.Replacer {
	admin.grant("subject", "default", allBut("")...)
	for _, resource := range []string{`"set","name":"orders"`, `"topic","name":"news"`, `"collection","name":"docs"`, `"queue","name":"jobs"`} {
		admin.ok("resources/put", `"protected":["/data/card"],"kind":`+resource)
	}
	admin.ok("resources/put", `"kind":"collection","name":"docs","indexes":[{"name":"notes","fields":["/note"]},{"name":"cards","fields":["/card"]}]`)
	admin.commit(appendTo("old", "e0", marked))
	admin.ok("groups/create", `"group":"g","set":"orders","start":"now"`)
	subject.ok("event-feeds/open", `"feed":"f","sources":[{"set":"orders"}],"start":"now"`)
	admin.commit(appendTo("o1", "e1", marked), appendTo("o2", "e2", marked), enqueue("dead", marked), enqueue("leased", marked),
		`{"publish":{"topic":"news","events":[{"type":"T","data":`+marked+`}]}}`)
	admin.ok("commit", `"partition":"mail",`+mutations(enqueue("m", marked)))
	admin.ok("schedules/put", `"schedule":"s","cron":"0 0 29 2 *","queue":"jobs","data":`+marked)
	jobs, events := admin.ok("queues/receive", `"queue":"jobs","max":2,"lease":"1h"`), admin.ok("groups/receive", `"group":"g"`)
	admin.commit(`{"nack":{"final":true,"token":"`+jobs.get("deliveries.0.token")+`"}}`, `{"nack":{"final":true,"token":"`+events.get("deliveries.0.token")+`"}}`,
		`{"enqueue":{"queue":"jobs","id":"ready","due":"2020-01-01T00:00:00Z","data":`+marked+`}}`)
	own := subject.commit(`{"put_document":{"collection":"docs","id":"d1","data":` + marked + `}}`)
	_, spare := admin.newKey("subject")
	return strings.NewReplacer("$LEASE", jobs.get("deliveries.1.token"), "$OFFER", subject.ok("event-feeds/offer", `"feed":"f"`).get("token"),
		"$OWN", own.get("command_id"), "$SPARE", spare, "$DATABASE", admin.database, `"probe"`, `"`+admin.database+`"`)
}

func TestEveryOperationHasAnAccessCase(t *testing.T) {
	for _, op := range commands.Operations() {
		if !slices.ContainsFunc(accessCases, func(c accessCase) bool { return c.op == op.Name }) {
			t.Errorf("add %s to accessCases", op.Name)
		}
	}
	for _, field := range schema.Fields(new(commands.Mutation).ProtoReflect().Descriptor()) {
		if !slices.ContainsFunc(accessCases, func(c accessCase) bool { return strings.Contains(c.fields, fmt.Sprintf(`[{%q:`, field.Name())) }) {
			t.Errorf("add the mutation %s to accessCases", field.Name())
		}
	}
}

func TestAccess(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	subject, _ := admin.principal("subject")
	revoked, revokedID := admin.newKey("subject")
	revokedAdmin, revokedAdminID := admin.newKey("admin")
	for _, key := range []string{revoked, revokedAdmin} {
		admin.as(key).ok("cluster/status", "") // So that the node has it cached.
	}
	admin.ok("keys/revoke", `"id":"`+revokedID+`"`)
	admin.ok("keys/revoke", `"id":"`+revokedAdminID+`"`)
	admin.grant("neighbour", "other", allBut("")...)
	neighbour, _ := admin.newKey("neighbour")

	for i, c := range accessCases {
		t.Run(strings.ReplaceAll(c.op, "/", "."), func(t *testing.T) {
			op, admin := commands.ByName(c.op), admin.during(t).in(fmt.Sprint("db", i))
			values := furnish(admin, admin.as(subject))
			fields, leftOut := values.Replace(c.fields), values.Replace(c.leftOut)

			// denied tries each transport, and finds the whole state as it was.
			type attempt struct{ who, key, fields, want string }
			denied := func(attempts ...attempt) {
				before := admin.ok("cluster/verify", "").get("replicas.0.digest")
				for _, try := range attempts {
					for _, d := range transports {
						a := admin.via(d).as(try.key).call(c.op, try.fields)
						same(t, fmt.Sprint(try.who, " over ", d, ": ", a.body), a.code, try.want)
						if try.want != "" && strings.Contains(a.body, "marker") || try.want == "" && strings.Contains(a.body, leftOut) {
							t.Errorf("%s over %s was shown %s", try.who, d, a.body)
						}
					}
				}
				same(t, "the state after the refusals", admin.ok("cluster/verify", "").get("replicas.0.digest"), before)
			}
			denied(attempt{"no key", "", fields, "Unauthenticated"},
				attempt{"a made-up key", "kl_aaaaaaaaaaaaaaaaaaaaaaaaaa", fields, "Unauthenticated"},
				attempt{"a revoked key", revoked, fields, "Unauthenticated"},
				attempt{"a revoked admin key", revokedAdmin, fields, "Unauthenticated"},
				attempt{"another tenant", neighbour, strings.TrimSuffix(`"tenant":"default",`+fields, ","), "PermissionDenied"})
			for _, need := range c.needs {
				admin.grant("subject", "default", allBut(need)...)
				lacking := attempt{"all but " + need, subject, fields, cmp.Or(c.refusal, "PermissionDenied")}
				if leftOut != "" {
					lacking.want = ""
				}
				denied(lacking)
			}
			allowed := admin.as(subject)
			if op.Admin {
				denied(attempt{"every grant", subject, fields, "PermissionDenied"})
				allowed = admin
			}
			for _, d := range streamTransports {
				if a := admin.via(d).as(neighbour).call(c.op, fields); strings.Contains(a.body, "marker") {
					t.Errorf("another tenant, in its own scope over %s, was shown %s", d, a.body)
				}
			}

			// The refusals were for the reason meant: with just the needs, the same request passes.
			admin.grant("subject", "default", justThe(c.needs)...)
			if op.Kind == commands.KindWrite && c.op != "commit" {
				fields = strings.TrimSuffix(fmt.Sprintf(`"command_id":%q,%s`, admin.database, fields), ",")
			}
			raw := slices.ContainsFunc(c.needs, func(need string) bool { return strings.HasSuffix(need, " raw") })
			for _, d := range transports {
				a := allowed.via(d).call(c.op, fields)
				same(t, fmt.Sprint("just the needs over ", d, ": ", a.body), a.code, c.gives)
				if !raw && strings.Contains(a.body, secret) || !strings.Contains(a.body, leftOut) ||
					strings.Contains(a.body, `"data":`) != strings.Contains(a.body, visible) || op.Dispatch && !strings.Contains(a.body, visible) {
					t.Errorf("just the needs over %s gave %s", d, a.body)
				}
			}
		})
	}
}

func TestABackupNeedsItsPermission(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	key, _ := connect(t, cluster.Nodes[0]).principal("subject", allBut("")...)
	for key, want := range map[string]string{key: "PermissionDenied", "kl_unknown": "Unauthenticated", cluster.AdminKey(): ""} {
		size, err := cluster.Connect(client.Config{Key: key}).Backup(t.Context(), io.Discard)
		same(t, "the code", commands.AsProblem(err).GetCode(), want)
		same(t, "something was sent to "+cmp.Or(want, "admin"), size > 0, want == "")
	}
}

func TestAKeyIsShownOnce(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	for _, d := range transports {
		fields := fmt.Sprintf(`"command_id":%q,"principal":"admin"`, d)
		first := admin.via(d).ok("keys/create", fields)
		admin.as(first.get("key")).ok("keys/list", "")
		for _, again := range transports {
			same(t, "the replay", admin.via(again).ok("keys/create", fields).body, strings.Replace(first.body, `,"key":"`+first.get("key")+`"`, "", 1))
		}
	}
}
