package membudget_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/api/internal/membudget"
)

const mib = 1 << 20

func TestAFullRoomStillTakesSmallCallers(t *testing.T) {
	r := membudget.New(mib)
	greedy, modest := r.Open(func() {}), r.Open(func() {})
	greedy.Add(mib)
	if greedy.Fits(1) || !modest.Fits(membudget.Floor) || modest.Fits(membudget.Floor+1) {
		t.Error("only what is under the floor should fit")
	}
	greedy.Close()
	greedy.Release(mib)
	if r.Used() != 0 || !modest.Fits(mib) || modest.Fits(mib+1) {
		t.Errorf("%d bytes are used after closing", r.Used())
	}
}

func TestTheLargestStalledAccountsAreEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := membudget.New(16 * mib)
		var evicted []string
		open := func(name string, held int) *membudget.Account {
			a := r.Open(func() { evicted = append(evicted, name) })
			a.Add(held)
			return a
		}
		busy, stalled, newcomer := open("busy", 7*mib), open("stalled", 6*mib), open("newcomer", 0)
		open("smaller", 3*mib)
		open("tiny", membudget.Floor)
		if newcomer.Fits(mib) {
			t.Fatal("an account was evicted before anyone had stalled")
		}
		time.Sleep(3 * time.Second)
		busy.Release(1)
		stalled.Add(1) // A trickle is no progress.
		if !newcomer.Fits(mib) || !slices.Equal(evicted, []string{"stalled"}) || r.Evictions() != 1 {
			t.Fatalf("evicted %q", evicted)
		}
	})
}

func TestAwaitEndsWithRoomOrEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := membudget.New(4 * mib)
		small, large := r.Open(func() {}), r.Open(func() {})
		small.Add(2 * mib)
		large.Add(3 * mib)
		go func() {
			time.Sleep(time.Second)
			large.Release(mib)
		}()
		if !small.Await() {
			t.Error("the wait did not end with the release")
		}
		if large.Add(9 * mib); large.Await() {
			t.Error("an account larger than the budget was let through")
		}
	})
}

func TestLargeMessagesThatArriveTogetherAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := membudget.New(32 * mib)
		time.AfterFunc(time.Second, func() {
			for range 100 {
				r.Open(func() {}).Add(50 << 10)
			}
		})
		var senders sync.WaitGroup
		for range 20 {
			a := r.Open(func() { t.Error("a sender was evicted") })
			senders.Go(func() {
				for piece := 0; piece < 128 && a.AwaitIntake(9*mib); piece++ {
					if a.Add(64 << 10); r.Used() > 40*mib {
						t.Errorf("%d bytes are held", r.Used())
					}
					time.Sleep(2 * time.Millisecond)
				}
				a.EndTurn()
				time.Sleep(200 * time.Millisecond)
				a.Close()
			})
		}
		senders.Wait()
	})
}
