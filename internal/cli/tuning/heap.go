package tuning

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	growthPercent = 400
	budget        = 448 << 20
)

// tuneHeap spends memory to save CPU, within a heap of 512 MiB. It does nothing if the user has set
// GOGC or GOMEMLIMIT.
func tuneHeap() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(growthPercent)
	debug.SetMemoryLimit(budget)
	go func() {
		// A limit below what is live would keep the collector running without pause.
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for range time.Tick(time.Second) {
			metrics.Read(live)
			debug.SetMemoryLimit(max(budget, int64(live[0].Value.Uint64())*3/2))
		}
	}()
}
