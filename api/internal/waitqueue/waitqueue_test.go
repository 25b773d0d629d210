package waitqueue_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/api/internal/waitqueue"
)

func TestWorkWakesTwoOfTheParkedWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var set waitqueue.Set[string]
		var awake atomic.Int32
		watcher := set.Join("jobs")
		for range 10 {
			w := set.Join("jobs")
			go func() {
				w.Park(t.Context(), time.Now().Add(time.Hour))
				awake.Add(1)
			}()
		}
		if synctest.Wait(); awake.Load() != 0 {
			t.Fatalf("%d wait beside the watcher", awake.Load())
		}
		watcher.Leave(true)
		if synctest.Wait(); awake.Load() != 2 {
			t.Errorf("%d woke", awake.Load())
		}
	})
}
