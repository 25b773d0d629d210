package peer

import (
	"slices"
	"time"
)

// recentTrips is how many round trips are kept. The shortest counts, so one slow answer changes nothing.
const recentTrips = 3

// RoundTrip is how long the node at an address has lately taken to answer what needs no work, or zero.
func (n *Network) RoundTrip(addr string) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if trips := n.trips[addr]; len(trips) > 0 {
		return slices.Min(trips)
	}
	return 0
}

func (n *Network) noteRoundTrip(addr string, began time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	trips := append(n.trips[addr], time.Since(began))
	n.trips[addr] = trips[max(len(trips)-recentTrips, 0):]
}
