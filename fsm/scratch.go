package fsm

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// scratch lends a request what it needs only while it runs. Allocating each piece would be much of
// the cost of a read or a write.
type scratch struct {
	events  spares[storedEvent]
	streams spares[stream]
	results spares[commands.Result]
	rows    spares[leasequeue.Row]
	found   []uint64
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// reclaim takes back all that was lent.
func (s *scratch) reclaim() {
	s.events.reclaim()
	s.streams.reclaim()
	s.results.reclaim()
	s.rows.reclaim()
}

func (s *scratch) release() {
	s.reclaim()
	scratches.Put(s)
}

// storedEvent is room for an event with all its parts.
type storedEvent struct {
	event  event
	record statepb.Event
	fields commands.Event
	time   timestamppb.Timestamp
}

const (
	slabLength = 32
	keptSlabs  = 2 * commands.MaxPageItems / slabLength // What a rare request took beyond that is freed.
)

// spares lends zero values.
type spares[T any] struct {
	slabs []*[slabLength]T
	lent  int
}

func (s *spares[T]) next() *T {
	if s.lent == len(s.slabs)*slabLength {
		s.slabs = append(s.slabs, new([slabLength]T))
	}
	s.lent++
	return &s.slabs[(s.lent-1)/slabLength][(s.lent-1)%slabLength]
}

func (s *spares[T]) reclaim() {
	for i := 0; s.lent > 0; i++ {
		used := min(s.lent, slabLength)
		clear(s.slabs[i][:used])
		s.lent -= used
	}
	if len(s.slabs) > keptSlabs {
		s.slabs = slices.Clone(s.slabs[:keptSlabs])
	}
}
