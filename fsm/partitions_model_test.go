package fsm_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
)

var customers = []string{"default", "b", "c"}

// branches is an office whose lines are one queue, or one group, in each partition.
type branches struct {
	*office
	name      string // "queue", or the group's
	pool      []*line
	sequences map[string]uint64
	paused    map[string]bool
}

// TestAllPartitionsAgainstAModel works a queue or a group across partitions, under limits that change.
// Some of the work is from version 1, and for the queue some of the leases too.
func TestAllPartitionsAgainstAModel(t *testing.T) {
	for _, name := range []string{"queue", "wide"} {
		t.Run(name, rapid.MakeCheck(func(rt *rapid.T) {
			o, other := replicatedOffice(rt, t)
			defer o.close()
			defer other.close()
			b := &branches{office: o, name: name, sequences: map[string]uint64{}, paused: map[string]bool{}}
			for _, partition := range customers {
				o.lines[partition] = &line{}
				b.pool = append(b.pool, o.lines[partition])
			}
			for range rapid.IntRange(0, 6).Draw(rt, "earlier") {
				if b.add(rt); name == "queue" && rapid.Bool().Draw(rt, "claimed") {
					b.receive(rt)
				}
			}
			if o.raise(); name == "wide" {
				start := rapid.SampledFrom([]string{"first", "now"}).Draw(rt, "start")
				o.ask("groups/create", `{"group":"wide","topic":"t","all_partitions":true,"max_attempts":2,"start":%q}`, start)
				for _, l := range b.pool {
					if start == "now" {
						l.jobs = nil
					}
				}
			}
			for range 3 {
				rt.Repeat(map[string]func(*rapid.T){
					"": b.compare, "add": b.add, "add too": b.add, "receive": b.receive, "receive too": b.receive,
					"settle": o.settle, "settle too": o.settle, "configure": b.configure,
					"wait": func(rt *rapid.T) {
						o.now = o.now.Add(rapid.SampledFrom([]time.Duration{time.Second, 29 * time.Second}).Draw(rt, "time"))
					},
				})
			}
			if o.digest() != other.digest() {
				rt.Fatal("the replicas differ")
			}
		}))
	}
}

func (b *branches) add(t *rapid.T) {
	partition := rapid.SampledFrom(customers).Draw(t, "partition")
	b.sequences[partition]++
	j := &job{id: fmt.Sprint(b.sequences[partition]), key: rapid.SampledFrom([]string{"", "k"}).Draw(t, "key"), first: b.now, due: b.now}
	mutation := fmt.Sprintf(`"publish":{"topic":"t","events":[{"type":"T","key":%q,"data":1}]}`, j.key)
	if b.name == "queue" {
		mutation = fmt.Sprintf(`"enqueue":{"queue":"q","id":%q,"key":%q,"data":1}`, j.id, j.key)
	}
	b.ask("commit", `{"partition":%q,"mutations":[{%s}]}`, partition, mutation)
	b.lines[partition].jobs = append(b.lines[partition].jobs, j)
}

// hasWork reports whether a receive in a partition must get something.
func (b *branches) hasWork(partition string, busy bool) bool {
	l := b.lines[partition]
	return !b.paused[partition] && min(b.overall.allow(b.now, b.pool...), l.limits.allow(b.now, l)) > 0 && b.office.hasWork(l, busy, b.pool...)
}

func (b *branches) receive(t *rapid.T) {
	most, busy := rapid.IntRange(1, 5).Draw(t, "max"), b.version > 1 && rapid.Bool().Draw(t, "busy")
	partitions, fields := customers, fmt.Sprintf(`,"max":%d,"busy":%v`, most, busy)
	if one := rapid.SampledFrom(customers).Draw(t, "partition"); !b.paused[one] && (b.version == 1 || rapid.IntRange(0, 2).Draw(t, "scope") == 0) {
		partitions, fields = []string{one}, fields+fmt.Sprintf(`,"partition":%q`, one)
	} else {
		fields += `,"all_partitions":true`
	}
	if b.name == "wide" && rapid.Bool().Draw(t, "batch") {
		fields += `,"batch":true`
	}
	hadWork := slices.ContainsFunc(partitions, func(partition string) bool { return b.hasWork(partition, busy) })
	mayGoAlone := b.mayGoAlone(busy, b.pool...)
	all, alone := b.deliveries(receiveRequest(b.name, fields))
	if len(all) > most || len(all) == 0 && hadWork || alone && (len(all) != 1 || !mayGoAlone) {
		t.Fatalf("received %v, alone=%v, of %d at most", all, alone, most)
	}
	var taken []*job
	for _, d := range all {
		if len(partitions) == 1 {
			d.partition = partitions[0]
		}
		l := b.lines[d.partition]
		if b.paused[d.partition] || b.overall.allow(b.now, b.pool...) == 0 || l.limits.allow(b.now, l) == 0 {
			t.Fatalf("%+v of %v passes a limit or a pause", d, all)
		}
		taken = append(taken, b.hand(d.partition, l, d, taken, alone))
		b.overall.note(b.now)
	}
}

func (b *branches) configure(t *rapid.T) {
	noun, subject := "groups", `"group":"wide"`
	operation, named := "groups/update", subject
	if b.name == "queue" {
		noun, subject, operation, named = "queues", `"queue":"q"`, "resources/put", `"kind":"queue","name":"q"`
	}
	limits, prefix := []*modelLimits{&b.overall}, ""
	if rapid.Bool().Draw(t, "each") {
		limits, prefix = []*modelLimits{&b.pool[0].limits, &b.pool[1].limits, &b.pool[2].limits}, "partition_"
	}
	n := rapid.IntRange(0, 4).Draw(t, "limit")
	switch choice := rapid.IntRange(0, 5).Draw(t, "choice"); {
	case choice == 0:
		b.paused["b"] = !b.paused["b"]
		b.ask(noun+map[bool]string{true: "/pause", false: "/resume"}[b.paused["b"]], `{"partition":"b",%s}`, subject)
	case choice == 1 && n > 0:
		b.ask(operation, `{%s,"%srate_limit":{"count":%d,"per":"2s"}}`, named, prefix, n)
		for _, m := range limits {
			m.perTwoSeconds = n
		}
	case choice == 2 || choice == 3:
		if n == 0 {
			b.ask(operation, `{%s,"reset":["%smax_leased"]}`, named, prefix)
		} else {
			b.ask(operation, `{%s,"%smax_leased":%d}`, named, prefix, n)
		}
		for _, m := range limits {
			m.leased = n
		}
	}
}

func (b *branches) compare(t *rapid.T) {
	var want []string
	anyWork := false
	for _, partition := range slices.Sorted(slices.Values(customers)) {
		l, hasWork := b.lines[partition], b.hasWork(partition, false)
		if anyWork = anyWork || hasWork; !b.paused[partition] && !b.look(receiveRequest(b.name, fmt.Sprintf(`,"partition":%q`, partition))) && hasWork {
			t.Fatalf("partition %s has work, but is not ready", partition)
		}
		if leased, dead, blocked := l.counts(b.now); len(l.jobs) > 0 {
			want = append(want, fmt.Sprint(partition, len(l.jobs), leased, dead, blocked))
		}
	}
	if !b.look(receiveRequest(b.name, `,"all_partitions":true`)) && anyWork {
		t.Fatal("there is work, but a receive on all partitions is not ready")
	}
	var got []string
	for _, backlog := range b.ask("backlogs/list", `{}`).(*commands.BacklogList).Backlogs {
		n := backlog.Tally
		got = append(got, fmt.Sprint(backlog.Partition, n.Ready+n.Scheduled+n.Leased+n.Dead, n.Leased, n.Dead, n.Blocked))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the backlogs are %q, want %q", got, want)
	}
}
