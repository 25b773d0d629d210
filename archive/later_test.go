package archive_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/keyload/keyload/archive"
)

func TestAnEarlierPointRepeatsErasuresAndUndoesDeletes(t *testing.T) {
	t.Parallel()
	dir, secret := t.TempDir(), rand.Text()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	appendTo := func(stream string, data ...string) {
		for _, d := range data {
			admin.commit(`{"append":{"set":"s","stream":%q,"events":[{"type":"T","data":%q}]}}`, stream, d)
		}
	}
	appendTo("erased", "kept", secret, secret)
	appendTo("purged", secret, secret)
	appendTo("reborn", "first-life")
	appendTo("spared", "kept")
	appendTo("deleted", secret)
	for _, id := range []string{"erased", "deleted"} {
		data := map[string]string{"erased": secret, "deleted": "kept"}[id]
		admin.commit(`{"put_document":{"collection":"c","id":%q,"data":%q}},{"enqueue":{"queue":"q","id":%[1]q,"data":%[2]q}}`, id, data)
		admin.ok("schedules/put", `"schedule":%q,"cron":"0 0 29 2 *","queue":"q","data":%q`, id, data)
	}
	const elsewhere = `"tenant":"acme","database":"d","partition":"p",`
	admin.ok("commit", elsewhere+`"command_id":"1","mutations":[{"put_document":{"collection":"c","id":"deleted","data":%q}}]`, secret)
	admin.commit(`{"append":{"set":"s","stream":"shared","events":[{"type":"T","data":{"ada":%q,"bob":1}}]}}`, secret)
	point := admin.publish("last")

	admin.commit(`{"erase":{"set":"s","stream":"shared","pointers":["/data/ada"]}}`)
	appendTo("erased", "later")
	admin.commit(`{"erase":{"set":"s","stream":"erased","from":2}}`)
	admin.commit(`{"purge":{"set":"s","stream":"purged","through":2}},{"erase":{"set":"s","stream":"purged"}}`)
	admin.commit(`{"delete_stream":{"set":"s","stream":"reborn"}}`)
	appendTo("reborn", "second-life")
	admin.commit(`{"erase":{"set":"s","stream":"reborn"}}`)
	admin.commit(`{"delete_stream":{"set":"s","stream":"deleted"}},{"erase":{"set":"s","stream":"deleted"}}`)
	refused := admin.tryCommit(`{"erase":{"set":"s","stream":"spared"}},{"delete_document":{"collection":"c","id":"deleted"}},{"delete_document":{"collection":"c","id":"none"}}`)
	same(t, "the refusal", refused.Get("code").Str, "NotFound")
	nextBase(cluster, admin, day)
	for _, id := range []string{"erased", "deleted"} {
		admin.commit(`{"delete_document":{"collection":"c","id":%q}},{"cancel":{"queue":"q","id":%[1]q}}`, id)
		admin.ok("schedules/delete", `"schedule":%q`, id)
	}
	admin.commit(`{"erase_document":{"collection":"c","id":"erased"}},{"erase_message":{"queue":"q","id":"erased"}},{"erase_document":{"collection":"never","id":"x"}}`)
	admin.ok("schedules/erase", `"schedule":"erased","queue":"q"`)
	admin.ok("databases/delete", `"tenant":"acme","name":"d"`)
	admin.ok("commit", elsewhere+`"command_id":"2","mutations":[{"erase_document":{"collection":"c","id":"deleted"}}]`)
	cluster.Stop(0)

	exact := restore(t, open(t, dir), archive.Target{Position: &point.Position, Exact: true})
	same(t, "an exact restore holds what was erased", holds(exact.data, secret), true)
	r := restore(t, open(t, dir), at(point))
	same(t, "the folder holds what was erased", holds(r.data, secret), false)
	same(t, "the report", asJSON(r.Repeated)+asJSON(r.Undone)+asJSON(r.Warnings), `{"erasures":8}{"cancels":2,"deletes":6,"deletions of resources, partitions or databases":1,"purges":1}null`)
	_, admin = r.serve(archive.Config{})
	for stream, want := range map[string]string{"erased": "false true true", "purged": "true true", "reborn": "false", "spared": "false", "deleted": "true"} {
		var got []string
		for _, event := range admin.ok("streams/read", `"set":"s","stream":%q`, stream).Get("events").Array() {
			got = append(got, asJSON(event.Get("erased").Bool()))
		}
		same(t, "what is erased of "+stream, strings.Join(got, " "), want)
	}
	same(t, "what is left of a shared event", admin.ok("streams/read", `"set":"s","stream":"shared"`).Get("events.0.data.bob").Raw, "1")
	same(t, "the documents", words(admin.ok("documents/list", `"collection":"c"`).Get("documents.#.id")), "deleted")
	same(t, "the messages", words(admin.ok("queues/list", `"queue":"q","state":"ready"`).Get("messages.#.id")), "deleted")
	same(t, "the schedules", words(admin.ok("schedules/list", "").Get("schedules.#.schedule")), "deleted")
	same(t, "the resources", words(admin.ok("resources/list", "").Get("resources.#.name")), "c q s t")
	same(t, "the position", admin.status().Get("position").Uint(), point.Position)
}

func TestAnEraseOfManyPurgedEventsIsRepeatedInParts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	var point archive.Point
	for range 11 {
		point = admin.commit(`{"publish":{"topic":"t","events":[%s{"type":"T","data":1}]}}`, strings.Repeat(`{"type":"T","data":1},`, 999))
	}
	admin.commit(`{"purge":{"topic":"t","through":5000}}`)
	admin.commit(`{"purge":{"topic":"t","through":10999}}`)
	admin.commit(`{"erase":{"topic":"t","through":10999}}`)
	cluster.Stop(0)
	_, admin = restore(t, open(t, dir), at(point)).serve(archive.Config{})
	same(t, "the events and the bytes left", admin.ok("resources/get", `"kind":"topic","name":"t"`).Get("[count,bytes]").Raw, "[11000,1]")
}

func TestAnEarlierPointGivesBackNoAccess(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster, admin := startCluster(t, 1, archive.Config{URL: dir})
	grant := func(name, fields string, grants ...string) {
		for i, g := range grants {
			resource, permissions, _ := strings.Cut(g, " ")
			resource, database, _ := strings.Cut(resource, "@")
			database, partition, _ := strings.Cut(database, "/")
			grants[i] = `{"kind":"set","partition":` + asJSON(partition) + `,"resource":` + asJSON(resource) + `,"database":` + asJSON(database) + `,"permissions":` + asJSON(strings.Fields(permissions)) + "}"
		}
		admin.ok("principals/put", fields+`"name":%q,"grants":[%s]`, name, strings.Join(grants, ","))
	}
	grant("moved", "", "a read")
	grant("narrowed", "", "order* read write purge", "users read", "logs@prod read")
	grant("widened", "", "a read write")
	revoked, kept := admin.ok("keys/create", `"principal":"widened"`), admin.ok("keys/create", `"principal":"widened"`)
	point := admin.publish("last")
	grant("moved", `"tenant":"acme",`, "a read")
	grant("narrowed", "", "o* read", "orders@prod/eu-* write", "use* write", "logs@test read")
	grant("widened", "", "* read", "a write purge")
	grant("new", "", "a read")
	admin.ok("keys/revoke", `"id":%s`, revoked.Get("id").Raw)
	cluster.Stop(0)

	r := restore(t, open(t, dir), at(point))
	same(t, "the report", asJSON(r.Repeated), `{"removals of grants":2,"revocations":1}`)
	_, admin = r.serve(archive.Config{})
	admin.ok("cluster/resume", "")
	same(t, "the grants", admin.ok("principals/list", "").Get("principals.#.[name,grants.#.[resource,database,partition,permissions]]").Raw,
		`[["admin",[]],["moved",[]],["narrowed",[["order*",["read"]],["orders","prod","eu-*",["write"]]]],["widened",[["a",["read","write"]]]]]`)
	same(t, "the revoked key", admin.as(revoked.Get("key").Str).call("streams/list", `"set":"a"`).Get("code").Str, "Unauthenticated")
	admin.as(kept.Get("key").Str).ok("streams/list", `"set":"a"`)
}
