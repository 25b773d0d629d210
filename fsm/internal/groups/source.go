package groups

import (
	"math/big"
	"math/bits"
	"slices"
	"strings"
	"sync"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// window is how far beyond an event that it passes over a receive can take others.
const window = 4096

// taken has a bit for each event beyond the group's offset that it has taken or left out.
func (g *Group) taken() *big.Int { return new(big.Int).SetBytes(g.place.Taken) }

// Unread counts the retained events that the group has yet to take or leave out.
func (g *Group) Unread() uint64 {
	n := g.Subscription.Unread(g.place.Offset)
	for _, b := range g.place.Taken {
		n -= uint64(bits.OnesCount8(b))
	}
	return n
}

func (g *Group) leavesOut(e *streams.Event) bool {
	types := g.definition.Source.Types
	return len(types) > 0 && !slices.Contains(types, e.Type)
}

func (g *Group) keyOf(e *streams.Event) string {
	if g.Resource.Kind == kernel.SetKind {
		return e.Stream
	}
	return e.Key
}

// eventSource is a leasequeue.Source of the events after a group's offset. The offset stays before
// the first that is passed over.
type eventSource struct {
	view  *kernel.View
	group *Group
	table delivery.Table

	// The bits of taken count from start, which is not after the offset.
	start, position uint64
	taken           *big.Int
	moved           bool

	// The first read is of readSize events, and each later one of laterReads.
	readSize, laterReads int
	ahead                []outline // from position on
	memory               *sourceMemory
}

// An outline is what a receive needs of an event.
type outline struct {
	leasequeue.Item
	position        uint64
	purged, leftOut bool
}

// sourceMemory has room for the first read of a receive.
type sourceMemory [commands.MaxPageItems]outline

var sourceMemories = sync.Pool{New: func() any { return new(sourceMemory) }}

// newEventSource returns a source that the caller finishes.
func newEventSource(v *kernel.View, g *Group, t delivery.Table, wanted int, packs bool) *eventSource {
	at := g.place.Offset.Position
	// The first read usually fills a receive, unless that passes over events. What is read in vain is read again.
	in := &eventSource{view: v, group: g, table: t, start: at, position: at, taken: g.taken(), readSize: wanted, laterReads: 16}
	if in.memory = sourceMemories.Get().(*sourceMemory); packs {
		in.laterReads = min(max(wanted, 16), 256)
	}
	return in
}

// Peek implements leasequeue.Source. It passes the events that the group leaves out.
func (in *eventSource) Peek() (*leasequeue.Item, error) {
	for !in.table.Exhausted() && !in.WindowFull() && in.readAhead() {
		switch e := &in.ahead[0]; {
		// INVARIANT(taken-events-stay-taken): An event beyond one that waits is handed out only once.
		case in.taken.Bit(int(in.position-in.start)) != 0:
		case e.purged || e.leftOut:
			in.table.Work++
		default:
			return &e.Item, in.view.Err
		}
		in.Advance()
	}
	return nil, in.view.Err
}

// Advance implements leasequeue.Source.
func (in *eventSource) Advance() {
	// INVARIANT(offset-waits-for-passed-events): An event that was passed over stays unread, and pinned.
	if offset, e := in.group.place.Offset, &in.ahead[0]; in.position == offset.Position {
		streams.AdvancePast(offset, e.position, e.ID, e.purged)
		if in.moved = true; e.purged { // It may stand for any number of positions, which need no bits.
			in.taken, in.start = in.taken.Rsh(in.taken, uint(e.position-in.start)), e.position
		}
	} else if bit := int(in.position - in.start); !e.purged && in.taken.Bit(bit) == 0 {
		in.taken.SetBit(in.taken, bit, 1)
		in.moved = true
	}
	in.position, in.ahead = in.ahead[0].position, in.ahead[1:]
}

// PassOver implements leasequeue.Source.
func (in *eventSource) PassOver() {
	in.position, in.ahead = in.ahead[0].position, in.ahead[1:]
	if in.group.definition.Source.Stream != "" { // All the rest has the same key.
		in.position, in.ahead = in.group.History.Length, nil
	}
}

// WindowFull implements leasequeue.Source.
func (in *eventSource) WindowFull() bool {
	return in.position-in.group.place.Offset.Position >= window && in.position < in.group.History.Length
}

// Rewind implements leasequeue.Source.
func (in *eventSource) Rewind() { in.position, in.ahead = in.group.place.Offset.Position, nil }

// Seen implements leasequeue.Source.
func (in *eventSource) Seen() uint64 { return in.position }

func (in *eventSource) readAhead() bool {
	if len(in.ahead) > 0 {
		return true
	}
	v, g, bytes := in.view, in.group, 0
	var keys strings.Builder // One allocation holds many.
	in.ahead = in.memory[:0]
	streams.WalkOn(v, g.History.Expecting(in.readSize).Skimmed(), in.position, func(e *streams.Event) bool {
		if !v.Spend(e.Size) {
			return false
		}
		at := keys.Len()
		keys.WriteString(g.keyOf(e))
		item := leasequeue.Item{ID: e.Sequence, Ref: e.Record, Size: streams.EventSize(g.Resource, e), Key: keys.String()[at:], Due: e.CommitTime}
		in.ahead, bytes = append(in.ahead, outline{item, e.Position, e.Purged(), g.leavesOut(e)}), bytes+e.Size
		return len(in.ahead) < in.readSize && bytes < commands.MaxPayloadBytes
	})
	in.readSize = in.laterReads
	return len(in.ahead) > 0
}

// finish stores how far the group has come.
func (in *eventSource) finish(tx *kernel.Txn) {
	g := in.group
	// What is left out or taken after the last delivery need not wait for another receive.
	if len(g.definition.Source.Types) > 0 || len(g.place.Taken) > 0 {
		_, err := in.Peek()
		tx.Fail(err)
	}
	sourceMemories.Put(in.memory)
	if in.moved {
		g.place.Taken = in.taken.Rsh(in.taken, uint(g.place.Offset.Position-in.start)).Bytes()
		g.savePlace(tx)
	}
}
