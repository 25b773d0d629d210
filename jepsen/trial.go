package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyload/keyload/internal/fakes3"
	"github.com/keyload/keyload/jepsen/history"
	"github.com/keyload/keyload/jepsen/nemesis"
	"github.com/keyload/keyload/jepsen/rig"
	"github.com/keyload/keyload/jepsen/workload"
)

// A trial is one run: workloads and faults on a new cluster, and then the checks.
type trial struct {
	binary, dir       string
	seed              uint64
	duration          time.Duration
	rate              float64 // Steps a second, over all actors.
	workloads, faults []string
	// disaster has the cluster archive, and ends the trial by destroying it. Unless maxLag is 0, it bounds the archive's lag.
	disaster bool
	maxLag   time.Duration

	history *history.History
	commits int
	lags    string
	abort   context.CancelFunc
}

// smallThresholds make checkpoints, new segments, cleaning, log cuts and snapshot installs happen in seconds.
var smallThresholds = map[string]int64{
	"checkpoint-bytes": 128 << 10,
	"segment-bytes":    256 << 10,
	"sweep-after":      int64(3 * time.Second),
	"log-bytes":        512 << 10,
	"hung-after":       int64(nemesis.HungAfter),
}

// settleLimit bounds each step, and each phase without faults. The checks get longer after a long run.
const settleLimit = 3 * time.Minute

// run leaves what it found in t.history, and a report in t.dir. Its error means that the trial could
// not be held.
func (t *trial) run(ctx context.Context) error {
	starting, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	config := rig.Config{Binary: t.binary, Dir: filepath.Join(t.dir, "cluster"), Nodes: 3, Tuning: smallThresholds}
	var store *fakes3.Server
	if t.disaster {
		store = fakes3.Start()
		defer store.Close()
		config.Env = archiveSettings(store.URL(disasterName))
	}
	cluster, err := rig.Start(starting, config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	t.history = history.New()
	client, err := workload.NewClient(cluster, t.history)
	if err != nil {
		return err
	}
	defer client.Close()

	live, abort := context.WithCancel(ctx)
	defer abort()
	t.abort = abort
	workloads := map[string]workload.Workload{}
	for _, name := range t.workloads {
		workloads[name] = workload.All[name](client.Session(name))
	}
	if t.disaster {
		workloads[disasterName] = workload.NewDisaster(client.Session(disasterName), store, store.URL(disasterName))
	}
	t.exercise(live, cluster, client, workloads)
	t.commits = client.Commits()
	page, err := os.Create(filepath.Join(t.dir, "report.html"))
	if err != nil {
		return err
	}
	return errors.Join(t.history.WriteReport(page, t.summary()), page.Close(), ctx.Err())
}

// attempt runs one part of the trial. The first anomaly ends all the others.
func (t *trial) attempt(ctx context.Context, source string, limit time.Duration, part func(context.Context) error) {
	if ctx.Err() != nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := part(limited); err != nil && ctx.Err() == nil {
		t.history.AddAnomaly(source, err)
		t.abort()
	}
}

type actor struct {
	workload string
	step     workload.Actor
	rng      *rand.Rand
}

func (t *trial) exercise(ctx context.Context, cluster *rig.Rig, client *workload.Client, workloads map[string]workload.Workload) {
	var actors []actor
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		t.attempt(ctx, name, settleLimit, func(ctx context.Context) error {
			steps, err := workloads[name].Start(ctx)
			for _, step := range steps {
				actors = append(actors, actor{name, step, rand.New(rand.NewPCG(t.seed, uint64(len(actors)+1)))})
			}
			return err
		})
	}
	// One round before any fault gives every check something to check.
	for _, a := range actors {
		t.attempt(ctx, a.workload, settleLimit, func(ctx context.Context) error { return a.step(ctx, a.rng) })
	}

	var running sync.WaitGroup
	steps, endSteps := context.WithCancel(ctx)
	defer endSteps()
	load, stopLoad := context.WithCancel(steps)
	defer stopLoad()
	meanPause := float64(time.Second) * float64(len(actors)) / t.rate
	for _, a := range actors {
		running.Go(func() {
			for workload.Sleep(load, time.Duration(2*a.rng.Float64()*meanPause)) == nil {
				t.attempt(steps, a.workload, settleLimit, func(ctx context.Context) error { return a.step(ctx, a.rng) })
			}
		})
	}
	faults := nemesis.Nemesis{Rig: cluster, Admin: client.Session("faults"), History: t.history, Faults: t.faults, Seed: t.seed}
	inflictFaults := func() {
		t.attempt(ctx, "faults", t.duration+settleLimit, func(ctx context.Context) error { return faults.Run(ctx, time.Now().Add(t.duration)) })
	}
	if d, ok := workloads[disasterName].(*workload.Disaster); ok {
		t.endInDisaster(ctx, d, inflictFaults, func() { endSteps(); running.Wait() })
		return
	}
	inflictFaults()
	stopLoad()
	running.Wait()

	for name, w := range workloads {
		running.Go(func() { t.attempt(ctx, name, settleLimit+t.duration, w.Check) })
	}
	running.Wait()
	t.attempt(ctx, "receipts", settleLimit+t.duration, client.CheckReceipts)
	t.attempt(ctx, "verify", settleLimit, client.Session("verify").Verify)
}

func (t *trial) summary() string {
	var faults []string
	var slowest time.Duration
	for _, e := range t.history.Episodes() {
		faults, slowest = append(faults, e.Faults...), max(slowest, e.Served-e.Healed)
	}
	kinds := slices.Compact(slices.Sorted(slices.Values(faults)))
	answered, unknown := t.history.Count(history.Answered), t.history.Count(history.Unknown)
	figures := fmt.Sprintf("seed %d, %s, %d faults of %d kinds, %d calls answered and %d unknown, %d commits decided, slowest recovery %.1fs",
		t.seed, t.duration, len(faults), len(kinds), answered, unknown, t.commits, slowest.Seconds()) + t.lags
	if anomalies := t.history.Anomalies(); len(anomalies) > 0 {
		first, _, _ := strings.Cut(anomalies[0].Text, "\n")
		return fmt.Sprintf("FAIL: %s, anomaly in %s: %.300s", figures, anomalies[0].Source, first)
	}
	return "ok: " + figures + ", no anomaly"
}
