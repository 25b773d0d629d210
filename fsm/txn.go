package fsm

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/state"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
)

// txn is a view that also writes. It serves the commands of one entry in turn.
type txn struct {
	view
	writes  *store.Txn
	buffer  []byte
	signals []watch.Topic
	// These spare each command some allocations.
	newEvent   storedEvent
	ownReceipt state.Receipt

	// The rest is about the current command.
	changed    []*resource
	idsMade    uint64
	newKeyHash []byte
	// noReceipt is set by a handler that found nothing to hand out. Its writes stay.
	noReceipt bool
}

func (m *Machine) begin(writes *store.Txn, now time.Time) *txn {
	return &txn{view: m.newView(context.Background(), writes, now), writes: writes, buffer: m.buffer, signals: m.signals[:0]}
}

func (tx *txn) reset(newKeyHash []byte) {
	tx.events.release()
	tx.request = request{needs: tx.needs[:0]}
	tx.idsMade, tx.newKeyHash, tx.noReceipt = 0, newKeyHash, false
}

// keep makes the current command's writes part of the entry's.
func (tx *txn) keep() {
	tx.flushTables()
	tx.saveChanged()
	tx.writes.Keep()
}

// drop undoes the current command's writes, and forgets whatever it may have changed in memory.
func (tx *txn) drop() {
	tx.writes.Drop()
	tx.loaded, tx.changed = loaded{}, tx.changed[:0]
}

func (tx *txn) save(k key, value commands.Message) { tx.writes.Put(k, tx.encode(nil, value)) }

// encode returns prefix and value in a buffer that the next call reuses.
func (tx *txn) encode(prefix []byte, value commands.Message) []byte {
	size := len(prefix) + value.SizeVT()
	tx.buffer = slices.Grow(tx.buffer[:0], max(size, 1))[:size]
	_, err := value.MarshalToSizedBufferVT(tx.buffer[copy(tx.buffer, prefix):])
	tx.fail(err)
	return tx.buffer
}

// newNumber returns a number that nothing else in the cluster has had.
func (tx *txn) newNumber() uint64 {
	var last state.Counter
	tx.load(numberKey, &last)
	last.Value++
	tx.save(numberKey, &last)
	return last.Value
}

// newID makes the ID of an event or a message that came without one. Nobody can have guessed it, so
// it is known to be new.
func (tx *txn) newID() string {
	tx.idsMade++
	id := uuid.UUID(append(append(make(key, 0, 64), madeID), tx.cluster.Secret...).number(tx.position).number(tx.idsMade).digest())
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80 // version 8
	return id.String()
}
