package raftnode

import (
	"context"

	"github.com/keyload/keyload/internal/watch"
)

// Compact has every member rewrite its files, so that none holds a byte that was erased before the
// call. It names the members that did not. They go one at a time, to leave the rest their speed.
func (n *Node) Compact(ctx context.Context) (missed []string, err error) {
	if _, err := n.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	for _, s := range n.members().byName() {
		if _, err := n.assign(ctx, s.ID, task{Compact: true}); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			n.logger.Warn("a member did not compact its files", "member", nameOf(s.ID), "error", err)
			missed = append(missed, nameOf(s.ID))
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
	n.log.EndSegment()
	_, index, err := n.propose(n.ctx, item{note: true})
	if err != nil {
		return err
	}
	if err := n.WaitApplied(n.ctx, index); err != nil {
		return err
	}
	end := n.raft.LastIndex() // The segment has ended by now.
	if err := n.WaitApplied(n.ctx, end); err != nil {
		return err
	}
	n.staging.Lock() // A snapshot on its way in may be from before the call.
	err = n.store.Compact()
	n.staging.Unlock()
	if err != nil {
		return n.advise(err)
	}
	for _, s := range n.members() { // Spare the followers a snapshot.
		watch.Poll(n.ctx, transferWait, func() bool {
			p := n.transport.Progress(s.ID)
			return !n.IsLeader() || p.Silence > freshFor || p.Matched >= end
		})
	}
	return n.cutLog(end)
}
