package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/keyloadtest"
)

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// start runs the service at noon of the cluster's day. Its reports come on the channel.
func start(t *testing.T) (context.Context, *keyloadtest.Cluster, *service, <-chan string) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	cluster, reports := keyloadtest.StartCluster(t, 1), make(chan string, 10)
	cluster.Advance(cluster.Now().Truncate(24 * time.Hour).Add(36 * time.Hour).Sub(cluster.Now()))
	s, err := newService(ctx, cluster.Client())
	want(t, err, nil)
	ended := make(chan error)
	go func() {
		ended <- s.work(ctx, func(date string, counts day) { reports <- fmt.Sprintf("%s %+v", date, counts) })
	}()
	t.Cleanup(func() {
		stop()
		want(t, <-ended, nil)
	})
	return ctx, cluster, s, reports
}

func TestAVisit(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	want(t, run(t.Context(), keyloadtest.Start(t), &out), nil)
	if out.String() != `french: the student has too many courses
page 1: botany is paid
page 1: economics is held
page 1: drama is held
page 2: chemistry is held
page 2: algebra is held
` {
		t.Error(out.String())
	}
}

func TestBothLimitsHoldInARace(t *testing.T) {
	t.Parallel()
	ctx, _, s, _ := start(t)
	var mu sync.Mutex
	var callers sync.WaitGroup
	outcomes := map[error]int{}
	enrol := func(course, student string) {
		callers.Go(func() {
			_, err := s.enrol(ctx, "", course, student)
			mu.Lock()
			defer mu.Unlock()
			outcomes[err]++
		})
	}
	for i := range 40 {
		enrol("popular", fmt.Sprint("student-", i))
	}
	for i := range 8 {
		enrol(fmt.Sprint("course-", i), "eager")
	}
	if callers.Wait(); !maps.Equal(outcomes, map[error]int{nil: 35, errFull: 10, errTooMany: 3}) {
		t.Error(outcomes)
	}
}

func TestAnUnpaidSeatLapsesAndTheNightReportsIt(t *testing.T) {
	t.Parallel()
	ctx, cluster, s, reports := start(t)
	today := cluster.Now().Format(time.DateOnly)
	for _, student := range []string{"ada", "bo", "bo"} { // The last is a retry.
		_, err := s.enrol(ctx, "enrol-"+student, "botany", student)
		want(t, err, nil)
	}
	cluster.Advance(10 * time.Minute)
	_, err := s.pay(ctx, "", "botany", "ada")
	want(t, err, nil)

	cluster.Advance(5 * time.Minute)
	for seen := held; seen != lapsed; time.Sleep(time.Millisecond) {
		page, err := s.bookingsOf(ctx, "bo", nil, 1, "")
		if want(t, err, nil); len(page.Items) > 0 {
			seen = page.Items[0].Data.Status
		}
	}
	_, err = s.pay(ctx, "", "botany", "bo")
	want(t, err, errNotHeld)

	cluster.Advance(24 * time.Hour)
	select {
	case report := <-reports:
		if report != today+" {Held:2 Paid:1 Lapsed:1}" {
			t.Error(report)
		}
	case <-ctx.Done():
		t.Error("no report came")
	}
}
