// Package tuning adjusts Go's runtime for a process that is all keyload's. A program that embeds
// the server or the client keeps its own settings.
package tuning

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	growthPercent = 400
	leastLimit    = 256 << 20
	headroom      = 160 << 20
)

// Apply spends a bounded amount of memory to save CPU. It does nothing if the user has set GOGC
// or GOMEMLIMIT.
func Apply() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(growthPercent)
	debug.SetMemoryLimit(leastLimit)
	go func() {
		// A limit below what is in use would keep the collector running without pause.
		used := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		for range time.Tick(time.Second / 4) {
			metrics.Read(used)
			debug.SetMemoryLimit(max(leastLimit, int64(used[0].Value.Uint64()+used[1].Value.Uint64())+headroom))
		}
	}()
}
