package archive

import (
	"math"
	"time"

	"github.com/keyload/keyload/archive/internal/layout"
)

func lastSeen(h layout.Head) time.Time {
	if h.Seen.Before(h.Began) {
		return h.Began
	}
	return h.Seen
}

// succeeds reports whether an incarnation took the place of another of its cluster. One that ran beside
// it, as in a drill, did not.
func succeeds(later, earlier layout.Head) bool {
	return len(later.Lineage) > 0 && len(earlier.Lineage) > 0 && later.Lineage[0] == earlier.Lineage[0] && later.Began.After(lastSeen(earlier))
}

// sharedThrough returns the last position that two incarnations of a cluster are known to have in common.
func sharedThrough(a, b layout.Head) uint64 {
	common, shared := 0, uint64(math.MaxUint64)
	for common < min(len(a.Lineage), len(b.Lineage)) && a.Lineage[common] == b.Lineage[common] {
		common++
	}
	for _, h := range []layout.Head{a, b} {
		restores := len(h.Lineage) - common
		if restores > len(h.RestoredAt) {
			return 0
		}
		for _, position := range h.RestoredAt[len(h.RestoredAt)-restores:] {
			shared = min(shared, position)
		}
	}
	return shared
}
