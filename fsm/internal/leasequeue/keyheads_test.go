package leasequeue_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// The chain swells and shrinks around the length of its front, while rows join and leave anywhere.
func TestALongChainKeepsItsOrder(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	type waiting struct {
		due int64
		id  uint64
	}
	var chain []waiting
	for step := range 3000 {
		if growing := step/150%2 == 0; len(chain) == 0 || growing == (random.IntN(4) > 0) {
			due := f.now - random.Int64N(50)
			at := slices.IndexFunc(append(slices.Clip(chain), waiting{due: leasequeue.Never}), func(w waiting) bool { return w.due > due })
			chain = slices.Insert(chain, at, waiting{due, f.add("k", due, 0)})
		} else {
			at := random.IntN(len(chain)) * random.IntN(2)
			row, err := f.table().Get(chain[at].id)
			check(t, err)
			check(t, f.table().Remove(row))
			chain = slices.Delete(chain, at, at+1)
		}
		var listed []waiting
		_, err := f.table().List(leasequeue.Ready, "k", leasequeue.Position{}, func(row *leasequeue.Row) (bool, error) {
			if row.Behind != (len(listed) > 0) {
				t.Fatalf("step %d: row %d of the chain is %v", step, len(listed), row)
			}
			listed = append(listed, waiting{row.Due, row.Id})
			return true, nil
		})
		if !slices.Equal(listed, chain) || err != nil {
			t.Fatalf("step %d: listed %v, %v, want %v", step, listed, err, chain)
		}
	}
}
