package raftnode

import (
	"context"
	"sync"

	"github.com/hashicorp/raft"
)

// eachMember runs visit for all members at once, and waits for them.
func eachMember(m members, visit func(i int, id raft.ServerID)) {
	var visits sync.WaitGroup
	for i, s := range m {
		visits.Go(func() { visit(i, s.ID) })
	}
	visits.Wait()
}

// Status asks every member how it is. It works without a leader, and takes a second at most.
func (n *Node) Status(ctx context.Context) (Status, error) {
	asking, cancel := context.WithTimeout(ctx, freshFor)
	defer cancel()
	list := n.members().byName()
	status := Status{Members: make([]Member, len(list))}
	// What was applied here before the question is the yardstick, so a busy cluster shows no lag
	// that is only the time between two answers.
	ahead := n.applied.Load()
	if leader, ok := n.roster.get(n.reign.Load().leader); ok {
		ahead = max(ahead, leader.Applied)
	}
	eachMember(list, func(i int, id raft.ServerID) {
		applied, reachable := n.applied.Load(), true
		if id != n.id {
			_, err := n.exchange(asking, n.locate(id))
			applied, reachable = 0, err == nil
			if h, ok := n.roster.get(id); ok {
				applied = h.Applied
			}
		}
		status.Members[i] = n.describe(list[i])
		status.Members[i].Reachable, status.Members[i].Lag = reachable, ahead-min(ahead, applied)
	})
	status.Leader = nameOf(n.reign.Load().leader)
	return status, ctx.Err()
}
