package kernel

import (
	"slices"
	"sync"

	"github.com/keyload/keyload/commands"
)

// scratch lends the subjects what they need only while a request or a view lasts. Allocating each
// piece would be much of the cost of a read or a write.
type scratch struct {
	slabs [lifetimes][]interface{ reclaim() } // By the index of an Arena.
	found []uint64
}

type lifetime uint8

const (
	requestLifetime lifetime = iota
	viewLifetime
	lifetimes
)

var (
	scratches = sync.Pool{New: func() any { return new(scratch) }}
	arenas    [lifetimes]int // How many have been declared.
)

// reclaim takes back all that was lent for a lifetime.
func (s *scratch) reclaim(l lifetime) {
	for _, lent := range s.slabs[l] {
		if lent != nil {
			lent.reclaim()
		}
	}
}

// Arena lends values of one type. Declare each in a package-level variable.
type Arena[T any] struct {
	lifetime lifetime
	index    int
}

// PerRequest declares an arena whose values last until the read or the command ends.
func PerRequest[T any]() Arena[T] { return newArena[T](requestLifetime) }

// PerView declares an arena whose values last until the read or the entry ends, or a command's writes
// are dropped. So they can cache what the store holds.
func PerView[T any]() Arena[T] { return newArena[T](viewLifetime) }

func newArena[T any](l lifetime) Arena[T] {
	arenas[l]++
	return Arena[T]{l, arenas[l] - 1}
}

// New returns a zero value.
func (a Arena[T]) New(v *View) *T { return a.in(v.scratch).next() }

// Shared returns the same value for as long as it lasts.
func (a Arena[T]) Shared(v *View) *T {
	s := a.in(v.scratch)
	if s.lent == 0 {
		return s.next()
	}
	return &s.slabs[0][0]
}

func (a Arena[T]) in(s *scratch) *slabs[T] {
	all := &s.slabs[a.lifetime]
	if *all == nil {
		*all = make([]interface{ reclaim() }, arenas[a.lifetime])
	}
	if (*all)[a.index] == nil {
		(*all)[a.index] = new(slabs[T])
	}
	return (*all)[a.index].(*slabs[T])
}

const (
	slabLength = 32
	keptSlabs  = 2 * commands.MaxPageItems / slabLength // What a rare request took beyond that is freed.
)

type slabs[T any] struct {
	slabs []*[slabLength]T
	lent  int
}

func (s *slabs[T]) next() *T {
	if s.lent == len(s.slabs)*slabLength {
		s.slabs = append(s.slabs, new([slabLength]T))
	}
	s.lent++
	return &s.slabs[(s.lent-1)/slabLength][(s.lent-1)%slabLength]
}

func (s *slabs[T]) reclaim() {
	for i := 0; s.lent > 0; i++ {
		used := min(s.lent, slabLength)
		clear(s.slabs[i][:used])
		s.lent -= used
	}
	if len(s.slabs) > keptSlabs {
		s.slabs = slices.Clone(s.slabs[:keptSlabs])
	}
}

var results = PerRequest[commands.Result]()

// NewResult lends an empty result.
func (tx *Txn) NewResult() *commands.Result { return results.New(&tx.View) }
