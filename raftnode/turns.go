package raftnode

import (
	"cmp"
	"slices"
)

// turns shares the log among the classes of commands, when not all that wait fit one entry. The class
// that fills an entry, with bytes or with work, goes behind all others. So light classes stay in front
// and heavy ones take turns, and nobody has to estimate a cost.
type turns struct {
	count uint64
	last  map[uint32]uint64 // The turn that each class last ended.
}

func (t *turns) end(class uint32) {
	if t.last == nil {
		t.last = map[uint32]uint64{}
	}
	// INVARIANT(heavy-classes-take-turns): A class that has filled an entry waits for every other.
	t.count++
	t.last[class] = t.count
}

func (t *turns) order(waiting []proposal) {
	sessions := map[uint64]uint64{}
	for i := range waiting {
		p := &waiting[i]
		// INVARIANT(session-keeps-order): No command passes an earlier one of its session.
		if p.rank = t.last[p.Class]; p.Session != 0 {
			p.rank = max(p.rank, sessions[p.Session])
			sessions[p.Session] = p.rank
		}
	}
	slices.SortStableFunc(waiting, func(a, b proposal) int { return cmp.Compare(a.rank, b.rank) })
}
