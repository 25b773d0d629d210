package turns_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyload/keyload/client/internal/turns"
)

func TestTheOldestGoesFirstAndAStuckTurnLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q turns.Queues
		stuck, start := q.Contender(), time.Now()
		_ = stuck.Wait(t.Context(), "a")
		all := []turns.Contender{q.Contender(), q.Contender(), q.Contender()}
		var order []int
		var waiting sync.WaitGroup
		for i := range slices.Backward(all) {
			waiting.Go(func() {
				defer all[i].Leave()
				_ = all[i].Wait(t.Context(), "a")
				order = append(order, i)
			})
			synctest.Wait()
		}
		impatient := q.Contender()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if !impatient.Behind("a") || impatient.Behind("b") || impatient.Wait(ctx, "a") == nil {
			t.Error("the youngest did not wait")
		}
		impatient.Leave()
		waiting.Wait()
		if !slices.Equal(order, []int{0, 1, 2}) || time.Since(start) != time.Second || stuck.Contended() {
			t.Errorf("the order was %v, after %v", order, time.Since(start))
		}
	})
}
