package groups

import (
	"math/big"
	"math/bits"
	"slices"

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

	// start is the position of the offset when the receive began, and the bits of taken count from there.
	start, position uint64
	taken           *big.Int
	moved           bool

	readSize int
	ahead    []*streams.Event // from position on
	next     leasequeue.Item  // for the first of them, if its ID is set
}

func newEventSource(v *kernel.View, g *Group, t delivery.Table, wanted int) *eventSource {
	at := g.place.Offset.Position
	return &eventSource{view: v, group: g, table: t, start: at, position: at, taken: g.taken(), readSize: wanted}
}

// Peek implements leasequeue.Source. It passes the events that the group leaves out.
func (in *eventSource) Peek() (*leasequeue.Item, error) {
	for g := in.group; in.next.ID == 0; {
		if in.table.Exhausted() || in.WindowFull() || !in.readAhead() {
			return nil, in.view.Err
		}
		switch e := in.ahead[0]; {
		// INVARIANT(taken-events-stay-taken): An event beyond one that waits is handed out only once.
		case in.taken.Bit(int(in.position-in.start)) != 0:
			in.Advance()
		case e.Purged() || g.leavesOut(e):
			in.table.Work++
			in.Advance()
		default:
			in.next = leasequeue.Item{ID: e.Sequence, Ref: e.Record, Size: streams.EventSize(g.Resource, e), Key: g.keyOf(e), Due: e.CommitTime}
		}
	}
	return &in.next, in.view.Err
}

// Advance implements leasequeue.Source.
func (in *eventSource) Advance() {
	// INVARIANT(offset-waits-for-passed-events): An event that was passed over stays unread, and pinned.
	if offset, e := in.group.place.Offset, in.ahead[0]; in.position == offset.Position {
		streams.Advance(offset, e)
		in.moved = true
	} else if bit := int(in.position - in.start); !e.Purged() && in.taken.Bit(bit) == 0 {
		in.taken.SetBit(in.taken, bit, 1)
		in.moved = true
	}
	in.position, in.ahead, in.next.ID = in.position+1, in.ahead[1:], 0
}

// PassOver implements leasequeue.Source.
func (in *eventSource) PassOver() {
	in.position, in.ahead, in.next.ID = in.position+1, in.ahead[1:], 0
	if in.group.definition.Source.Stream != "" { // All the rest has the same key.
		in.position, in.ahead = in.group.History.Length, nil
	}
}

// WindowFull implements leasequeue.Source.
func (in *eventSource) WindowFull() bool {
	return in.position-in.group.place.Offset.Position >= window && in.position < in.group.History.Length
}

// Rewind implements leasequeue.Source.
func (in *eventSource) Rewind() {
	in.position, in.ahead, in.next.ID = in.group.place.Offset.Position, nil, 0
}

// Seen implements leasequeue.Source.
func (in *eventSource) Seen() uint64 { return in.position }

func (in *eventSource) readAhead() bool {
	if v, g := in.view, in.group; len(in.ahead) == 0 {
		bytes := 0
		streams.Walk(v, g.History.Expecting(in.readSize), in.position, g.History.Length, false, func(e *streams.Event) bool {
			if !v.Spend(e.Size) {
				return false
			}
			in.ahead, bytes = append(in.ahead, e), bytes+e.Size
			return len(in.ahead) < in.readSize && bytes < commands.MaxPayloadBytes
		})
		in.readSize = 16 // The first read usually fills the receive, and what is read in vain is read again.
	}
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
	if in.moved {
		g.place.Taken = in.taken.Rsh(in.taken, uint(g.place.Offset.Position-in.start)).Bytes()
		g.savePlace(tx)
	}
}
