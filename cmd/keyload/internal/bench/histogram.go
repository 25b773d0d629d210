package bench

import (
	"math"
	"sync/atomic"
	"time"
)

// Each bucket is about 1% wider than the one before.
const bucketsPerE = 100

// A histogram counts durations, in the same memory however long a run is.
type histogram [44 * bucketsPerE]atomic.Int64

func (h *histogram) add(d time.Duration) { h[int(math.Log(float64(max(d, 1)))*bucketsPerE)].Add(1) }

// quantile is in milliseconds, to two decimals.
func (h *histogram) quantile(q float64) float64 {
	var total, seen int64
	for i := range h {
		total += h[i].Load()
	}
	for i := range h {
		if seen += h[i].Load(); float64(seen) >= q*float64(total) {
			return math.Round(math.Exp((float64(i)+0.5)/bucketsPerE)/1e4) / 100
		}
	}
	return 0
}
