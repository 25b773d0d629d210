package raftnode

import (
	"testing"
	"time"
)

func TestAPauseStartsTheWatchdogAnew(t *testing.T) {
	var v vigil
	start := time.Now()
	for _, c := range []struct{ at, awake time.Duration }{{0, 0}, {1, 1}, {3, 3}, {60, 0}, {61, 1}} {
		same(t, v.look(start.Add(c.at*time.Second)), c.awake*time.Second)
	}
}
