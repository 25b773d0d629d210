package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keyload/keyload/jepsen/workload"
)

// disasterName is the database of a disaster's own callers.
const disasterName = "disaster"

// calmStart gives the archive's lag some commits to be measured on. Faults then follow each other too closely.
const calmStart = 3 * time.Second

// archiveSettings make bases turn over within seconds.
func archiveSettings(url string) []string {
	return []string{"KEYLOAD_ARCHIVE=" + url, "KEYLOAD_ARCHIVE_BASE_EVERY=5s"}
}

// endInDisaster takes the place of a trial's usual end. It destroys the cluster under its callers, and then ends those.
func (t *trial) endInDisaster(ctx context.Context, d *workload.Disaster, inflictFaults, endCallers func()) {
	var background sync.WaitGroup
	watching, stop := context.WithCancel(ctx)
	background.Go(func() { d.Watch(watching) })
	background.Go(func() { d.FailStore(watching, rand.New(rand.NewPCG(t.seed, 0))) })
	_ = workload.Sleep(ctx, calmStart) // An anomaly has ended it.
	inflictFaults()
	t.attempt(ctx, disasterName, settleLimit, d.Strike)
	stop()
	endCallers()
	background.Wait()

	t.attempt(ctx, disasterName, settleLimit+10*t.duration, d.Check)
	calm, overall := d.Lags()
	t.lags = fmt.Sprintf(", longest lag of the archive %.2fs, or %.2fs with the cluster's faults", calm.Seconds(), overall.Seconds())
	if t.maxLag > 0 && calm > t.maxLag && ctx.Err() == nil {
		t.history.AddAnomaly(disasterName, fmt.Errorf("with all healthy, a commit took %v to be archived", calm.Round(time.Millisecond)))
	}
}
