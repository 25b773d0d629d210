package raftnode

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/membership"
)

// heldLogFactor is how many times its usual size the log may reach for the sake of a follower or the archive.
const heldLogFactor = 8

// trimLog cuts the log back to its usual size, and drops the entries that are too old.
func (d *diskKeeper) trimLog() {
	c, log, keep := d.cluster, d.replica.Log, d.logBytes
	if d.low.Load() {
		keep = 0
	}
	// INVARIANT(log-held-for-archive): Every member keeps what the archive lacks, up to a bound.
	excess := min(log.Excess(keep), max(d.archive.sent(), log.Excess(heldLogFactor*keep)))
	// INVARIANT(skipped-command-leaves-the-log): A member that was away is not sent a command without
	// the record of its skip, which may lie many messages further on. It gets a snapshot.
	through := max(excess, d.skipped(), d.expired())
	if through == 0 || through < log.First() {
		return
	}
	if c.IsLeader() {
		for _, s := range c.Members() {
			// INVARIANT(log-held-for-install): The entries that follow a snapshot outlast its
			// install, or a follower of a busy leader would need one snapshot after another.
			if p := c.Transport.Progress(s.ID); s.ID != c.ID && p.Silence < membership.LostAfter && p.Needs+1 >= log.First() {
				through = min(through, max(p.Needs, log.Excess(heldLogFactor*keep)))
			}
		}
	}
	// The log's own failures stop the node, and a full disk is reported by checkSpace.
	_ = d.cutLog(min(through, d.replica.Index.Load()))
}

// skipped returns the record of the last skip, unless the archive is about to take it.
func (d *diskKeeper) skipped() uint64 {
	if last := d.replica.LastSkip(); !d.archive.awaits(last) {
		return last
	}
	return 0
}

// expired returns the last entry that should leave the log for its age. An entry has a copy of what
// it wrote, which may since have been replaced, purged or erased.
func (d *diskKeeper) expired() (through uint64) {
	log, options := d.replica.Log, d.replica.Store.Options()
	// A member that is away has those bytes too, and would need a snapshot. Only an erasure is worth
	// that, once the member has had some time. The archive counts as a member.
	applied, erased, overdue := min(d.appliedByAll(), d.archive.sent()), uint64(0), uint64(0)
	for _, e := range d.erasures() {
		if time.Duration(d.cluster.Clock.Now()-e.Time) >= options.SweepAfter {
			erased, overdue = e.Index, e.Index
		} else if e.Index <= applied {
			erased = e.Index
		}
	}
	for _, s := range log.Segments() {
		age := time.Since(s.Begun).Abs()
		switch {
		// INVARIANT(log-forgets-too): What has left the store does not live on in a log that stays short.
		case (age < options.SweepAfter || s.First > applied) && s.First > erased:
			return through
		case s.Ended && s.Last <= d.replica.Store.Durable().Index && (s.Last <= applied || s.First <= overdue):
			through = s.Last
		case !s.Ended && age >= options.Soon() && d.freeBytes.Load() > 2*d.logBytes/segmentsPerLog:
			_ = log.EndSegment() // Its failure stops the node.
		case s.Last == log.Last() && d.cluster.IsLeader():
			// A new leader's first entry is never applied, and so can be cut only with a later one.
			if last, err := log.Entry(s.Last); err == nil && last.Type == raft.LogNoop {
				d.proposeNote()
			}
		}
	}
	return through
}

// erasures returns those whose bytes may still be on this node's disk, oldest first.
func (d *diskKeeper) erasures() []store.Erasure {
	first := d.replica.Store.Durable().Index + 1
	if segments := d.replica.Log.Segments(); len(segments) > 0 {
		first = segments[0].First
	}
	return d.replica.Store.Erasures(first)
}

func (d *diskKeeper) appliedByAll() uint64 {
	applied := d.replica.Index.Load()
	for _, s := range d.cluster.Members() {
		if heard, ok := d.cluster.LastReport(s.ID); ok {
			applied = min(applied, heard.Applied)
		} else {
			return 0
		}
	}
	return applied
}

// cutLog drops applied entries.
func (d *diskKeeper) cutLog(through uint64) error {
	// INVARIANT(cut-follows-checkpoint): The log is the only durable copy of what is not in a
	// checkpoint.
	if d.replica.Store.Durable().Index < through {
		if err := d.replica.Store.Checkpoint(); err != nil {
			return fmt.Errorf("write a checkpoint: %w", err)
		}
	}
	return d.replica.Log.Cut(through)
}
