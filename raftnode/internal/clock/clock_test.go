package clock_test

import (
	"testing"
	"time"

	"github.com/keyload/keyload/raftnode/internal/clock"
)

func TestAnEarlierReadingDoesNotTurnTheClockBack(t *testing.T) {
	c := clock.New(time.Now)
	c.Observe(int64(time.Hour))
	c.Observe(int64(time.Minute))
	if now := time.Duration(c.Now()); now < time.Hour {
		t.Fatalf("the time is %v", now)
	}
}

func TestAPauseStartsTheWatchdogAnew(t *testing.T) {
	var d clock.PauseDetector
	start := time.Now()
	for _, c := range []struct{ at, awake time.Duration }{{0, 0}, {1, 1}, {3, 3}, {60, 0}, {61, 1}} {
		if got := d.Tick(start.Add(c.at * time.Second)); got != c.awake*time.Second {
			t.Fatalf("at %d s it has run for %v", c.at, got)
		}
	}
}
