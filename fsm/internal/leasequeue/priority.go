package leasequeue

import "github.com/keyload/keyload/commands"

const priorities = 2*commands.MaxPriority + 1

// rank counts priorities from the highest down.
func rank(priority int32) int32 { return commands.MaxPriority - priority }

// at returns the dueOpen or dueLeased of a priority.
func (s space) at(priority int32) space {
	if priority == 0 {
		return s
	}
	return duePrioritized + 2*space(rank(priority)) + s - dueOpen
}

func (t *Table) countPriority(priority int32, n uint64) {
	if len(t.totals.Prioritized) != priorities {
		t.totals.Prioritized = make([]uint64, priorities)
	}
	t.totals.Prioritized[rank(priority)] += n
}

// eachPriority yields 0, and the other priorities that have rows.
func (t *Table) eachPriority(yield func(int32) bool) {
	if !yield(0) {
		return
	}
	for i, rows := range t.totals.Prioritized {
		if rows > 0 && !yield(commands.MaxPriority-int32(i)) {
			return
		}
	}
}

// withPriorities returns due indexes, each with those that stand in for it at other priorities.
func (t *Table) withPriorities(indexes ...space) []space {
	all := make([]space, 0, 8)
	for priority := range t.eachPriority {
		for _, index := range indexes {
			if priority == 0 || index == dueOpen || index == dueLeased {
				all = append(all, index.at(priority))
			}
		}
	}
	return all
}
