package fsm_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store/batch"
)

// content is all that a store holds, each part under a name that starts with its kind.
type content map[string]string

func (c content) Put(key, value []byte) { c[fmt.Sprintf("key %q", key)] = string(value) }
func (c content) Record(n uint64, record []byte, _ bool) {
	c[fmt.Sprintf("record %q %d", record[:1], n)] = string(record)
}
func (c content) Link(name []byte, position, record uint64) {
	c[fmt.Sprintf("list %q %d", name, position)] = fmt.Sprint(record)
}
func (content) Records(uint64)    {}
func (content) Index(_, _ uint64) {} // An ID goes with its record.

func (r *replica) content() content {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	c, reader := content{}, new(batch.Reader)
	r.must(view.Export(func(b []byte) error { return reader.Read(b, c) }))
	return c
}

// lasting starts the names of what belongs to no database: the cluster's values, principals, keys, counts of
// feeds, tombstones, and receipts with their deadlines.
var lasting = []string{`key "c`, `key "a`, `key "k`, `key "N`, `key "U`, `record "r"`, `key "R`, `list "R`}

// wantOnly fails unless all that differs from an earlier content starts with one of some names.
func (r *replica) wantOnly(before content, names ...string) {
	r.t.Helper()
	now := r.content()
	all := maps.Clone(now)
	maps.Copy(all, before)
	var differing []string
	for name := range all {
		was, had := before[name]
		is, has := now[name]
		if (was != is || had != has) && !slices.ContainsFunc(names, func(start string) bool { return strings.HasPrefix(name, start) }) {
			differing = append(differing, fmt.Sprintf("%.80s (before: %t, now: %t)", name, had, has))
		}
	}
	if slices.Sort(differing); differing != nil {
		r.t.Fatalf("%d differ:\n%s", len(differing), strings.Join(differing[:min(len(differing), 20)], "\n"))
	}
}

// TestDeletionLeavesNothing deletes all that random requests have made, so it covers every subject.
func TestDeletionLeavesNothing(t *testing.T) {
	var writes []*commands.Operation
	for _, op := range commands.Operations() {
		if op.Kind == commands.KindWrite && !op.Admin {
			writes = append(writes, op)
		}
	}
	for seed := range uint64(6) {
		d := &dice{Rand: rand.New(rand.NewPCG(seed, 1)), replica: newReplica(t, t.TempDir()), seen: map[string][]string{}}
		scopes := map[[3]string]bool{}
		for step := range 1500 {
			op := pick(d, pick(d, writes...), commands.OpCommit.Operation, commands.OpCommit.Operation, pick(d, commands.OpReceiveQueue.Operation, commands.OpReceiveGroup.Operation))
			if strings.HasSuffix(op.Name, "/delete") && step > 700 {
				continue
			}
			request := d.request(op)
			if err := d.try(op, request); err != nil && commands.AsProblem(err) == nil {
				t.Fatalf("seed %d, step %d: %s: %v", seed, step, op.Name, err)
			}
			meta := request.GetMeta()
			scopes[[3]string{meta.Tenant, meta.Database, meta.Partition}] = true
			d.now = d.now.Add(pick(d, 0, 0, time.Second))
		}
		d.principal = "admin"
		sorted := slices.SortedFunc(maps.Keys(scopes), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) })
		for _, stage := range []func(*commands.Meta){d.finishReading, d.deleteSome, d.deleteDatabase} {
			for _, scope := range sorted {
				stage(&commands.Meta{Tenant: scope[0], Database: scope[1], Partition: scope[2]})
			}
		}
		d.runChores()
		d.wantOnly(nil, lasting...)
		d.close()
	}
}

func mustCall[Q commands.Request, R commands.Message](r *replica, op commands.Op[Q, R], request Q, tolerated ...error) R {
	r.t.Helper()
	request.GetMeta().CommandId = ""
	reply, err := call(r, op, request)
	if !slices.ContainsFunc(tolerated, func(code error) bool { return errors.Is(err, code) }) {
		r.must(err)
	}
	return reply
}

// finishReading lifts the pins of a partition, and makes it exist.
func (d *dice) finishReading(meta *commands.Meta) {
	mustCall(d.replica, commands.OpCommit, &commands.CommitRequest{Meta: meta, Mutations: []*commands.Mutation{{PutDocument: &commands.PutDocument{Collection: "filler", Id: "a", Data: []byte("1")}}}})
	end := mustCall(d.replica, commands.OpReadEvents, &commands.ReadEventsRequest{Meta: meta, Start: "now"}).Next
	wide, elsewhere := map[string]bool{}, &commands.Meta{Tenant: meta.Tenant, Database: meta.Database, Partition: "elsewhere"}
	for _, g := range mustCall(d.replica, commands.OpListGroups, &commands.ListRequest{Meta: elsewhere}).Groups {
		wide[g.Group] = true
	}
	for _, g := range mustCall(d.replica, commands.OpListGroups, &commands.ListRequest{Meta: meta}).Groups {
		mustCall(d.replica, commands.OpSeekGroup, &commands.SeekRequest{Meta: meta, Group: g.Group, After: &end})
		if !g.Source.AllPartitions && wide[g.Group] { // It hides that one.
			mustCall(d.replica, commands.OpDeleteGroup, &commands.GroupRequest{Meta: meta, Group: g.Group})
			mustCall(d.replica, commands.OpSeekGroup, &commands.SeekRequest{Meta: meta, Group: g.Group, After: &end})
		}
	}
	for _, f := range mustCall(d.replica, commands.OpListEventFeeds, &commands.ListRequest{Meta: meta}).Feeds {
		if f.Lag > 0 {
			mustCall(d.replica, commands.OpReleaseEventFeed, &commands.ReleaseFeedRequest{Meta: meta, Feed: f.Feed, Principal: f.Principal})
		}
	}
}

// deleteSome leaves deletions half reclaimed, for the next to overtake.
func (d *dice) deleteSome(meta *commands.Meta) {
	for _, r := range mustCall(d.replica, commands.OpListResources, &commands.ListResourcesRequest{Meta: meta}).Resources {
		if whole := (&commands.Meta{Tenant: meta.Tenant, Database: meta.Database}); d.IntN(3) == 0 {
			mustCall(d.replica, commands.OpDeleteResource, &commands.DeleteResourceRequest{Meta: whole, Kind: r.Kind, Name: r.Name})
		}
	}
	if d.IntN(2) == 0 {
		d.stepBuild()
	}
	if d.IntN(2) == 0 {
		mustCall(d.replica, commands.OpDeletePartition, &commands.DeletePartitionRequest{Meta: meta, Name: cmp.Or(meta.Partition, commands.Default)})
	}
}

func (d *dice) deleteDatabase(meta *commands.Meta) {
	mustCall(d.replica, commands.OpDeleteDatabase, &commands.DeleteDatabaseRequest{Meta: meta, Name: cmp.Or(meta.Database, commands.Default)}, commands.NotFound)
}

// furnish writes more of everything than a step reclaims, under the names of resources that start so.
func (r *replica) furnish(scope, name string, count int) {
	r.t.Helper()
	fill := strings.NewReplacer("$SCOPE", scope, "$NAME", name).Replace
	r.mustSend("resources/put", fill(`{$SCOPE,"kind":"collection","name":"$NAME","unique":["/n"],"indexes":[{"name":"i","fields":["/n"]}]}`))
	r.mustSend("resources/put", fill(`{$SCOPE,"kind":"queue","name":"$NAME","max_leased":100000,"partition_rate_limit":{"count":1000,"per":"1s"}}`))
	r.mustSend("resources/put", fill(`{$SCOPE,"kind":"topic","name":"$NAME","retain":"1000h"}`))
	for first := 0; first < count; first += 100 {
		var mutations []string
		for i := first; i < first+100; i++ {
			mutations = append(mutations, strings.ReplaceAll(fill(`{"put_document":{"collection":"$NAME","id":"#","data":{"n":#}}},
				{"append":{"set":"$NAME","stream":"#","events":[{"id":"e","type":"T","tags":["#"],"data":1},{"type":"T","data":1}]}},
				{"publish":{"topic":"$NAME","events":[{"type":"T","data":1}]}},
				{"enqueue":{"queue":"$NAME","id":"#","key":"#","data":1}},{"enqueue":{"queue":"$NAME","unique_key":"#","data":1}}`), "#", fmt.Sprint(i)))
		}
		r.mustSend("commit", fill(`{$SCOPE,"mutations":[`+strings.Join(mutations, ",")+`]}`))
	}
	r.mustSend("queues/receive", fill(`{$SCOPE,"queue":"$NAME","max":10}`))
	r.mustSend("schedules/put", fill(`{$SCOPE,"schedule":"$NAME","cron":"@yearly","queue":"$NAME","data":1}`))
	r.mustSend("commit", fill(`{$SCOPE,"mutations":[{"cancel":{"queue":"$NAME","id":"1"}},{"erase_document":{"collection":"$NAME","id":"1"}},
		{"store_snapshot":{"set":"$NAME","stream":"1","expected_version":0,"revision":1,"reducer":"r","state":1}},
		{"purge":{"set":"$NAME","stream":"2","through":2}},{"delete_stream":{"set":"$NAME","stream":"3"}}]}`))
}

// reclaimInSteps has each step planned and applied by a node that knows only its store.
func (r *replica) reclaimInSteps() (steps int) {
	for ; ; steps++ {
		if r.machine = fsm.New(r.store); steps%8 == 3 {
			r.install()
		}
		chores := r.timedChores()
		if len(chores) == 0 {
			return steps
		}
		outcomes, err := r.apply(chores...)
		r.must(err)
		var outcome statepb.Outcome
		if r.must(outcome.UnmarshalVTUnsafe(outcomes[0])); outcome.Load > 1500 {
			r.t.Fatalf("a step took %d rows", outcome.Load)
		}
	}
}

func TestReclaimingGoesInStepsAndSparesTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		scope, names string
		deletions    [][2]string
		unreclaimed  uint64
		alsoChanged  []string
	}{
		"resources": {`"partition":"default"`, "gone", [][2]string{
			{"resources/delete", `{"kind":"collection","name":"gone"}`}, {"resources/delete", `{"kind":"set","name":"gone"}`},
			{"resources/delete", `{"kind":"topic","name":"gone"}`}, {"resources/delete", `{"kind":"queue","name":"gone"}`},
		}, 4, []string{`key "pdefault`, `list "p\x05" 3600`}}, // The partition's sequence has moved on.
		"partition": {`"partition":"gone"`, "kept", [][2]string{{"partitions/delete", `{"name":"gone"}`}}, 1, []string{`key "D\x03\x02"`}}, // A directory counts turns.
		"database":  {`"database":"gone"`, "kept", [][2]string{{"databases/delete", `{"name":"gone"}`}}, 2, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t, t.TempDir())
			defer r.close()
			r.furnish(`"partition":"default"`, "kept", 100)
			before, gauges := r.content(), r.gauges()
			r.furnish(c.scope, c.names, 1100)
			for _, deletion := range c.deletions {
				r.mustSend(deletion[0], deletion[1])
			}
			gauges.Unreclaimed = c.unreclaimed
			if now := r.gauges(); !reflect.DeepEqual(now, gauges) {
				t.Errorf("the gauges are %+v, want %+v", now, gauges)
			}
			if census := r.census(); census.Documents != 99 || census.Events != 296 || census.Messages != 199 {
				t.Errorf("a backup is said to hold %+v", census)
			}
			if steps := r.reclaimInSteps(); steps < 7 {
				t.Errorf("it took only %d steps", steps)
			}
			r.wantOnly(before, slices.Concat(lasting, c.alsoChanged)...)
		})
	}
}

func (r *replica) gauges() fsm.Gauges {
	gauges, err := r.machine.Gauges(context.Background(), r.now)
	r.must(err)
	return gauges
}

func (r *replica) census() (census fsm.Census) {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	r.must(view.Scan(nil, nil, func(key, value []byte) bool { return census.Add(key, value) == nil }))
	return census
}

func TestABuildOutlivesTheDeletionOfItsPartition(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.fill("clashing", 400, func(i int) string { return numbered(i % 399) })
	r.fill("default", 300, numbered)
	r.now = r.now.Add(time.Second)
	r.mustSend("resources/put", addUnique)
	r.runChores()
	r.wantBuilds("/n 399/700 Conflict[00000 00399]clashing")
	r.mustSend("partitions/delete", `{"name":"clashing"}`)
	r.runChores()
	r.wantBuilds("")

	r.mustSend("resources/put", addIndex)
	r.mustSend("resources/delete", `{"kind":"collection","name":"c"}`)
	r.runChores()
	r.wantOnly(nil, append(lasting, `key "bdefault`, `key "pdefault`)...)
}

func TestADeletionThatCannotSeeAllPinsIsRefused(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	for i := range 101 {
		r.mustSend("groups/create", fmt.Sprintf(`{"group":"%d","topic":"t","all_partitions":true}`, i))
		r.mustSend("commit", fmt.Sprintf(`{"partition":"%d","mutations":[{"put_document":{"collection":"c","id":"a","data":1}}]}`, i))
	}
	r.wantRefusal(commands.BudgetExceeded, "resources/delete", `{"kind":"topic","name":"t"}`)
	for i := range 10 {
		r.mustSend("groups/delete", fmt.Sprintf(`{"group":"%d"}`, i))
	}
	r.mustSend("resources/delete", `{"kind":"topic","name":"t"}`)
}
