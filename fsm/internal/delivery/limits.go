package delivery

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/watch"
)

// An allowance is how many items limits let go out now. If that is none, at says when they next may.
type allowance struct {
	items int
	at    int64
}

var unlimited = allowance{items: math.MaxInt}

func (a allowance) and(b allowance) allowance {
	return allowance{min(a.items, b.items), max(a.at, b.at)}
}

// upTo is what a limit allows of which some is used. next says when less will be.
func upTo(limit uint32, used uint64, next func() int64) allowance {
	if used < uint64(limit) {
		return allowance{items: int(min(uint64(limit)-used, commands.MaxPageItems))}
	}
	return allowance{at: next()}
}

// A rateLog holds the deliveries of the last period. Under its prefix is their running total, and
// under each time what that was before.
type rateLog struct {
	prefix kernel.Key
	limit  *commands.RateLimit
}

func (s Settings) rateLog() rateLog {
	return rateLog{s.key(spaceRate).Name(""), s.Limits.GetRateLimit()}
}

func (s Settings) rateLogOf(p *kernel.Partition) rateLog {
	return rateLog{s.key(spaceRate).Name(p.Name), s.Limits.GetPartitionRateLimit()}
}

func (l rateLog) at(time int64) kernel.Key {
	return binary.BigEndian.AppendUint64(slices.Clip(l.prefix), uint64(max(time, 0)))
}

func (l rateLog) period() int64 { return int64(l.limit.Per.AsDuration()) }

func (l rateLog) allowance(v *kernel.View) allowance {
	if l.limit == nil {
		return unlimited
	}
	total, _ := kernel.CutNumber(v.Get(l.prefix))
	before, oldest := total, v.Now
	// INVARIANT(rate-holds-in-any-window): A delivery counts for one whole period after it.
	v.Fail(v.Store.Scan(l.at(v.Now-l.period()+1), l.at(leasequeue.Never), func(k, value []byte) bool {
		before, _ = kernel.CutNumber(value)
		oldest = int64(binary.BigEndian.Uint64(k[len(l.prefix):]))
		return false
	}))
	return upTo(l.limit.Count, total-before, func() int64 { return oldest + l.period() })
}

func (l rateLog) add(tx *kernel.Txn, deliveries int) {
	if l.limit == nil {
		return
	}
	var past []kernel.Key
	tx.Fail(tx.Store.Scan(l.at(0), l.at(tx.Now-l.period()+1), func(k, _ []byte) bool {
		past = append(past, slices.Clone(k))
		return len(past) < 4 // More than are added, so that the log shrinks again after a burst.
	}))
	for _, k := range past {
		tx.Writes.Delete(k)
	}
	total, _ := kernel.CutNumber(tx.Get(l.prefix))
	if now := l.at(tx.Now); tx.Get(now) == nil {
		tx.Writes.Put(now, kernel.Key(nil).Number(total))
	}
	tx.Writes.Put(l.prefix, kernel.Key(nil).Number(total+uint64(deliveries)))
}

// sumsLeases reports whether the pool needs the sum of the leases of its partitions.
func (s Settings) sumsLeases() bool { return s.Limits.GetMaxLeased() != 0 && !s.Local }

// LimitsLeases reports whether the pool has any limit on its leases.
func (s Settings) LimitsLeases() bool {
	return s.Limits.GetMaxLeased() != 0 || s.Limits.GetPartitionMaxLeased() != 0
}

// overall is what the limits over all partitions allow. The directory is complete if it is needed.
// Leases that have lapsed count until their partition is filed again.
func (s Settings) overall(v *kernel.View, d *directory) allowance {
	if s.Limits == nil {
		return unlimited
	}
	allowed := s.rateLog().allowance(v)
	// INVARIANT(max-leased-spans-partitions): The leases of all partitions count toward one limit.
	if s.sumsLeases() {
		allowed = allowed.and(upTo(s.Limits.GetMaxLeased(), d.Leased, func() int64 { return d.firstWithin(v, kernel.Everywhere, lapses) }))
	}
	return allowed
}

// within is what the limits of one partition allow.
func (s Settings) within(v *kernel.View, p Part) allowance {
	if s.Limits == nil {
		return unlimited
	}
	allowed := s.rateLogOf(p.Partition).allowance(v)
	limits := []uint32{s.Limits.GetPartitionMaxLeased()}
	if s.Local {
		limits = append(limits, s.Limits.GetMaxLeased())
	}
	for _, limit := range limits {
		// INVARIANT(max-leased-holds): No receive takes a partition past its limit of leases.
		if limit != 0 {
			allowed = allowed.and(upTo(limit, p.leased(v), func() int64 { return p.nextLapse(v) }))
		}
	}
	return allowed
}

func (t Table) leased(v *kernel.View) uint64 {
	n, err := t.CountLeased()
	v.Fail(err)
	return n
}

func (t Table) nextLapse(v *kernel.View) int64 {
	next, err := t.NextLapse()
	v.Fail(err)
	return next
}

// loneClaim returns until when the last claim that went out alone keeps the next suspect waiting,
// with the table that it is in.
func (s Settings) loneClaim(v *kernel.View) (until int64, in Table) {
	var lone statepb.LoneClaim
	if !v.Load(s.key(spaceLoneClaim), &lone) {
		return 0, in
	}
	in = OpenTable(v, lone.Rows, watch.Topic(lone.Topic))
	row, err := in.Get(lone.Row)
	// INVARIANT(one-suspect-at-a-time): While a suspect is leased, no other of its queue or group goes out.
	if v.Fail(err); row != nil && row.Claim == lone.Claim {
		return row.Due, in
	}
	return 0, in
}

func (s Settings) saveLoneClaim(tx *kernel.Txn, t Table, row *leasequeue.Row) {
	tx.Save(s.key(spaceLoneClaim), &statepb.LoneClaim{Rows: t.prefix, Topic: uint64(t.Topic), Row: row.Id, Claim: row.Claim})
}
