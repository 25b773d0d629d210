package leasequeue_test

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// The spans cross every level of the tally.
var (
	spans    = rapid.SampledFrom([]int64{1, 2, 70_000, second / 3, second, 30 * second, 1200 * second, 6e6 * second})
	keys     = rapid.SampledFrom([]string{"", "a", "a", "ab"})
	policies = rapid.Custom(func(t *rapid.T) leasequeue.Policy {
		return leasequeue.Policy{
			Lease: spans.Draw(t, "lease"), MaxAttempts: rapid.Uint32Range(0, 3).Draw(t, "max attempts"),
			Backoff: second, MaxBackoff: 3 * second,
		}
	})
)

type token struct{ id, claim uint64 }

// pair does everything to a table and to the naive model.
type pair struct {
	*fixture
	model  naive
	tokens []token
	source backlog
	lazy   bool
}

// backlog is a source of rows, as a group's events are.
type backlog []*leasequeue.Row

func (b *backlog) Peek(func(uint32) bool) (*leasequeue.Item, error) {
	if len(*b) == 0 {
		return nil, nil
	}
	row := (*b)[0]
	return &leasequeue.Item{ID: row.Id, Key: row.Key, Due: row.Due}, nil
}

func (b *backlog) Advance()         { *b = (*b)[1:] }
func (b *backlog) PassOver(uint32)  { panic("only a receive that packs passes over") }
func (b *backlog) WindowFull() bool { return false }
func (b *backlog) Rewind()          {}
func (b *backlog) Seen() uint64     { return 0 }

func TestTableAgreesWithNaiveModel(t *testing.T) {
	s := openStore(t)
	for name, lazy := range map[string]bool{"added": false, "from a source": true} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			p := &pair{fixture: begin(t, s), model: naive{now: start}, lazy: lazy}
			defer p.Abort()
			p.last, p.gap = 1, rapid.SampledFrom([]uint64{0, 3, 30}).Draw(t, "gap")
			actions := map[string]func(*rapid.T){
				"": p.compare, "tick": p.tick, "add": p.add, "add again": p.add, "receive": p.receive, "ack": p.ack,
				"nack": p.nack, "extend": p.extend, "redrive": p.redrive, "remove": p.remove, "claim": p.claim,
				"recall": p.recall, "hasten": p.hasten,
				"upgrade": func(*rapid.T) {
					p.rules, p.model.isolates = leasequeue.Rules{Suspects: true, FailedAttempts: true}, true
				},
			}
			if lazy {
				actions["add"], actions["add again"] = p.supply, p.supply
			}
			// Some runs start with a chain that is longer than its front.
			for range rapid.SampledFrom([]int{0, 0, 50}).Draw(t, "crowd") {
				actions["add"](t)
			}
			for range 3 {
				t.Repeat(actions)
			}
			p.empty(t)
		}))
	}
}

func (p *pair) tick(t *rapid.T) {
	p.now += spans.Draw(t, "span") - rapid.Int64Range(0, 1).Draw(t, "early")
	p.model.now = p.now
}

func (p *pair) add(t *rapid.T) {
	x := &item{key: keys.Draw(t, "key"), due: p.now + spans.Draw(t, "delay")*rapid.Int64Range(-1, 1).Draw(t, "sign")}
	if rapid.IntRange(0, 2).Draw(t, "expiring") == 2 {
		x.expires = p.now + spans.Draw(t, "life") - 1
	}
	x.id, x.priority = p.serial(), rapid.SampledFrom([]int32{0, 0, 0, -9, 1, 9}).Draw(t, "priority")
	check(t, p.table().Add(&leasequeue.Row{Id: x.id, Key: x.key, Due: x.due, Expires: x.expires, Priority: x.priority}))
	p.model.add(x)
}

func (p *pair) supply(t *rapid.T) {
	x := &item{id: p.serial(), key: keys.Draw(t, "key"), due: p.now}
	p.source = append(p.source, &leasequeue.Row{Id: x.id, Key: x.key, Due: x.due})
	p.model.add(x)
}

func (p *pair) receive(t *rapid.T) {
	q := leasequeue.Request{Policy: policies.Draw(t, "policy"), Claim: p.serial(), Max: rapid.IntRange(1, 6).Draw(t, "max"), Source: &p.source}
	if q.Alone = rapid.Bool().Draw(t, "alone"); !p.lazy {
		q.Source = nil
	}
	announced := p.nextDue() <= p.now || len(p.source) > 0 || q.Alone && p.table().HasSuspects()
	taken, err := p.table().Receive(q)
	check(t, err)
	var got []uint64
	for _, row := range taken.Rows {
		got, p.tokens = append(got, row.Id), append(p.tokens, token{row.Id, q.Claim})
	}
	if want := p.model.receive(q); !slices.Equal(got, want) {
		t.Fatalf("received %v, want %v", got, want)
	}
	if len(got) > 0 && !announced {
		t.Fatalf("received %v, though nothing was said to be due", got)
	}
	if len(got) < q.Max && !taken.Alone && p.nextDue() <= p.now {
		t.Fatalf("something is said to be due after a receive that took all it could")
	}
}

func (p *pair) token(t *rapid.T) (token, *item) {
	if len(p.tokens) == 0 {
		return token{1, 1 << 40}, nil
	}
	k := p.tokens[len(p.tokens)-1-rapid.IntRange(0, min(len(p.tokens)-1, 8)).Draw(t, "token")]
	return k, p.model.find(k.id)
}

func agree(t *rapid.T, got, want error) bool {
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	return got == nil
}

func (p *pair) ack(t *rapid.T) {
	if k, x := p.token(t); agree(t, p.table().Ack(k.id, k.claim), p.model.settleable(x, k.claim)) {
		p.model.drop(x)
	}
}

func (p *pair) nack(t *rapid.T) {
	f := rapid.SampledFrom([]leasequeue.Failure{{}, {Error: "why"}, {Final: true}, {Release: true}, {Release: true, Delay: new(second)}, {Delay: new(int64(0))}, {Delay: new(second)}}).Draw(t, "failure")
	retry := policies.Draw(t, "policy")
	if k, x := p.token(t); agree(t, p.table().Nack(k.id, k.claim, f, retry), p.model.settleable(x, k.claim)) {
		p.model.nack(x, f, retry)
	}
}

func (p *pair) extend(t *rapid.T) {
	k, x := p.token(t)
	lease := spans.Draw(t, "lease")
	agree(t, p.table().Extend(k.id, k.claim, leasequeue.Renewal{Lease: lease}), p.model.extend(x, k.claim, lease))
}

// pick returns one of the rows that have reached the table, or nil.
func (p *pair) pick(t *rapid.T) (*leasequeue.Row, *item) {
	stored := p.stored()
	if len(stored) == 0 {
		return nil, nil
	}
	x := stored[rapid.IntRange(0, len(stored)-1).Draw(t, "row")]
	row, err := p.table().Get(x.id)
	check(t, err)
	return row, x
}

func (p *pair) stored() []*item {
	return slices.DeleteFunc(slices.Clone(p.model.items), func(x *item) bool { return len(p.source) > 0 && x.id >= p.source[0].Id })
}

func (p *pair) redrive(t *rapid.T) {
	if row, x := p.pick(t); x != nil && p.model.state(x) == leasequeue.Dead {
		check(t, p.table().Redrive(row))
		p.model.redrive(x)
	}
}

func (p *pair) hasten(t *rapid.T) {
	if row, x := p.pick(t); x != nil && p.model.state(x) == leasequeue.Scheduled {
		check(t, p.table().Hasten(row))
		p.model.hasten(x)
	}
}

func (p *pair) remove(t *rapid.T) {
	if row, x := p.pick(t); x != nil {
		check(t, p.table().Remove(row))
		p.model.remove(x)
	}
}

func (p *pair) claim(t *rapid.T) {
	_, x := p.pick(t)
	if x == nil {
		return
	}
	due, claim, retry := x.due+rapid.Int64Range(0, 1).Draw(t, "wrong"), p.serial(), policies.Draw(t, "policy")
	q := leasequeue.Request{Claim: claim, Policy: retry, Alone: rapid.Bool().Draw(t, "alone")}
	taken, err := p.table().Claim(x.id, due, q)
	check(t, err)
	if want := p.model.claim(x, due, q); (taken.Len() == 1) != want {
		t.Fatalf("claim of %d: got %v, want granted=%v", x.id, taken, want)
	}
	p.tokens = append(p.tokens, token{x.id, claim})
}

func (p *pair) recall(t *rapid.T) {
	if rapid.IntRange(0, 3).Draw(t, "rarely") == 3 {
		check(t, p.table().Recall())
		p.model.recall()
	}
}

func (p *pair) compare(t *rapid.T) {
	var want [leasequeue.Dead + 1][]uint64
	lowest, oldest := uint64(0), int64(leasequeue.Never)
	for _, x := range p.stored() {
		state := p.model.state(x)
		want[state] = append(want[state], x.id)
		if state == leasequeue.Ready {
			oldest = min(oldest, x.due)
		}
		if lowest == 0 || x.id < lowest {
			lowest = x.id
		}
	}
	counts := p.count()
	for state := range leasequeue.Dead + 1 {
		slices.Sort(want[state])
		if got := p.list(t, state, ""); !slices.Equal(got, want[state]) || counts[state] != uint64(len(got)) {
			t.Fatalf("state %d: listed %v and counted %d, want %v", state, got, counts[state], want[state])
		}
		keyed := slices.DeleteFunc(want[state], func(id uint64) bool { return p.model.find(id).key != "a" })
		if got := p.list(t, state, "a"); !slices.Equal(got, keyed) {
			t.Fatalf("state %d, key a: listed %v, want %v", state, got, keyed)
		}
	}
	var blocked []uint64
	for _, x := range p.stored() {
		if p.model.blocked(x) {
			blocked = append(blocked, x.id)
		}
	}
	slices.Sort(blocked)
	if got := p.list(t, leasequeue.Blocked, ""); !slices.Equal(got, blocked) {
		t.Fatalf("listed %v as blocked, want %v", got, blocked)
	}
	// With its budget used up, the table counts by the heads instead.
	for _, work := range []int{0, budget} {
		table := p.table()
		table.Work = work
		if got, exact, err := table.CountBlocked(counts); got != uint64(len(blocked)) || !exact || err != nil {
			t.Fatalf("counted %d blocked, %v, %v, want %v", got, exact, err, blocked)
		}
	}
	if got, err := p.table().Lowest(); got != lowest || err != nil {
		t.Fatalf("lowest: got %d, %v, want %d", got, err, lowest)
	}
	if got, err := p.table().OldestReady(); got != oldest || err != nil {
		t.Fatalf("oldest: got %d, %v, want %d", got, err, oldest)
	}
}

// list reads pages of two rows, and checks each against the model.
func (p *pair) list(t *rapid.T, state leasequeue.State, key string) (ids []uint64) {
	for from := new(leasequeue.Position); from != nil; {
		var err error
		size := 2
		from, err = p.table().List(state, key, *from, func(row *leasequeue.Row) (bool, error) {
			if x := p.model.find(row.Id); x == nil || x.due != row.Due || x.attempts != row.Attempts {
				t.Fatalf("listed %v, want %+v", row, x)
			}
			if size--; size >= 0 {
				ids = append(ids, row.Id)
			}
			return size >= 0, nil
		})
		check(t, err)
	}
	slices.Sort(ids)
	return ids
}

// empty removes every row, after which no index or tally entry may be left.
func (p *pair) empty(t *rapid.T) {
	for _, x := range p.stored() {
		row, err := p.table().Get(x.id)
		check(t, err)
		check(t, p.table().Remove(row))
	}
	p.flush()
	check(t, p.Scan(nil, nil, func(key, _ []byte) bool {
		if string(key) != string(prefix)+"\x00" {
			t.Fatalf("key %q is left", key)
		}
		return true
	}))
}
