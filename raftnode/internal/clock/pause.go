package clock

import "time"

// maxGap is the longest time between two ticks that does not count as a pause of the process.
const maxGap = 2 * time.Second

// PauseDetector notices that the whole process stood still, as in a suspended virtual machine.
type PauseDetector struct{ since, last time.Time }

// Tick must be called often. It returns how long the process has run without a pause.
func (d *PauseDetector) Tick(now time.Time) time.Duration {
	// INVARIANT(pause-is-no-hang): A write that lasted because of such a pause is not blamed on the disk.
	if now.Sub(d.last) > maxGap {
		d.since = now
	}
	d.last = now
	return now.Sub(d.since)
}
