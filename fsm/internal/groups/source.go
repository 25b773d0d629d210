package groups

import (
	"encoding/binary"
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

// window is how far beyond an event that it passes over a receive can take others. One receive has the
// budget to read all of it.
const window = 8192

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
	// lagsInSequence says that the offset has moved past an event that was not read for its sequence.
	lagsInSequence bool

	// A read is of the events that the receive still wants, and after the first of at least minRead. One
	// that makes rows rarely needs more than its first, and counts none as wanted after that.
	wanted         int
	packs, hasRead bool
	ahead          []outline // from position on
	memory         *sourceMemory
}

const minRead, hashBytes = 16, 4

// An outline is what a receive needs of an event. One that is taken or held may have only its position.
type outline struct {
	leasequeue.Item
	position              uint64
	purged, leftOut, held bool
}

// sourceMemory has room for the first read of a receive.
type sourceMemory [commands.MaxPageItems]outline

var sourceMemories = sync.Pool{New: func() any { return new(sourceMemory) }}

// newEventSource returns a source that the caller finishes.
func newEventSource(v *kernel.View, g *Group, t delivery.Table, wanted int, packs bool) *eventSource {
	at := g.place.Offset.Position
	return &eventSource{
		view: v, group: g, table: t, start: at, position: at, taken: g.taken(),
		wanted: wanted, packs: packs, memory: sourceMemories.Get().(*sourceMemory),
	}
}

func (in *eventSource) isTaken(position uint64) bool {
	return in.taken.Bit(int(position-in.start)) != 0
}

// Peek implements leasequeue.Source. It passes the events that the group leaves out.
func (in *eventSource) Peek(stillHeld func(keyHash uint32) bool) (*leasequeue.Item, error) {
	for !in.table.Exhausted() && !in.WindowFull() && in.readAhead(stillHeld) {
		switch e := &in.ahead[0]; {
		// INVARIANT(taken-events-stay-taken): An event beyond one that waits is handed out only once.
		case in.isTaken(in.position):
			in.pass()
		case e.held:
			in.step()
		case e.purged || e.leftOut:
			in.table.Work++
			in.pass()
		default:
			return &e.Item, in.view.Err
		}
	}
	return nil, in.view.Err
}

// Advance implements leasequeue.Source.
func (in *eventSource) Advance() {
	in.wanted--
	in.pass()
}

// pass is done with the next event for good.
func (in *eventSource) pass() {
	place := in.group.place
	// INVARIANT(offset-waits-for-passed-events): An event that was passed over stays unread, and pinned.
	if offset, e := place.Offset, &in.ahead[0]; in.position == offset.Position {
		place.Passed = place.Passed[min(hashBytes*(e.position-in.position), uint64(len(place.Passed))):]
		streams.AdvancePast(offset, e.position, e.ID, e.purged)
		if in.moved, in.lagsInSequence = true, e.ID == 0 && !e.purged; e.purged { // It may stand for any number of positions, which need no bits.
			in.taken, in.start = in.taken.Rsh(in.taken, uint(e.position-in.start)), e.position
		}
	} else if !e.purged && !in.isTaken(in.position) {
		in.taken.SetBit(in.taken, int(in.position-in.start), 1)
		in.moved = true
	}
	in.step()
}

func (in *eventSource) step() { in.position, in.ahead = in.ahead[0].position, in.ahead[1:] }

// PassOver implements leasequeue.Source.
func (in *eventSource) PassOver(keyHash uint32) {
	place := in.group.place
	if in.group.definition.Source.Stream != "" { // All the rest has the same key.
		in.position, in.ahead = in.group.History.Length, nil
		return
	}
	if in.passedHash(in.position) != keyHash {
		at := hashBytes * int(in.position-place.Offset.Position)
		place.Passed = append(place.Passed, make([]byte, max(at+hashBytes-len(place.Passed), 0))...)
		binary.LittleEndian.PutUint32(place.Passed[at:], keyHash)
		in.moved = true
	}
	in.step()
}

// passedHash is zero unless the event after a position was passed over.
func (in *eventSource) passedHash(position uint64) uint32 {
	place := in.group.place
	if at := hashBytes * (position - place.Offset.Position); at < uint64(len(place.Passed)) {
		return binary.LittleEndian.Uint32(place.Passed[at:])
	}
	return 0
}

// WindowFull implements leasequeue.Source.
func (in *eventSource) WindowFull() bool {
	return in.position-in.group.place.Offset.Position >= window && in.position < in.group.History.Length
}

// Rewind implements leasequeue.Source.
func (in *eventSource) Rewind() { in.position, in.ahead = in.group.place.Offset.Position, nil }

// Seen implements leasequeue.Source.
func (in *eventSource) Seen() uint64 { return in.position }

func (in *eventSource) readAhead(stillHeld func(uint32) bool) bool {
	if len(in.ahead) > 0 {
		return true
	}
	v, g, most, bytes := in.view, in.group, in.wanted, 0
	if in.hasRead {
		most = max(most, minRead)
	}
	if in.hasRead = true; !in.packs {
		in.wanted = 0
	}
	var keys strings.Builder // One allocation holds many.
	outlineOf := func(e *streams.Event) outline {
		key := g.keyOf(e)
		if keys.Cap()-keys.Len() < len(key) {
			keys.Reset()
			keys.Grow(max(len(key), 4*most))
		}
		keys.WriteString(key)
		bytes += e.Size
		item := leasequeue.Item{ID: e.Sequence, Ref: e.Record, Size: streams.EventSize(g.Resource, e), Key: keys.String()[keys.Len()-len(key):], Due: e.CommitTime}
		return outline{Item: item, position: e.Position, purged: e.Purged(), leftOut: g.leavesOut(e)}
	}
	in.ahead = in.memory[:0]
	if unknown := in.outlineSeen(most, stillHeld); len(in.ahead) > 0 {
		streams.SkimAt(v, g.History, unknown, func(e *streams.Event) bool {
			at := e.Position - 1 - in.position
			if bytes >= commands.MaxPayloadBytes || !v.Spend(e.Size) {
				in.ahead = in.ahead[:at]
				return false
			}
			in.ahead[at] = outlineOf(e)
			return true
		})
		return len(in.ahead) > 0 && v.Err == nil
	}
	streams.WalkOn(v, g.History.Expecting(most).Skimmed(), in.position, func(e *streams.Event) bool {
		if !v.Spend(e.Size) {
			return false
		}
		in.ahead = append(in.ahead, outlineOf(e))
		return len(in.ahead) < most && bytes < commands.MaxPayloadBytes
	})
	return len(in.ahead) > 0
}

// outlineSeen fills ahead with what earlier receives have taken or passed over, as far as that is known
// without reading it again. It returns the positions of the events that must be read.
func (in *eventSource) outlineSeen(most int, stillHeld func(uint32) bool) (unknown []uint64) {
	place := in.group.place
	seen := max(in.start+uint64(in.taken.BitLen()), place.Offset.Position+uint64(len(place.Passed)/hashBytes))
	if in.position >= seen || !in.group.History.IsWholeAfter(in.position) {
		return nil
	}
	for at := in.position; at < seen && len(in.ahead) < cap(in.ahead) && len(unknown) < most; at++ {
		e := outline{position: at + 1}
		if !in.isTaken(at) {
			// INVARIANT(free-keys-are-read-again): An event stays unread only while its key is with a worker.
			if hash := in.passedHash(at); hash != 0 && stillHeld(hash) {
				e.held = true
			} else {
				unknown = append(unknown, e.position)
			}
		}
		in.ahead = append(in.ahead, e)
	}
	in.view.Visit(len(in.ahead))
	return unknown
}

// finish stores how far the group has come.
func (in *eventSource) finish(tx *kernel.Txn) {
	g, offset := in.group, in.group.place.Offset
	// What is left out or taken after the last delivery need not wait for another receive.
	if len(g.definition.Source.Types) > 0 || len(g.place.Taken) > 0 {
		_, err := in.Peek(func(uint32) bool { return false })
		tx.Fail(err)
	}
	sourceMemories.Put(in.memory)
	// INVARIANT(offset-knows-its-sequence): A checkpoint also passes the events that were taken ahead of the offset.
	if in.lagsInSequence {
		if e := streams.EventAt(in.view, g.History, offset.Position); e != nil {
			offset.Sequence = max(offset.Sequence, e.Sequence)
		}
	}
	if in.moved {
		g.place.Taken = in.taken.Rsh(in.taken, uint(offset.Position-in.start)).Bytes()
		g.savePlace(tx)
	}
}
