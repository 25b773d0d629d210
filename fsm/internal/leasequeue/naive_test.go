package leasequeue_test

import (
	"cmp"
	"slices"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// naive states the rules over a plain list, with no index, lane or tally.
type naive struct {
	now   int64
	items []*item
	// isolates is the rule of suspects.
	isolates bool
}

type item struct {
	id, claim              uint64
	key                    string
	first, due, expires    int64
	attempts               uint32
	priority               int32
	lapsed, suspect        bool
	last, redriven, passed bool // passed: its key has gone on without it.
}

func (n *naive) find(id uint64) *item {
	if i := slices.IndexFunc(n.items, func(x *item) bool { return x.id == id }); i >= 0 {
		return n.items[i]
	}
	return nil
}

// line returns the items that take turns with x, in order.
func (n *naive) line(x *item) []*item {
	if x.key == "" || x.passed {
		return []*item{x}
	}
	line := slices.DeleteFunc(slices.Clone(n.items), func(y *item) bool { return y.key != x.key || y.passed })
	slices.SortFunc(line, func(a, b *item) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.id, b.id)) })
	return line
}

func (n *naive) isHead(x *item) bool { return n.line(x)[0] == x }

func (n *naive) expired(x *item) bool {
	return x.expires != 0 && x.expires <= n.now && (x.claim == 0 || x.due <= n.now)
}

func (n *naive) state(x *item) leasequeue.State {
	switch {
	case n.expired(x), x.last && x.due <= n.now && n.isHead(x):
		return leasequeue.Dead
	case x.due <= n.now:
		return leasequeue.Ready
	case x.claim != 0:
		return leasequeue.Leased
	}
	return leasequeue.Scheduled
}

func (n *naive) add(x *item) {
	x.first = x.due
	for _, y := range n.line(x) {
		if y != x && y.attempts > 0 && (x.first < y.first || x.first == y.first && x.id < y.id) {
			if x.first = y.first; x.id < y.id {
				x.first++
			}
		}
	}
	n.items = append(n.items, x)
}

func (n *naive) voidRun(head *item) {
	for _, x := range n.line(head)[1:] {
		if n.isHead(head) && x.claim != 0 {
			x.claim, x.last, x.due, x.attempts = 0, false, x.first, 0
		}
	}
}

func (n *naive) passExpired(x *item) {
	for head := n.line(x)[0]; head.key != "" && !head.passed && n.expired(head); head = n.line(x)[0] {
		n.voidRun(head)
		head.passed = true
	}
}

func (n *naive) take(x *item, claim uint64, p leasequeue.Policy) {
	n.voidRun(x)
	x.lapsed, x.suspect = x.lapsed || n.isolates && x.claim != 0, false
	x.attempts++
	x.claim, x.due, x.last = claim, n.now+p.Lease, p.MaxAttempts != 0 && x.attempts >= p.MaxAttempts
}

// free reports whether a receive with this claim can take x next.
func (n *naive) free(x *item, claim uint64) bool {
	if n.state(x) != leasequeue.Ready {
		return false
	}
	line := n.line(x)
	for _, y := range line[:slices.Index(line, x)] {
		if !n.expired(y) && (y.claim != claim || y.attempts > 1 || y.redriven || x.redriven) {
			return false
		}
	}
	return true
}

func (n *naive) suspect(x *item, p leasequeue.Policy) bool {
	return x.suspect || n.isolates && p.MaxAttempts != 0 && (x.lapsed || x.claim != 0) && x.attempts+1 >= p.MaxAttempts
}

func (n *naive) blocked(x *item) bool {
	head := n.line(x)[0]
	return x != head && n.state(x) == leasequeue.Ready && n.state(head) != leasequeue.Ready && n.state(head) != leasequeue.Leased && !n.expired(head)
}

func (n *naive) receive(q leasequeue.Request) (taken []uint64) {
	claim, p, most := q.Claim, q.Policy, q.Max
	for _, x := range n.items {
		n.passExpired(x)
	}
	for len(taken) < most {
		free := slices.DeleteFunc(slices.Clone(n.items), func(x *item) bool { return !n.free(x, claim) || x.suspect && (!q.Alone || len(taken) > 0) })
		if len(free) == 0 {
			break
		}
		x := slices.MinFunc(free, func(a, b *item) int {
			return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), cmp.Compare(a.due, b.due), cmp.Compare(a.id, b.id))
		})
		if x.suspect = n.suspect(x, p); x.suspect && q.Alone && len(taken) == 0 {
			n.take(x, claim, p)
			return []uint64{x.id}
		} else if x.suspect {
			continue
		}
		line := n.line(x)
		for _, y := range line[:slices.Index(line, x)] {
			y.passed = n.expired(y)
		}
		n.take(x, claim, p)
		taken = append(taken, x.id)
	}
	return taken
}

func (x *item) urgency() int32 {
	if x.suspect {
		return 10
	}
	return x.priority
}

func (n *naive) claim(x *item, due int64, q leasequeue.Request) bool {
	if x.due != due || n.state(x) != leasequeue.Ready {
		return false
	}
	if n.passExpired(x); !n.isHead(x) || n.suspect(x, q.Policy) && !q.Alone {
		return false
	}
	n.take(x, q.Claim, q.Policy)
	return true
}

// settleable returns the error for an ack or a nack.
func (n *naive) settleable(x *item, claim uint64) error {
	switch {
	case x == nil || x.claim != claim:
		return leasequeue.ErrStale
	case !n.isHead(x):
		return leasequeue.ErrBehind
	}
	return nil
}

func (n *naive) drop(x *item) {
	n.items = slices.DeleteFunc(n.items, func(y *item) bool { return y == x })
}

func (n *naive) remove(x *item) {
	if x.due <= n.now {
		n.voidRun(x)
	}
	n.drop(x)
}

func (n *naive) nack(x *item, f leasequeue.Failure, p leasequeue.Policy) {
	n.voidRun(x)
	x.claim, x.due, x.suspect = 0, n.now, false
	x.last = !f.Release && (f.Final || p.MaxAttempts != 0 && x.attempts >= p.MaxAttempts)
	if f.Release {
		x.attempts--
	}
	switch {
	case x.last, f.Release && f.Delay == nil:
	case f.Delay != nil:
		x.due += *f.Delay
	default:
		x.due += min(p.Backoff<<min(x.attempts-1, 10), p.MaxBackoff)
	}
}

func (n *naive) extend(x *item, claim uint64, lease int64) error {
	if x == nil || x.claim != claim || n.expired(x) || n.expired(n.line(x)[0]) || x.lapsed && x.last && x.due <= n.now {
		return leasequeue.ErrStale
	}
	for _, y := range n.line(x) {
		if y.claim == claim {
			y.due, y.suspect = max(y.due, n.now+lease), false
		}
	}
	return nil
}

func (n *naive) redrive(x *item) {
	if n.expired(x) {
		n.remove(x)
		n.add(&item{id: x.id, key: x.key, priority: x.priority, due: n.now, redriven: true})
		return
	}
	n.voidRun(x)
	x.claim, x.due, x.last, x.attempts, x.lapsed, x.redriven = 0, n.now, false, 0, false, true
}

func (n *naive) hasten(x *item) {
	if x.due = n.now; x.first > n.now {
		n.drop(x)
		n.add(x)
	}
}

func (n *naive) recall() {
	for _, x := range n.items {
		if n.state(x) == leasequeue.Leased && n.isHead(x) {
			n.voidRun(x)
			x.claim, x.due, x.last = 0, n.now, false
		}
	}
}
