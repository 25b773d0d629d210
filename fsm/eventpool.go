package fsm

import (
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/state"
)

// storedEvent is room for an event with all its parts.
type storedEvent struct {
	event  event
	record state.Event
	fields commands.Event
	time   timestamppb.Timestamp
}

type eventSlab [32]storedEvent

var eventSlabs = sync.Pool{New: func() any { return new(eventSlab) }}

// eventPool lends a view the room for the events that it decodes. Allocating each would be most of
// the cost of a read.
type eventPool struct {
	slabs []*eventSlab
	free  []storedEvent // of the last slab
}

func (p *eventPool) next() *storedEvent {
	if len(p.free) == 0 {
		slab := eventSlabs.Get().(*eventSlab)
		p.slabs, p.free = append(p.slabs, slab), slab[:]
	}
	room := &p.free[0]
	p.free = p.free[1:]
	return room
}

// release takes back all that was lent.
func (p *eventPool) release() {
	for _, slab := range p.slabs {
		clear(slab[:])
		eventSlabs.Put(slab)
	}
	p.slabs, p.free = p.slabs[:0], nil
}
