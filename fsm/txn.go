package fsm

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

// txn is a view that also writes. It serves the commands of one entry in turn.
type txn struct {
	view
	writes  *store.Txn
	signals []watch.Topic
	// These spare each command some allocations.
	buffer, reply []byte
	newEvent      storedEvent
	ownReceipt    statepb.Receipt

	// The rest is about the current command.
	changed    []*resource
	idsMade    uint64
	newKeyHash []byte
	// noReceipt is set by a handler that found nothing to hand out. Its writes stay.
	noReceipt bool
}

// begin starts on an entry, and keeps only the memory of the last.
func (tx *txn) begin(m *Machine, writes *store.Txn, now time.Time) {
	*tx = txn{writes: writes, signals: tx.signals[:0], buffer: tx.buffer, reply: tx.reply}
	tx.view.begin(context.Background(), m, writes, now)
}

func (tx *txn) reset(newKeyHash []byte) {
	tx.scratch.reclaim()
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
	tx.buffer = wire.AppendMessage(append(tx.buffer[:0], prefix...), value)
	return tx.buffer
}

// newNumber returns a number that nothing else in the cluster has had.
func (tx *txn) newNumber() uint64 {
	var last statepb.Counter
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
