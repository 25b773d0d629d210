package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/jepsen/nemesis"
)

func binary(t *testing.T, tags ...string) string {
	t.Helper()
	path, err := testbinary.Build(tags...)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// hold runs a trial, which must find no anomaly, and gives its report.
func hold(t *testing.T, tr trial) string {
	t.Helper()
	t.Parallel()
	tr.binary, tr.dir, tr.rate = binary(t, "faults"), t.TempDir(), defaultRate
	if err := tr.run(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, a := range tr.history.Anomalies() {
		t.Errorf("anomaly in %s at %s: %s", a.Source, a.At, a.Text)
	}
	for _, e := range tr.history.Episodes() {
		t.Logf("at %s: %s", e.Start, strings.Join(e.Notes, "; "))
	}
	t.Log(tr.summary())
	report, err := os.ReadFile(filepath.Join(tr.dir, "report.html"))
	if err != nil {
		t.Fatal(err)
	}
	return string(report)
}

func TestMixedFaults(t *testing.T) {
	report := hold(t, trial{seed: 1, duration: 15 * time.Second, workloads: allWorkloads(), faults: nemesis.Names()})
	for _, want := range []string{"no anomaly", `<rect class="fault"`, `<path class="series0" d="M`} {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}

func TestTheArchiveOutlivesEveryDisk(t *testing.T) {
	hold(t, trial{seed: 1, duration: 4 * time.Second, workloads: []string{"queue"}, faults: []string{"kill", "partition"}, disaster: true})
}

func TestRetriesAndClaimsUnderContention(t *testing.T) {
	hold(t, trial{seed: 1, duration: 2 * time.Second, workloads: []string{"retry", "queue"}})
}

func TestAnExpiringIDNeverRunsTwice(t *testing.T) {
	hold(t, trial{seed: 1, duration: 12 * time.Second, workloads: []string{"expiring"}, faults: []string{"kill", "clock", "partition"}})
}

func TestNoTickIsDoubledOrLostAndNoLimitIsPassed(t *testing.T) {
	hold(t, trial{seed: 1, duration: 5 * time.Second, workloads: []string{"schedules", "limits", "group"}, faults: []string{"kill", "clock"}})
}

func TestRacingTransactionsBreakNoRule(t *testing.T) {
	hold(t, trial{seed: 1, duration: 5 * time.Second, workloads: []string{"enrol"}, faults: []string{"kill"}})
}

func TestAProjectionEqualsACount(t *testing.T) {
	hold(t, trial{seed: 1, duration: 3 * time.Second, workloads: []string{"project"}, faults: []string{"kill"}})
}

func TestCutOffNodeServesNoStaleRead(t *testing.T) {
	hold(t, trial{seed: 1, duration: time.Second, workloads: []string{"linearizable"}, faults: []string{"partition"}})
}

func TestEmptiedNodeElectsNobody(t *testing.T) {
	hold(t, trial{seed: 1, duration: time.Second, workloads: []string{"linearizable", "transfer"}, faults: []string{"wipe"}})
}

func TestReleaseBinaryHasNoFaultHooks(t *testing.T) {
	t.Parallel()
	for tags, want := range map[string]bool{"": false, "faults": true} {
		program, err := os.ReadFile(binary(t, tags))
		if err != nil {
			t.Fatal(err)
		}
		if got := bytes.Contains(program, []byte("KEYLOAD_FAULT")); got != want {
			t.Errorf("built with tags %q, the binary reads fault orders: %v", tags, got)
		}
	}
}
