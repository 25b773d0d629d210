package raftnode

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

const (
	compareEvery = 500 * time.Millisecond
	// tieWait is how long a tie waits for a member that has yet to apply the entry.
	tieWait = 3 * time.Second
	// firstToCompare is the first version whose keyload answers KindChecksums.
	firstToCompare = 2
)

var errOutvoted = fmt.Errorf("%w: this node's data differs from the majority's, and it serves none until its folder is replaced", ErrUnavailable)

// CheckReplica returns an error that matches ErrUnavailable if this node's state is known to be wrong.
func (n *Node) CheckReplica() error {
	// INVARIANT(outvoted-replica-serves-nothing): A state that a majority contradicts is shown to nobody.
	if n.divergence.finding().Outvoted {
		return errOutvoted
	}
	return nil
}

// divergenceCheck compares what this replica has decided with what the others have, outside the log.
// Each replica judges itself, and by the majority, since the one that is wrong may be the leader.
type divergenceCheck struct {
	cluster *membership.Cluster
	replica *replica.Replica

	next      uint64 // The first entry that no other member has confirmed.
	tiedSince time.Time
}

// witness is another member's answer.
type witness struct {
	replica.Checksums
	// diverged is the entry from which on its word does not count, or 0.
	diverged uint64
}

// answer gives another member the checksums that it asks for.
func (d *divergenceCheck) answer(request peer.Request) ([]byte, error) {
	r := varint.NewReader(request.Body)
	return d.replica.Checksums.Between(r.Number(), r.Number()).Append(nil), r.End()
}

func (d *divergenceCheck) step(ctx context.Context) {
	if d.finding().Index == 0 {
		d.compare(ctx)
	} else {
		d.review(ctx)
	}
	found := d.finding()
	if found.Index == 0 {
		return
	}
	d.cluster.Logger.Lasting(slog.LevelError, "this replica has decided an entry otherwise than other members, so its data differs from theirs; "+
		"run cluster verify, replace the folder of the member that stands alone, and report it as a bug", "entry", found.Index)
	// INVARIANT(diverged-leader-steps-down): A replica that differs does not go on answering for all.
	if d.cluster.IsLeader() {
		_ = d.cluster.HandOver(func(id raft.ServerID) bool { // The next step tries again.
			h, ok := d.cluster.Directory.Get(id)
			return ok && h.Diverged == 0
		})
	}
}

func (d *divergenceCheck) finding() raftlog.Divergence {
	return d.replica.Log.Stable().Get().Divergence
}

// compare looks at the entries that have been applied since the last call.
func (d *divergenceCheck) compare(ctx context.Context) {
	end := d.replica.Index.Load() + 1
	witnesses := d.ask(ctx, d.replica.Checksums.Between(d.next, 0).First, end)
	if len(witnesses) == 0 {
		return
	}
	own := d.replica.Checksums.Between(d.next, end)
	for i, sum := range own.Sums {
		index := own.First + uint64(i)
		switch agree, differ, behind := tally(witnesses, index, sum); {
		case agree+differ == 0:
		// INVARIANT(divergence-is-noticed): A replica that differs says so, unless it is with the majority.
		case differ <= agree:
			d.next, d.tiedSince = index+1, time.Time{}
		case differ-agree <= behind && d.awaitsTieBreak():
			return
		default:
			d.record(raftlog.Divergence{Index: index, Checksum: sum, Dissenters: differ, Outvoted: d.outvoted(witnesses, index, sum)})
			return
		}
	}
}

func (d *divergenceCheck) awaitsTieBreak() bool {
	if d.tiedSince.IsZero() {
		d.tiedSince = time.Now()
	}
	return time.Since(d.tiedSince) < tieWait
}

// review settles a finding once members that were away at the time have taken a side.
func (d *divergenceCheck) review(ctx context.Context) {
	found := d.finding()
	witnesses := d.ask(ctx, found.Index, found.Index+1)
	if agree, _, _ := tally(witnesses, found.Index, found.Checksum); agree >= found.Dissenters {
		d.next = found.Index + 1
		d.record(raftlog.Divergence{})
		d.cluster.Logger.Info("this replica turns out to have decided as the majority did", "entry", found.Index)
	} else if !found.Outvoted && d.outvoted(witnesses, found.Index, found.Checksum) {
		found.Outvoted = true
		d.record(found)
	}
}

// outvoted reports whether a majority has one other checksum for an entry. That is never so of a majority
// itself, so no disagreement stops the cluster's reads.
func (d *divergenceCheck) outvoted(witnesses []witness, index, own uint64) bool {
	quorum := membership.Quorum(d.cluster.Members().Voters())
	return slices.ContainsFunc(witnesses, func(w witness) bool {
		if index < w.First || index >= w.End() || w.Sums[index-w.First] == own {
			return false
		}
		agree, _, _ := tally(witnesses, index, w.Sums[index-w.First])
		return agree >= quorum
	})
}

func (d *divergenceCheck) record(found raftlog.Divergence) {
	d.replica.Log.Stable().Update(func(r *raftlog.Record) {
		if r.Divergence = found; found.Index <= r.Installed { // A snapshot has just replaced what differed.
			r.Divergence = raftlog.Divergence{}
		}
	})
}

// ask returns the checksums that the other members have for a range of entries.
func (d *divergenceCheck) ask(ctx context.Context, from, end uint64) []witness {
	if from >= end {
		return nil
	}
	c, members := d.cluster, d.cluster.Members()
	witnesses := make([]witness, len(members))
	members.Each(func(i int, id raft.ServerID) {
		if h, ok := c.Directory.Get(id); ok && id != c.ID && h.Fresh() && h.MaxVersion >= firstToCompare {
			reply, err := c.Network.Call(ctx, c.Locate(id), peer.KindChecksums, peer.CallTimeout, varint.Append(nil, from, end))
			if sums, malformed := replica.ParseChecksums(reply); err == nil && malformed == nil {
				witnesses[i] = witness{sums, h.Diverged}
			}
		}
	})
	return slices.DeleteFunc(witnesses, func(w witness) bool { return w.First == 0 })
}

// tally counts the witnesses that have the same checksum for an entry, another, and none yet.
func tally(witnesses []witness, index, sum uint64) (agree, differ, behind int) {
	for _, w := range witnesses {
		switch {
		case index < w.First, w.diverged != 0 && index > w.diverged:
		case index >= w.End():
			behind++
		case w.Sums[index-w.First] == sum:
			agree++
		default:
			differ++
		}
	}
	return agree, differ, behind
}
