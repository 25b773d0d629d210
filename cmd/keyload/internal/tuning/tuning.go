// Package tuning adjusts Go's runtime for a process that is all keyload's. A program that embeds
// the server or the client keeps its own settings.
package tuning

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/keyload/keyload/internal/fault"
)

const (
	growthPercent = 400
	leastLimit    = 256 << 20
	headroom      = 160 << 20
)

// Apply keeps Go's memory within GOMEMLIMIT, or else within the container's limit, and returns that
// bound, or 0 if there is none. Unless the user has set GOGC or GOMEMLIMIT, it also spends some memory to save CPU.
func Apply() (memoryBytes int64) {
	ceiling := debug.SetMemoryLimit(-1)
	if os.Getenv("GOMEMLIMIT") == "" {
		// The container also pays for the program's code, and for the kernel's buffers.
		if container := containerBytes(); container > 0 {
			ceiling = container / 4 * 3
		}
		if debug.SetMemoryLimit(ceiling); os.Getenv("GOGC") == "" {
			spendBelow(ceiling)
		}
	}
	if ceiling == math.MaxInt64 {
		return 0
	}
	return ceiling
}

func containerBytes() int64 {
	limit, _ := memlimit.FromCgroup() // Without a limit that can be read, it is 0.
	return fault.Tune("container-bytes", int64(min(limit, math.MaxInt64)))
}

func spendBelow(ceiling int64) {
	debug.SetGCPercent(growthPercent)
	debug.SetMemoryLimit(min(leastLimit, ceiling))
	go func() {
		// A limit below what is in use would keep the collector running without pause.
		used := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		for range time.Tick(time.Second / 4) {
			metrics.Read(used)
			debug.SetMemoryLimit(min(max(leastLimit, int64(used[0].Value.Uint64()+used[1].Value.Uint64())+headroom), ceiling))
		}
	}()
}
