package raftnode

import "time"

// maxBlink is the longest gap between two looks that does not count as a pause of the process.
const maxBlink = 2 * time.Second

// vigil measures how long the watchdog has run without a break.
type vigil struct{ since, last time.Time }

func (v *vigil) look(now time.Time) time.Duration {
	// INVARIANT(pause-is-no-hang): A write that lasted because the whole process stood still, as in
	// a suspended virtual machine, is not blamed on the disk.
	if now.Sub(v.last) > maxBlink {
		v.since = now
	}
	v.last = now
	return now.Sub(v.since)
}
