package fsm_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/watch"
)

// TestDeliveryAgainstAModel runs a queue, three groups and a feed against plain lists, on two
// replicas, while their history is purged and deleted. The cluster starts at version 1.
func TestDeliveryAgainstAModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		o, other := replicatedOffice(rt, t)
		defer o.close()
		defer other.close()
		o.lines["queue"] = &line{}
		for round := range 4 {
			if round == 1 {
				o.raise()
			}
			rt.Repeat(map[string]func(*rapid.T){
				"": o.compare, "write": o.writeEvent, "write too": o.writeEvent, "enqueue": o.enqueue, "purge": o.purge,
				"receive": o.receive, "receive too": o.receive, "settle": o.settle, "settle too": o.settle,
				"remedy": o.remedy, "group": o.changeGroup, "feed": o.useFeed, "limit": o.limit,
				"wait": func(rt *rapid.T) {
					o.now = o.now.Add(rapid.SampledFrom([]time.Duration{time.Second, 29 * time.Second}).Draw(rt, "time"))
					if rapid.IntRange(0, 9).Draw(rt, "disturb") == 9 {
						other.install()
					}
				},
			})
		}
		if o.digest() != other.digest() {
			rt.Fatal("the replicas differ")
		}
	})
}

func replicatedOffice(rt *rapid.T, t *testing.T) (o *office, other *replica) {
	o, other = &office{replica: newReplica(rt, t.TempDir()), lines: map[string]*line{}, sleepers: map[string]sleeper{}}, newReplica(rt, t.TempDir())
	o.followers, o.version = []*replica{other}, 1
	o.ask("resources/put", `{"kind":"queue","name":"q","max_attempts":2}`)
	return o, other
}

func (o *office) raise() {
	o.version = fsm.Version
	_, err := o.apply()
	o.must(err)
}

// office is the model. Groups and the queue are in the default partition.
type office struct {
	*replica
	letters  []*letter // in commit order
	lines    map[string]*line
	handed   []handed
	sleepers map[string]sleeper
	feed     *modelFeed
	// overall holds for all lines together.
	overall modelLimits
}

// letter is an event in stream a or b of set s, or in topic t.
type letter struct {
	partition, log, key, kind string
	sequence                  uint64
	time                      time.Time
	purged                    bool
}

// line is the unfinished work of the queue or of a group.
type line struct {
	jobs   []*job
	source string // a group's, as JSON fields
	covers func(*letter) bool
	typed  bool
	// floor is where the group started, and scanned is set while it has seen every event.
	floor   uint64
	scanned bool
	limits  modelLimits
}

// modelLimits are those of a line, or of several together. Zero is none.
type modelLimits struct {
	leased, perTwoSeconds int
	delivered             []time.Time
}

func (m *modelLimits) allow(now time.Time, lines ...*line) int {
	allowed, leased := 1000, 0
	for _, l := range lines {
		leased += l.count(func(j *job) bool { return j.leased(now) })
	}
	if m.leased > 0 {
		allowed = m.leased - leased
	}
	if m.delivered = slices.DeleteFunc(m.delivered, func(at time.Time) bool { return now.Sub(at) >= 2*time.Second }); m.perTwoSeconds > 0 {
		allowed = min(allowed, m.perTwoSeconds-len(m.delivered))
	}
	return max(allowed, 0)
}

func (m *modelLimits) note(now time.Time) {
	if m.perTwoSeconds > 0 {
		m.delivered = append(m.delivered, now)
	}
}

type job struct {
	id, key, token         string
	first, due             time.Time
	attempts               uint32
	priority               int
	final, redriven, alone bool
	// lone is set while it is under a claim that went out alone.
	lapsed, lone bool
}

func (j *job) leased(now time.Time) bool { return j.token != "" && j.due.After(now) }

// handed is a token with its jobs.
type handed struct {
	name, partition string
	line            *line
	token           string
	jobs            []*job
}

// sleeper is a receiver that was told to wait.
type sleeper struct {
	ticket watch.Ticket
	wait   fsm.Wait
}

var (
	someLine   = rapid.SampledFrom([]string{"queue", "set", "stream", "topic"})
	groupKinds = map[string]line{
		"set":    {source: `"set":"s"`, covers: func(l *letter) bool { return l.log != "t" }},
		"stream": {source: `"set":"s","stream":"a"`, covers: func(l *letter) bool { return l.log == "a" }},
		"topic":  {source: `"topic":"t","types":["T"]`, covers: func(l *letter) bool { return l.log == "t" }, typed: true},
	}
)

func (o *office) ask(operation, format string, args ...any) commands.Message {
	o.t.Helper()
	reply, err := o.send(operation, fmt.Sprintf(format, args...))
	o.must(err)
	return reply
}

func (o *office) expect(want error, operation, format string, args ...any) bool {
	o.t.Helper()
	_, err := o.send(operation, fmt.Sprintf(format, args...))
	if !errors.Is(err, want) {
		o.t.Fatalf("%s %s: got %v, want %v", operation, fmt.Sprintf(format, args...), err, want)
	}
	return err == nil
}

func (o *office) lettersWhere(keep func(*letter) bool) []*letter {
	return slices.DeleteFunc(slices.Clone(o.letters), func(l *letter) bool { return !keep(l) })
}

func (o *office) sequence(partition string) uint64 {
	return uint64(len(o.lettersWhere(func(l *letter) bool { return l.partition == partition })))
}

func (l *line) take(e *letter) {
	if e.partition == "default" && !e.purged && e.sequence > l.floor && l.covers(e) {
		if l.scanned = false; !l.typed || e.kind == "T" {
			l.jobs = append(l.jobs, &job{id: fmt.Sprint(e.sequence), key: e.key, first: e.time, due: e.time})
		}
	}
}

func (o *office) writeEvent(t *rapid.T) {
	e := &letter{
		partition: rapid.SampledFrom([]string{"default", "default", "other"}).Draw(t, "partition"), time: o.now,
		log: rapid.SampledFrom([]string{"a", "b", "t"}).Draw(t, "log"), kind: rapid.SampledFrom([]string{"T", "T", "U"}).Draw(t, "type"),
	}
	e.sequence, e.key = o.sequence(e.partition)+1, e.log
	if e.log == "t" {
		e.key = rapid.SampledFrom([]string{"", "k"}).Draw(t, "key")
		o.ask("commit", `{"partition":%q,"mutations":[{"publish":{"topic":"t","events":[{"type":%q,"key":%q,"data":1}]}}]}`, e.partition, e.kind, e.key)
	} else {
		o.ask("commit", `{"partition":%q,"mutations":[{"append":{"set":"s","stream":%q,"events":[{"type":%q,"data":1}]}}]}`, e.partition, e.log, e.kind)
	}
	o.letters = append(o.letters, e)
	for _, l := range o.lines {
		if l.covers != nil {
			l.take(e)
		}
	}
}

func (o *office) enqueue(t *rapid.T) {
	j := &job{id: o.makeID(), key: rapid.SampledFrom([]string{"", "k"}).Draw(t, "key"), first: o.now, due: o.now}
	if o.version > 1 {
		j.priority = rapid.IntRange(-1, 1).Draw(t, "priority")
	}
	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","id":%q,"key":%q,"priority":%d,"data":1}}]}`, j.id, j.key, j.priority)
	o.lines["queue"].jobs = append(o.lines["queue"].jobs, j)
}

// chain returns the jobs that take turns with j.
func (l *line) chain(j *job) []*job {
	return slices.DeleteFunc(slices.Clone(l.jobs), func(other *job) bool { return other != j && (j.key == "" || other.key != j.key) })
}

func (l *line) dead(j *job, now time.Time) bool {
	return j.final || j.attempts >= 2 && !j.due.After(now)
}

// voidRun hands back what was claimed behind j.
func (l *line) voidRun(j *job) {
	for _, behind := range l.chain(j)[1:] {
		if behind.token != "" {
			behind.token, behind.attempts, behind.due = "", 0, behind.first
		}
	}
}

// free reports whether a receive that has taken some jobs can take j.
func (l *line) free(j *job, taken []*job, now time.Time) bool {
	chain := l.chain(j)
	held := slices.ContainsFunc(chain[:slices.Index(chain, j)], func(ahead *job) bool { return ahead.alone || !slices.Contains(taken, ahead) })
	return !held && !j.due.After(now) && !l.dead(j, now)
}

func (o *office) suspect(j *job) bool {
	return o.version > 1 && j.attempts == 1 && (j.lapsed || j.token != "")
}

// next returns the job, other than a suspect, that a receive takes after those taken, or nil.
func (o *office) next(l *line, taken []*job) (next *job) {
	for _, j := range l.jobs {
		if l.free(j, taken, o.now) && !o.suspect(j) && (next == nil || cmp.Or(next.priority-j.priority, j.due.Compare(next.due)) < 0) {
			next = j
		}
	}
	return next
}

func (o *office) mayGoAlone(busy bool, pool ...*line) bool {
	return !busy && !slices.ContainsFunc(pool, func(l *line) bool { return l.count(func(j *job) bool { return j.lone && j.leased(o.now) }) > 0 })
}

func (o *office) hasWork(l *line, busy bool, pool ...*line) bool {
	return o.next(l, nil) != nil || o.mayGoAlone(busy, pool...) && l.count(func(j *job) bool { return l.free(j, nil, o.now) }) > 0
}

func receiveRequest(name, fields string) (operation, body string) {
	if name == "queue" {
		return "queues/receive", fmt.Sprintf(`{"queue":"q"%s}`, fields)
	}
	return "groups/receive", fmt.Sprintf(`{"group":%q%s}`, name, fields)
}

// got is a delivery of a queue or a group, with the token that stands for it.
type got struct {
	id, token, partition string
	attempt              uint32
}

func (o *office) deliveries(operation, body string) (all []got, alone bool) {
	switch reply := o.ask(operation, "%s", body).(type) {
	case *commands.Deliveries:
		for _, d := range reply.Deliveries {
			all = append(all, got{d.Id + "=" + string(d.Data), d.Token, d.Partition, d.Attempt})
		}
		alone = reply.Alone
	case *commands.EventDeliveries:
		token := ""
		for _, d := range slices.Backward(reply.Deliveries) {
			token = cmp.Or(d.Token, token)
			all = slices.Insert(all, 0, got{fmt.Sprint(d.Event.Sequence, "=", string(d.Event.Data)), token, d.Partition, d.Attempt})
		}
		alone = reply.Alone
	}
	return all, alone
}

// hand checks that a receive could take a delivery after the jobs taken, and notes its claim.
func (o *office) hand(name string, l *line, d got, taken []*job, alone bool) *job {
	i := slices.IndexFunc(l.jobs, func(j *job) bool { return j.id+"=1" == d.id })
	if i < 0 || !l.free(l.jobs[i], taken, o.now) || o.suspect(l.jobs[i]) != alone || l.jobs[i].attempts+1 != d.attempt {
		o.t.Fatalf("%s must not deliver %+v, alone=%v", name, d, alone)
	}
	j := l.jobs[i]
	if j.alone = j.redriven || j.attempts > 0; j.token != "" {
		l.voidRun(j)
		j.lapsed = o.version > 1
	}
	j.attempts, j.due, j.token, j.lone = j.attempts+1, o.now.Add(30*time.Second), d.token, alone
	l.limits.note(o.now)
	switch issued := slices.IndexFunc(o.handed, func(h handed) bool { return h.token == d.token }); {
	case issued < 0:
		o.handed = append(o.handed, handed{name, cmp.Or(d.partition, "default"), l, d.token, []*job{j}})
	case slices.Contains(taken, o.handed[issued].jobs[0]):
		o.handed[issued].jobs = append(o.handed[issued].jobs, j)
	default:
		o.t.Fatalf("token %s was issued twice", d.token)
	}
	return j
}

func (o *office) receive(t *rapid.T) {
	name, most := someLine.Draw(t, "line"), rapid.IntRange(1, 4).Draw(t, "max")
	l := o.lines[name]
	if l == nil {
		return
	}
	busy, batch := o.version > 1 && rapid.Bool().Draw(t, "busy"), o.version > 1 && name != "queue" && rapid.Bool().Draw(t, "batch")
	fields := fmt.Sprintf(`,"max":%d,"busy":%v`, most, busy)
	if batch {
		fields += `,"batch":true`
	}
	most = min(most, l.limits.allow(o.now, l))
	hadWork, mayGoAlone := o.hasWork(l, busy, l), o.mayGoAlone(busy, l)
	all, alone := o.deliveries(receiveRequest(name, fields))
	if len(all) > most || len(all) == 0 && most > 0 && hadWork || alone && (len(all) != 1 || !mayGoAlone) {
		t.Fatalf("%s received %v, alone=%v, of %d at most", name, all, alone, most)
	}
	var taken []*job
	for _, d := range all {
		// A batch comes after the rows of its reply, and does not carry on their runs.
		if want := o.next(l, taken); !alone && !batch && (want == nil || want.id+"=1" != d.id) {
			t.Fatalf("%s received %v, want %+v after the first %d", name, all, want, len(taken))
		}
		taken = append(taken, o.hand(name, l, d, taken, alone))
	}
	if len(taken) == most || alone {
		return
	}
	if left := o.next(l, taken); left != nil && (!batch || l.chain(left)[0] == left) {
		t.Fatalf("%s received %v, and left %+v", name, all, left)
	}
	if l.scanned = l.scanned || !batch; o.look(receiveRequest(name, fields)) && !o.hasWork(l, busy, l) {
		t.Fatalf("%s is ready after a receive that took all it could", name)
	}
}

func (o *office) settle(t *rapid.T) {
	if len(o.handed) == 0 {
		return
	}
	h := o.handed[len(o.handed)-1-rapid.IntRange(0, min(len(o.handed)-1, 5)).Draw(t, "token")]
	ways := []string{`"ack":{`, `"ack":{`, `"nack":{"final":true,`, `"nack":{"release":true,`, `"nack":{"delay":"1s",`, `"extend":{"lease":"30s",`, `"nack":{"release":true,"delay":"1s",`}
	how := rapid.SampledFrom(ways[:min(5+int(o.version), len(ways))]).Draw(t, "how")
	l, jobs, named := h.line, h.jobs, ""
	extends := strings.Contains(how, "extend")
	if len(jobs) > 1 && !extends && rapid.Bool().Draw(t, "one") {
		jobs = []*job{rapid.SampledFrom(jobs).Draw(t, "job")}
		named = fmt.Sprintf(`,"sequences":[%s]`, jobs[0].id)
	}
	var want error
	if o.lines[h.name] != l {
		want = commands.TokenInvalidated
	} else if slices.ContainsFunc(jobs, func(j *job) bool {
		if j.token != h.token || !slices.Contains(l.jobs, j) {
			return true
		} else if extends {
			return (j.lone || l.limits.leased > 0 || o.overall.leased > 0) && !j.leased(o.now)
		}
		return !slices.Contains(jobs, l.chain(j)[0])
	}) {
		want = commands.StaleLease
	}
	if !o.expect(want, "commit", `{"partition":%q,"mutations":[{%s"token":%q%s}}]}`, h.partition, how, h.token, named) {
		return
	}
	for _, j := range jobs {
		if j.token != "" {
			o.settleJob(l, j, how)
		}
	}
}

func (o *office) settleJob(l *line, j *job, how string) {
	switch {
	case how == `"ack":{`:
		l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
		return
	case strings.Contains(how, "extend"):
		for _, held := range l.chain(j) {
			if held.token != "" {
				held.due = o.now.Add(30 * time.Second)
			}
		}
		return
	}
	l.voidRun(j)
	if j.token, j.due = "", o.now; strings.Contains(how, "release") {
		j.attempts--
	}
	if j.final = strings.Contains(how, "final") || j.attempts >= 2; !j.final && strings.Contains(how, "delay") {
		j.due = j.due.Add(time.Second)
	}
}

// limit sets the limits of a line, once.
func (o *office) limit(t *rapid.T) {
	name := someLine.Draw(t, "line")
	l := o.lines[name]
	if o.version == 1 || l == nil || l.limits.leased > 0 || rapid.IntRange(0, 3).Draw(t, "rarely") > 0 {
		return
	}
	l.limits = modelLimits{leased: rapid.IntRange(1, 4).Draw(t, "leased"), perTwoSeconds: rapid.IntRange(1, 5).Draw(t, "rate")}
	limits := fmt.Sprintf(`"max_leased":%d,"rate_limit":{"count":%d,"per":"2s"}`, l.limits.leased, l.limits.perTwoSeconds)
	if name == "queue" {
		o.ask("resources/put", `{"kind":"queue","name":"q",%s}`, limits)
	} else {
		o.ask("groups/update", `{"group":%q,%s}`, name, limits)
	}
}

func (o *office) remedy(t *rapid.T) {
	name, verb := someLine.Draw(t, "line"), rapid.SampledFrom([]string{"redrive", "discard"}).Draw(t, "verb")
	l, operation, subject := o.lines[name], "groups/"+verb, fmt.Sprintf(`"group":%q`, name)
	if l == nil {
		return
	} else if name == "queue" {
		operation, subject = "queues/"+verb, `"queue":"q"`
	}
	dead := slices.DeleteFunc(slices.Clone(l.jobs), func(j *job) bool { return !l.dead(j, o.now) })
	if got := o.ask(operation, `{%s,"all":true}`, subject).(*commands.Count); got.Count != uint64(len(dead)) || got.HasMore {
		t.Fatalf("%s gave %v, want %d", operation, got, len(dead))
	}
	for _, j := range dead {
		l.voidRun(j)
		if j.token, j.due, j.attempts, j.final, j.lapsed, j.redriven = "", o.now, 0, false, false, true; verb == "discard" {
			l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
		}
	}
}

func (o *office) changeGroup(t *rapid.T) {
	name := rapid.SampledFrom([]string{"set", "stream", "topic"}).Draw(t, "group")
	l := groupKinds[name]
	switch choice := rapid.IntRange(0, 5).Draw(t, "change"); {
	case o.lines[name] == nil:
		start := "first"
		if choice == 5 {
			start, l.floor = "now", o.sequence("default")
		}
		o.ask("groups/create", `{"group":%q,%s,"start":%q,"max_attempts":2}`, name, l.source, start)
	case choice == 5:
		o.ask("groups/delete", `{"group":%q}`, name)
		delete(o.lines, name)
		return
	case choice == 4:
		l.limits, l.floor = o.lines[name].limits, rapid.Uint64Range(0, o.sequence("default")).Draw(t, "after")
		if slices.ContainsFunc(o.letters, func(e *letter) bool {
			return e.partition == "default" && e.purged && e.sequence > l.floor && (e.log == "t") == (name == "topic")
		}) {
			o.expect(commands.HistoryUnavailable, "groups/seek", `{"group":%q,"after":%d}`, name, l.floor)
			o.ask("groups/seek", `{"group":%q,"after":%d,"allow_gaps":true}`, name, l.floor)
		} else {
			o.ask("groups/seek", `{"group":%q,"after":%d}`, name, l.floor)
		}
	default:
		return
	}
	for _, e := range o.letters {
		l.take(e)
	}
	o.lines[name] = &l
}

func (o *office) group(name string) *commands.Group {
	return o.ask("groups/get", `{"group":%q}`, name).(*commands.FoundGroup).Info
}

// look reports whether a waiting receiver would propose. One that would not goes to sleep, and must be
// woken before it would.
func (o *office) look(operation, body string) bool {
	op, request, err := o.parse(operation, body)
	o.must(err)
	call, err := o.prepare(op, request)
	o.must(err)
	s, asleep := o.sleepers[body]
	asleep = asleep && (s.wait.Due.IsZero() || o.now.Before(s.wait.Due)) && !o.machine.Hub().Wait(context.Background(), s.ticket, s.wait.Topics, 0)
	ticket := o.machine.Hub().Subscribe()
	ready, wait, err := o.machine.PeekReady(context.Background(), call, o.now)
	if o.must(err); ready && asleep {
		o.t.Fatalf("the receiver %s sleeps on", body)
	}
	if delete(o.sleepers, body); !ready {
		o.sleepers[body] = sleeper{ticket, wait}
	}
	return ready
}

func (o *office) compare(t *rapid.T) {
	for _, name := range []string{"queue", "set", "stream", "topic"} {
		l, ready := o.lines[name], o.look(receiveRequest(name, ""))
		if l != nil {
			if !ready && l.limits.allow(o.now, l) > 0 && o.hasWork(l, false, l) {
				t.Fatalf("%s has work, but is not ready", name)
			}
			o.compareLine(t, name, l)
		}
	}
	if o.feed != nil {
		if got := o.ask("event-feeds/get", `{"feed":"f"}`).(*commands.FoundFeed).Info; got.Lag != uint64(len(o.unacked())) {
			t.Fatalf("the feed is %v, want lag %d", got, len(o.unacked()))
		}
	}
}

func (l *line) count(is func(*job) bool) (n int) {
	for _, j := range l.jobs {
		if is(j) {
			n++
		}
	}
	return n
}

func (l *line) counts(now time.Time) (leased, dead, blocked uint64) {
	leased = uint64(l.count(func(j *job) bool { return j.leased(now) }))
	dead = uint64(l.count(func(j *job) bool { return l.dead(j, now) }))
	blocked = uint64(l.count(func(j *job) bool {
		head := l.chain(j)[0]
		return head != j && (l.dead(head, now) || head.token == "" && head.due.After(now))
	}))
	return leased, dead, blocked
}

func (o *office) compareLine(t *rapid.T, name string, l *line) {
	leased, dead, blocked := l.counts(o.now)
	if o.version == 1 {
		blocked = 0
	}
	open := uint64(len(l.jobs))
	if name == "queue" {
		if q := o.ask("queues/get", `{"queue":"q"}`).(*commands.QueueInfo); q.Leased != leased || q.Dead != dead || q.GetBlocked() != blocked || q.Ready+q.Scheduled+leased+dead != open {
			t.Fatalf("the queue is %v, want %d leased and %d dead of %d", q, leased, dead, open)
		}
		return
	}
	g := o.group(name)
	if g.Leased != leased || g.Dead != dead || g.GetBlocked() != blocked || g.Lag < open || g.Lag != open && (l.scanned || !l.typed) {
		t.Fatalf("got %v, want %d leased and %d dead of %d", g, leased, dead, open)
	}
	limit := o.sequence("default")
	if open > 0 {
		first, _ := strconv.ParseUint(l.jobs[0].id, 10, 64)
		limit = first - 1
	}
	reached := l.floor
	for _, e := range o.letters {
		if l.scanned && e.partition == "default" && !e.purged && l.covers(e) && e.sequence <= limit {
			reached = max(reached, e.sequence)
		}
	}
	if g.Checkpoint < reached || g.Checkpoint > limit {
		t.Fatalf("got %v, want a checkpoint from %d to %d", g, reached, limit)
	}
}
