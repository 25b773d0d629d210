package raftnode

import (
	"context"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

// Missed is a member that did not compact.
type Missed struct{ Name, Cause string }

// Compact has every member rewrite its files, so that none holds a byte that was erased before the
// call. It says which members did not, and why. They go one at a time, to leave the rest their speed.
func (n *Node) Compact(ctx context.Context) (missed []Missed, err error) {
	if _, err := n.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	for _, s := range n.cluster.Members().ByName() {
		if _, err := n.assign(ctx, s.ID, task{Compact: true}); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			n.logger.Warn("a member did not compact its files", "member", peer.Name(s.ID), "error", err)
			missed = append(missed, Missed{peer.Name(s.ID), err.Error()})
		}
	}
	return missed, nil
}

func (n *Node) compact() error {
	n.compacting.Lock()
	defer n.compacting.Unlock()
	if _, err := n.ReadBarrier(n.ctx); err != nil {
		return err
	}
	index, err := n.proposer.note(n.ctx, "")
	if err != nil {
		return err
	}
	if err := n.WaitApplied(n.ctx, index); err != nil {
		return err
	}
	if err := n.log.EndSegment(); err != nil {
		return err
	}
	end := n.cluster.Raft.LastIndex()
	if err := n.WaitApplied(n.ctx, end); err != nil {
		return err
	}
	if err := n.replica.Compact(); err != nil {
		return advise(err, n.cfg.Dir)
	}
	for _, s := range n.cluster.Members() { // Spare the followers a snapshot.
		watch.Poll(n.ctx, membership.HandOverWait, func() bool {
			p := n.cluster.Transport.Progress(s.ID)
			return !n.IsLeader() || p.Silence > membership.FreshFor || p.Matched >= end
		})
	}
	watch.Poll(n.ctx, membership.LostAfter, func() bool { return !n.archive.awaits(end) }) // And the archive a gap.
	return n.disk.cutLog(end)
}
