package fsm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/watch"
)

// TestDeliveryAgainstAModel runs a queue, three groups and a feed against plain lists, on two
// replicas, while their history is purged and deleted.
func TestDeliveryAgainstAModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		o := &office{replica: newReplica(rt, t.TempDir()), lines: map[string]*line{"queue": {}}, sleepers: map[string]sleeper{}}
		other := newReplica(rt, t.TempDir())
		o.followers = []*replica{other}
		defer o.close()
		defer other.close()
		o.ask("resources/put", `{"kind":"queue","name":"q","max_attempts":2}`)
		for range 3 {
			rt.Repeat(map[string]func(*rapid.T){
				"": o.compare, "write": o.writeEvent, "write too": o.writeEvent, "enqueue": o.enqueue, "purge": o.purge,
				"receive": o.receive, "receive too": o.receive, "settle": o.settle, "settle too": o.settle,
				"remedy": o.remedy, "group": o.changeGroup, "feed": o.useFeed,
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

// office is the model. Groups and the queue are in the default partition.
type office struct {
	*replica
	letters  []*letter // in commit order
	lines    map[string]*line
	handed   []handed
	sleepers map[string]sleeper
	feed     *modelFeed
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
}

type job struct {
	id, key, token         string
	first, due             time.Time
	attempts               uint32
	final, redriven, alone bool
}

type handed struct {
	name  string
	line  *line
	token string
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
	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","id":%q,"key":%q,"data":1}}]}`, j.id, j.key)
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

// next returns the job that a receive takes after those taken, or nil.
func (l *line) next(taken []*job, now time.Time) (next *job) {
	for _, j := range l.jobs {
		chain := l.chain(j)
		held := slices.ContainsFunc(chain[:slices.Index(chain, j)], func(ahead *job) bool { return ahead.alone || !slices.Contains(taken, ahead) })
		if !held && !j.due.After(now) && !l.dead(j, now) && (next == nil || j.due.Before(next.due)) {
			next = j
		}
	}
	return next
}

func receiveRequest(name string, most int) (operation, body string) {
	if name == "queue" {
		return "queues/receive", fmt.Sprintf(`{"queue":"q","max":%d}`, most)
	}
	return "groups/receive", fmt.Sprintf(`{"group":%q,"max":%d}`, name, most)
}

func (o *office) receive(t *rapid.T) {
	name, most := someLine.Draw(t, "line"), rapid.IntRange(1, 4).Draw(t, "max")
	l := o.lines[name]
	if l == nil {
		return
	}
	var got, tokens, want []string
	operation, body := receiveRequest(name, most)
	switch reply := o.ask(operation, "%s", body).(type) {
	case *commands.Deliveries:
		for _, d := range reply.Deliveries {
			got, tokens = append(got, fmt.Sprint(d.Id, "#", d.Attempt, "=", string(d.Data))), append(tokens, d.Token)
		}
	case *commands.EventDeliveries:
		for _, d := range reply.Deliveries {
			got, tokens = append(got, fmt.Sprint(d.Event.Sequence, "#", d.Attempt, "=", string(d.Event.Data))), append(tokens, d.Token)
		}
	}
	var taken []*job
	for j := l.next(taken, o.now); j != nil && len(taken) < most; j = l.next(taken, o.now) {
		if j.alone = j.redriven || j.attempts > 0; j.token != "" {
			l.voidRun(j)
		}
		j.attempts, j.due = j.attempts+1, o.now.Add(30*time.Second)
		taken, want = append(taken, j), append(want, fmt.Sprint(j.id, "#", j.attempts, "=1"))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s received %v, want %v", name, got, want)
	}
	for i, j := range taken {
		if slices.ContainsFunc(o.handed, func(h handed) bool { return h.token == tokens[i] }) {
			t.Fatalf("token %s was issued twice", tokens[i])
		}
		j.token, o.handed = tokens[i], append(o.handed, handed{name, l, tokens[i]})
	}
	if l.scanned = l.scanned || len(taken) < most; len(taken) < most && o.look(name) {
		t.Fatalf("%s is ready after a receive that took all it could", name)
	}
}

func (o *office) settle(t *rapid.T) {
	if len(o.handed) == 0 {
		return
	}
	h := o.handed[len(o.handed)-1-rapid.IntRange(0, min(len(o.handed)-1, 5)).Draw(t, "token")]
	how := rapid.SampledFrom([]string{`"ack":{`, `"ack":{`, `"nack":{"final":true,`, `"nack":{"release":true,`, `"nack":{"delay":"1s",`}).Draw(t, "how")
	l, i := h.line, slices.IndexFunc(h.line.jobs, func(j *job) bool { return j.token == h.token })
	var want error
	if o.lines[h.name] != l {
		want = commands.TokenInvalidated
	} else if i < 0 || l.chain(l.jobs[i])[0] != l.jobs[i] {
		want = commands.StaleLease
	}
	if !o.expect(want, "commit", `{"mutations":[{%s"token":%q}}]}`, how, h.token) {
		return
	}
	j := l.jobs[i]
	if how == `"ack":{` {
		l.jobs = slices.Delete(l.jobs, i, i+1)
		return
	}
	l.voidRun(j)
	switch j.token, j.due = "", o.now; {
	case how == `"nack":{"release":true,`:
		j.attempts--
	case how == `"nack":{"final":true,` || j.attempts >= 2:
		j.final = true
	default:
		j.due = j.due.Add(time.Second)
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
		if j.token, j.due, j.attempts, j.final, j.redriven = "", o.now, 0, false, true; verb == "discard" {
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
		l.floor = rapid.Uint64Range(0, o.sequence("default")).Draw(t, "after")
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

// look reports whether a waiting receiver would propose. One that would not goes to sleep.
func (o *office) look(name string) bool {
	op, request, err := o.parse(receiveRequest(name, 1))
	o.must(err)
	call, err := o.prepare(op, request)
	o.must(err)
	ticket := o.machine.Hub().Subscribe()
	ready, wait, err := o.machine.PeekReady(context.Background(), call, o.now)
	o.must(err)
	if delete(o.sleepers, name); !ready {
		o.sleepers[name] = sleeper{ticket, wait}
	}
	return ready
}

func (o *office) compare(t *rapid.T) {
	for _, name := range []string{"queue", "set", "stream", "topic"} {
		s, asleep := o.sleepers[name]
		asleep = asleep && (s.wait.Due.IsZero() || o.now.Before(s.wait.Due)) && !o.machine.Hub().Wait(context.Background(), s.ticket, s.wait.Topics, 0)
		l, ready := o.lines[name], o.look(name)
		if ready && asleep {
			t.Fatalf("a receiver of %s sleeps on", name)
		}
		if l != nil {
			if !ready && l.next(nil, o.now) != nil {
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

func (o *office) compareLine(t *rapid.T, name string, l *line) {
	var leased, dead uint64
	for _, j := range l.jobs {
		if l.dead(j, o.now) {
			dead++
		} else if j.token != "" && j.due.After(o.now) {
			leased++
		}
	}
	open := uint64(len(l.jobs))
	if name == "queue" {
		if q := o.ask("queues/get", `{"queue":"q"}`).(*commands.QueueInfo); q.Leased != leased || q.Dead != dead || q.Ready+q.Scheduled+leased+dead != open {
			t.Fatalf("the queue is %v, want %d leased and %d dead of %d", q, leased, dead, open)
		}
		return
	}
	g := o.group(name)
	if g.Leased != leased || g.Dead != dead || g.Lag < open || g.Lag != open && (l.scanned || !l.typed) {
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
