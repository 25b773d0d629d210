package server_test

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

// remembered is what a partition's callers hold from before a backup.
type remembered struct {
	in                          string // The partition's field.
	receipt, rejection          [2]string
	lease, event, offer, cursor string
}

func settle(verb, token, more string) string {
	return fmt.Sprintf(`{%q:{"token":%q%s}}`, verb, token, more)
}

// fillPartition leaves one of every kind of state in a partition.
func fillPartition(admin, analyst user, name string) remembered {
	m := remembered{in: `"partition":"` + name + `",`}
	commit := func(list ...string) { admin.ok("commit", m.in+mutations(list...)) }
	m.receipt[0] = m.in + mutations(appendTo("o1", "a1", marked), appendTo("o2", "b1", marked), appendTo("o3", "c1", marked), appendTo("o1", "a2", marked),
		`{"append":{"set":"people","stream":"p1","events":[{"id":"p1","type":"Joined","data":"to be erased"}]}}`,
		`{"publish":{"topic":"news","events":[{"id":"n1","type":"T","data":1},{"id":"n2","type":"T","data":2}]}}`,
		`{"put_document":{"collection":"docs","id":"d1","data":{"email":"a@example.com"}}}`,
		`{"inbox":{"consumer":"billing","message_id":"outside-1"}}`,
		enqueue("dead", "1"), enqueue("leased", "2"), enqueue("ready", "3"))
	m.receipt[1] = admin.ok("commit", m.receipt[0]).body
	m.rejection[0] = m.in + mutations(`{"delete_document":{"collection":"docs","id":"d1","expected_revision":9}}`)
	m.rejection[1] = admin.call("commit", m.rejection[0]).body
	commit(`{"purge":{"topic":"news","through":1}}`, `{"erase":{"set":"people","stream":"p1"}}`,
		`{"store_snapshot":{"set":"orders","stream":"o1","expected_version":0,"revision":1,"reducer":"r","state":{"n":1}}}`)

	jobs := admin.ok("queues/receive", m.in+`"queue":"jobs","max":2,"lease":"1h"`)
	admin.ok("groups/create", m.in+`"group":"g","set":"orders"`)
	events := admin.ok("groups/receive", m.in+`"group":"g","max":3,"lease":"1h"`)
	same(admin.t, "the group's events", events.get("deliveries.*.event.id"), "a1 b1 c1")
	commit(settle("nack", jobs.get("deliveries.0.token"), `,"final":true,"error":"boom"`),
		settle("ack", events.get("deliveries.0.token"), ""), settle("ack", events.get("deliveries.2.token"), ""))
	m.lease, m.event = jobs.get("deliveries.1.token"), events.get("deliveries.1.token")

	analyst.ok("event-feeds/open", `"feed":"`+name+`","sources":[{"set":"orders"}],"partitions":["`+name+`"]`)
	m.offer = analyst.ok("event-feeds/offer", `"feed":"`+name+`","limit":2`).get("token")
	m.cursor = analyst.ok("streams/read", m.in+`"set":"orders","stream":"o1","limit":1`).get("cursor")
	return m
}

var cutFields = regexp.MustCompile(`"incarnation":"[^"]*","position":\d+,?`)

// survey reads all that a restore must leave exactly as it was.
func survey(admin user, partitions map[string]remembered) map[string]string {
	found := map[string]string{}
	for name, m := range partitions {
		for op, list := range map[string][]string{
			"events/read":     {`"allow_gaps":true`},
			"streams/read":    {`"topic":"news"`, `"set":"people","stream":"p1"`},
			"streams/replay":  {`"set":"orders","stream":"o1","reducer":"r"`},
			"documents/get":   {`"collection":"docs","unique":{"pointer":"/email","value":"a@example.com"}`},
			"queues/list":     {`"queue":"jobs","state":"dead"`},
			"resources/list":  {`"limit":100`},
			"pins/list":       {`"set":"orders"`},
			"event-feeds/get": {`"principal":"analyst","feed":"` + name + `"`},
		} {
			for _, fields := range list {
				found[op+" "+m.in+fields] = cutFields.ReplaceAllString(admin.ok(op, m.in+fields).body, "")
			}
		}
		same(admin.t, "the receipt", admin.call("commit", m.receipt[0]).body, m.receipt[1])
		same(admin.t, "the rejection", admin.call("commit", m.rejection[0]).body, m.rejection[1])
		group := admin.ok("groups/get", m.in+`"group":"g"`)
		same(admin.t, "the group's checkpoint and lag", group.get("checkpoint")+" "+group.get("lag"), "1 2")
	}
	return found
}

func TestOneCutHoldsEverything(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	admin := connect(t, cluster.Nodes[0])
	admin.ok("resources/put", `"kind":"set","name":"orders","protected":["/data/card"]`)
	admin.ok("resources/put", `"kind":"collection","name":"docs","unique":["/email"]`)
	analystKey, _ := admin.principal("analyst", "set orders read")
	leaverKey, leaverID := admin.newKey("analyst")
	secondAdmin, _ := admin.newKey("admin")
	partitions := map[string]remembered{}
	for _, name := range []string{"east", "west"} {
		partitions[name] = fillPartition(admin, admin.as(analystKey), name)
	}
	want, status := survey(admin, partitions), admin.ok("cluster/status", "")

	var served, stopped bytes.Buffer
	must(cluster.Client().Backup(t.Context(), &served))
	cluster.Stop(0)
	must(server.BackupFolder(&stopped, cluster.Data(0)))
	connect(t, cluster.Nodes[1]).ok("commit", partitions["east"].in+mutations(appendTo("o1", "after the cut", "1")))

	for name, backup := range map[string]*bytes.Buffer{"served": &served, "stopped": &stopped} {
		t.Run(name, func(t *testing.T) {
			info := must(server.VerifyBackup(bytes.NewReader(backup.Bytes())))
			same(t, "the cut", fmt.Sprint(info.Incarnation, " ", info.Position, " ", info.Bytes), fmt.Sprint(status.get("incarnation"), " ", status.get("position"), " ", backup.Len()))
			same(t, "the counts", fmt.Sprint(info.Counts), "map[documents:2 events:12 messages:6 partitions:2 principals:2 streams:8]")

			config := server.Config{Data: filepath.Join(t.TempDir(), "restored")}
			incarnation := must(server.Restore(backup, config.Data))
			same(t, "the incarnation is new", incarnation != info.Incarnation, true)
			restored := connect(t, start(t, config))
			restart := func() {
				same(t, "closing", restored.node.Close(), nil)
				restored = connect(t, start(t, config))
			}
			refused := func(u user, op, fields, code string) {
				t.Helper()
				same(t, op+" "+fields, u.call(op, fields).code, code)
			}
			for range 2 {
				if got := survey(restored, partitions); !maps.Equal(got, want) {
					t.Fatalf("got  %v\nwant %v", got, want)
				}
				now := restored.ok("cluster/status", "")
				same(t, "the status", now.get("incarnation")+" "+now.get("paused")+" "+now.get("members.*.name"), incarnation+" true n1")
				refused(restored.as(admin.key), "cluster/status", "", "Unauthenticated")
				refused(restored.as(secondAdmin), "cluster/status", "", "Unauthenticated")
				refused(restored.as(analystKey), "events/read", "", "RecoveryRequired")
				refused(restored, "queues/receive", `"partition":"east","queue":"jobs"`, "DispatchPaused")
				refused(restored, "events/read", `"incarnation":"`+info.Incarnation+`"`, "TokenInvalidated")
				restart()
			}
			restored.ok("keys/revoke", `"id":"`+leaverID+`"`)
			restored.ok("cluster/resume", "")

			// One partition goes on at once, and the other after a restart.
			for name, m := range partitions {
				analyst, feed := restored.as(analystKey), `"feed":"`+name+`"`
				refused(restored.as(leaverKey), "events/read", "", "Unauthenticated")
				refused(restored, "commit", m.in+mutations(settle("ack", m.lease, "")), "TokenInvalidated")
				refused(restored, "commit", m.in+mutations(settle("ack", m.event, "")), "TokenInvalidated")
				refused(analyst, "event-feeds/ack", feed+`,"token":"`+m.offer+`"`, "TokenInvalidated")
				refused(analyst, "streams/read", m.in+`"set":"orders","stream":"o1","cursor":"`+m.cursor+`"`, "TokenInvalidated")
				refused(restored, "commit", m.in+mutations(`{"inbox":{"consumer":"billing","message_id":"outside-1"}}`), "DuplicateMessage")
				refused(restored, "commit", m.in+mutations(`{"publish":{"topic":"news","events":[{"id":"n1","type":"T","data":1}]}}`), "DuplicateEventId")

				jobs := restored.ok("queues/receive", m.in+`"queue":"jobs","max":9`)
				same(t, "the jobs "+jobs.body, jobs.get("deliveries.*.id")+" "+jobs.get("deliveries.*.attempt"), "ready leased 1 2")
				same(t, "the group's events", restored.ok("groups/receive", m.in+`"group":"g","max":9`).get("deliveries.*.event.id"), "a2 b1")
				offered := analyst.ok("event-feeds/offer", feed)
				same(t, "the open offer", offered.get("events.*.id")+" "+offered.get("events.0.data"), `a1 b1 {"note":"`+visible+`"}`)
				analyst.ok("event-feeds/ack", feed+`,"token":"`+offered.get("token")+`"`)
				same(t, "the next offer", analyst.ok("event-feeds/offer", feed).get("events.*.id"), "c1 a2")
				same(t, "a new event", restored.ok("commit", m.in+mutations(appendTo("o1", "a3", "1"))).get("results.0.sequence"), "8")
				restart()
			}

			joiner := connect(t, start(t, server.Config{Name: "n2", Data: t.TempDir(), Secrets: restored.node.SecretsDir(), Peers: []string{restored.node.RaftAddr()}}))
			verified := joiner.ok("cluster/verify", "")
			same(t, "with a joiner", verified.get("consistent")+" "+verified.get("replicas.*.name"), "true n1 n2")
		})
	}
}

func TestABadBackupRestoresNothing(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	var whole bytes.Buffer
	must(cluster.Client().Backup(t.Context(), &whole))
	good, flipped := whole.Bytes(), bytes.Clone(whole.Bytes())
	flipped[len(flipped)*3/4] ^= 1
	root := t.TempDir()
	for name, backup := range map[string][]byte{
		"empty": nil, "truncated": good[:len(good)-1], "damaged": flipped,
		"extended": append(bytes.Clone(good), 0), "foreign": []byte(strings.Repeat("no backup ", 20)),
	} {
		_, verifyErr := server.VerifyBackup(bytes.NewReader(backup))
		_, restoreErr := server.Restore(bytes.NewReader(backup), filepath.Join(root, "target"))
		same(t, name+" is refused", verifyErr != nil && restoreErr != nil, true)
		same(t, "what "+name+" left", listing(root), root)
	}
	cluster.Stop(0)
	before := listing(cluster.Data(0))
	_, err := server.Restore(&whole, cluster.Data(0))
	same(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "not empty"), true)
	same(t, "the folder", listing(cluster.Data(0)), before)
}
