package watch_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/internal/watch"
)

func TestSignalBetweenSubscribingAndWaitingIsKept(t *testing.T) {
	var hub watch.Hub
	ticket := hub.Subscribe()
	hub.Signal(1, 1, 1)
	if !hub.Wait(t.Context(), ticket, []watch.Topic{2, 1}, time.Millisecond) {
		t.Error("the signal was lost")
	}
	if hub.Wait(t.Context(), hub.Subscribe(), []watch.Topic{1}, time.Millisecond) {
		t.Error("duplicate signals did not coalesce")
	}
}

func TestOnlyTheWaitersOfATopicWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub watch.Hub
		var woken [3]bool
		for topic := range woken {
			go func() {
				woken[topic] = hub.Wait(t.Context(), hub.Subscribe(), []watch.Topic{watch.Topic(topic)}, time.Hour)
			}()
		}
		synctest.Wait()
		hub.Signal(1)
		time.Sleep(2 * time.Hour)
		synctest.Wait()
		if woken != [3]bool{false, true, false} {
			t.Errorf("woken: %v", woken)
		}
	})
}
