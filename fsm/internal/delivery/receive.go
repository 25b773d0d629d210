package delivery

import (
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/internal/watch"
)

// A Taker claims items in one partition, and adds them to a reply. It returns the table that it took them from.
type Taker func(*kernel.Partition, leasequeue.Request) (leasequeue.Taken, Table)

// Outcome is what a reply says beside its deliveries.
type Outcome struct {
	Lease                        int64
	Alone, AloneWaiting, Limited bool
	Incomplete                   *bool
}

const (
	// sharers is among how many partitions a reply is divided, if they all have a backlog.
	sharers = 4
	// visitWork is what opening and filing a partition costs, in rows.
	visitWork = 16
	// visitShift leaves room for a command's position in the claims of its visits.
	visitShift = 50
	// largestItem bounds what one item adds to a reply.
	largestItem = commands.MaxPayloadBytes + 16<<10
)

// receive is one command's claims in a pool.
type receive struct {
	tx        *kernel.Txn
	directory *directory
	reach     kernel.Reach
	take      Taker
	// request has what is left of the reply and of the overall limits.
	request leasequeue.Request

	taken, work int
	alone       bool
	suspectLeft bool
	unfinished  bool
}

// RequireConsume refuses a receive that may take nothing. One on all partitions serves those that it may.
func RequireConsume(v *kernel.View, r *kernel.Resource, allPartitions bool) error {
	if !allPartitions {
		return v.Require(r, kernel.MayConsume)
	}
	if reach := v.ReachOf(&r.ResourceName, kernel.MayConsume); reach != nil && !reach.Has(kernel.AllPartitions) {
		return nil
	}
	return v.RequireIn(kernel.AllPartitions, r.Definition, kernel.MayConsume)
}

// Receive claims what a pool's limits allow, in the request's partition or in all in turn. If that
// is nothing, the command leaves no receipt.
func Receive(tx *kernel.Txn, pool Pool, m *commands.Claiming, take Taker) Outcome {
	d := directoryOf(&tx.View, pool)
	r := receive{tx: tx, directory: d, take: take}
	r.request.Policy = PolicyOf(d.Retry, m.Lease)
	// INVARIANT(token-issued-once): A claim is named by its command's position, which no other has.
	r.request.Claim = tx.Position + 1
	// INVARIANT(deliveries-fit-a-reply): Nothing is claimed that the reply has no room for.
	r.request.MaxBytes = kernel.MaxItemBytes
	mayGoAlone := false
	switch everywhere := m.AllPartitions && !d.Local; {
	case d.Number == 0:
	case (everywhere || d.sumsLeases()) && !d.build(tx):
		r.unfinished = true
	default:
		r.unfinished = d.exists && !d.catchUp(tx, everywhere)
		r.request.Max = min(max(int(m.Max), 1), d.overall(&tx.View, d).items)
		until, _ := d.loneClaim(&tx.View)
		mayGoAlone = until <= tx.Now
		// INVARIANT(busy-workers-get-no-suspect): A suspect never waits in a worker that another job may kill.
		r.request.Alone = mayGoAlone && !m.Busy
		if everywhere {
			r.inTurn()
		} else {
			r.visit(tx.Partition(), r.request.Max)
		}
	}
	if tx.NoReceipt = r.taken == 0; r.taken > 0 {
		d.rateLog().add(tx, r.taken)
	}
	limited := false
	if r.taken == 0 && (d.Settings.Limits != nil || r.suspectLeft) {
		_, wait := Peek(&tx.View, pool, m)
		limited = wait.Limited
	}
	return Outcome{
		Limited: limited,
		Lease:   r.request.Lease, Alone: r.alone, AloneWaiting: r.suspectLeft && mayGoAlone && !r.alone,
		Incomplete: tx.Incomplete(r.unfinished),
	}
}

func (r *receive) inTurn() {
	d, v := r.directory, &r.tx.View
	r.reach = d.reachOfCaller(v)
	if waiting := d.dueWithin(v, r.reach, suspects, 1); len(waiting) > 0 && r.request.Alone {
		r.visit(v.PartitionNamed(waiting[0]), 1)
	}
	ahead := min(sharers, r.request.Max)
	next := d.dueWithin(v, r.reach, work, ahead)
	share := (r.request.Max + len(next) - 1) / max(len(next), 1)
	for len(next) > 0 && r.request.Max > 0 && r.request.MaxBytes >= largestItem && !r.alone {
		if r.visit(v.PartitionNamed(next[0]), share); r.unfinished {
			break
		}
		// A table may be visited twice, and its batches differ by their claims.
		r.request.Claim += 1 << visitShift
		if next = next[1:]; len(next) == 0 {
			ahead = min(2*ahead, r.request.Max)
			next = d.dueWithin(v, r.reach, work, ahead)
		}
	}
	r.suspectLeft = len(d.dueWithin(v, r.reach, suspects, 1)) > 0
}

// visit claims up to so many items in a partition.
func (r *receive) visit(p *kernel.Partition, most int) {
	tx, d, q := r.tx, r.directory, r.request
	q.Max, q.Alone = min(most, q.Max), q.Alone && r.taken == 0
	if d.Settings.Limits != nil {
		q.Max = min(q.Max, d.within(&tx.View, d.pool.In(&tx.View, p)).items)
	}
	if tx.Follows(rule.IdempotencyKeys) {
		// The partition's name and an idempotency key, which may spell out that name and an ID.
		q.Overhead = 5*len(p.Name) + 3*commands.MaxNameBytes
	}
	if q.Max > 0 {
		taken, t := r.take(p, q)
		if taken.Len() > 0 { // The receipt is shown again only with this grant.
			tx.Fail(tx.Require(tx.ResourceIn(p, d.Resource), kernel.MayConsume))
		}
		r.taken, r.request.Max, r.request.MaxBytes = r.taken+taken.Len(), r.request.Max-taken.Len(), r.request.MaxBytes-taken.Bytes
		r.work, r.suspectLeft = r.work+t.Work, taken.SuspectLeft
		r.unfinished = r.unfinished || t.Exhausted()
		if taken.Len() > 0 && d.Settings.Limits != nil {
			d.rateLogOf(p).add(tx, taken.Len())
		}
		if r.alone = taken.Alone; r.alone {
			d.saveLoneClaim(tx, t, taken.Rows[0])
		}
		if taken.SuspectLeft {
			tx.Signal(t.Topic)
		}
	}
	if d.exists {
		if d.file(tx, p, true) {
			d.save(tx)
		}
		r.work += visitWork
		r.unfinished = r.unfinished || r.work >= rowBudget || !tx.Spend(0)
	}
}

// Peek reports whether Receive has something to do, and otherwise what to wait for.
func Peek(v *kernel.View, pool Pool, m *commands.Claiming) (bool, kernel.Wait) {
	d := directoryOf(v, pool)
	everywhere := m.AllPartitions && !d.Local
	var wait kernel.Wait
	var next, suspect, held int64
	switch {
	case d.Number == 0:
		return false, kernel.Wait{Topics: []watch.Topic{d.Topic}}
	case (everywhere || d.sumsLeases()) && !d.upToDate(v):
		return true, wait
	case everywhere:
		wait.Topics = []watch.Topic{d.changes(), d.Topic}
		reach := d.reachOfCaller(v)
		if next, suspect, held = d.firstWithin(v, reach, work), d.firstWithin(v, reach, suspects), d.firstWithin(v, reach, limited); d.hasAppends(v) {
			next = v.Now
		}
	default:
		p := pool.In(v, v.Partition())
		wait.Topics = []watch.Topic{p.Topic, p.SourceTopic}
		next, suspect, held = d.schedule(v, p)
	}
	wait.Limited = min(next, suspect, held) <= v.Now
	if suspect < next && !m.Busy {
		until, in := d.loneClaim(v)
		if next = min(next, max(suspect, until)); until > v.Now {
			wait.Topics = append(wait.Topics, in.Topic)
		}
	}
	// INVARIANT(limited-receive-waits): A receive that a limit holds back writes nothing.
	if allowed := d.overall(v, d); allowed.items == 0 && next != leasequeue.Never {
		next, wait.Topics = max(next, allowed.at), append(wait.Topics, d.changes())
	}
	if next != leasequeue.Never {
		wait.Due = time.Unix(0, next)
	}
	return next <= v.Now, wait
}
