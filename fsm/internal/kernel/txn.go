package kernel

import (
	"context"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/internal/wire"
)

// Txn is a view that also writes. It serves the commands of one entry in turn.
type Txn struct {
	View
	Writes        *store.Txn
	Signals       []watch.Topic
	firstPosition uint64
	buffer        []byte
	// Later is nil, except in a restore.
	Later *Later

	// The rest is about the current command.
	changed     []*Resource
	onKeep      []func()
	idsMade     uint64
	firstRecord uint64
	NewKeyHash  []byte
	Resolved    []byte
	// NoReceipt is set by a handler that found nothing to hand out. Its writes stay.
	NoReceipt bool
}

// Begin starts on an entry, and keeps only the memory of the last.
func (tx *Txn) Begin(callers *CallerCache, writes *store.Txn, version uint32, now time.Time) {
	*tx = Txn{Writes: writes, Signals: tx.Signals[:0], buffer: tx.buffer}
	tx.View.Begin(context.Background(), callers, writes, version, now)
	tx.firstPosition = tx.Position
}

// Finish follows the entry's last command.
func (tx *Txn) Finish() {
	if tx.Position != tx.firstPosition {
		tx.Save(PositionKey, &statepb.Counter{Value: tx.Position})
		tx.Writes.Keep()
	}
	tx.Signal(AnyChange)
}

// BeginCommand starts on a command.
func (tx *Txn) BeginCommand(command *statepb.Command) {
	tx.scratch.reclaim(requestLifetime)
	tx.request = request{Needs: tx.Needs[:0]}
	tx.firstRecord = tx.Writes.Records()
	tx.idsMade, tx.NewKeyHash, tx.Resolved, tx.NoReceipt = 0, command.NewKeyHash, command.Resolved, false
}

// What counts as much as one row, in the load of an entry.
const (
	bytesPerRow  = 1 << 10
	visitsPerRow = 4
)

// CommandLoad is the work of the current command, in rows. A command that writes a few records counts as
// nothing: the size of an entry bounds the number of those.
func (tx *Txn) CommandLoad() int {
	const few = 8
	return tx.Work + tx.workBytes/bytesPerRow + tx.visits/visitsPerRow + max(int(tx.Writes.Records()-tx.firstRecord)-few, 0)
}

// A Flusher holds writes in memory.
type Flusher interface{ Flush() error }

// FlushOnKeep has the writes that f holds made before the current command's are kept.
func (v *View) FlushOnKeep(f Flusher) { v.loaded.unflushed = append(v.loaded.unflushed, f) }

// Keep makes the current command's writes part of the entry's.
func (tx *Txn) Keep() {
	tx.flush()
	tx.Writes.Keep()
	for _, note := range tx.onKeep {
		note()
	}
	tx.onKeep = nil
}

func (tx *Txn) flush() {
	for _, buffered := range tx.loaded.unflushed {
		tx.Fail(buffered.Flush())
	}
	tx.loaded.unflushed = tx.loaded.unflushed[:0]
	tx.saveChanged()
}

// Drop undoes the current command's writes, and forgets whatever it may have changed in memory.
func (tx *Txn) Drop() {
	tx.Writes.Drop()
	// INVARIANT(refused-erase-is-not-repeated): A restore repeats only what took effect.
	tx.onKeep = nil
	tx.forgetLoaded()
}

func (tx *Txn) forgetLoaded() {
	tx.loaded, tx.changed = loaded{}, tx.changed[:0]
	tx.scratch.reclaim(viewLifetime)
}

// Save writes a table entry.
func (tx *Txn) Save(k Key, value commands.Message) { tx.Writes.Put(k, tx.Encode(nil, value)) }

// SaveCluster stores tx.cluster. Only a command that can no longer be refused may change that.
func (tx *Txn) SaveCluster() {
	tx.Save(ClusterKey, tx.Cluster)
	tx.Signal(AccessChange)
}

// DeleteUnder deletes the first keys that start with prefix, up to a limit, and returns their number.
func (tx *Txn) DeleteUnder(prefix Key, limit int) int {
	var keys []Key
	tx.Scan(prefix, func(rest, _ []byte) bool {
		if len(keys) == limit {
			return false
		}
		keys = append(keys, slices.Concat(prefix, rest))
		return true
	})
	tx.Visit(visitsPerRow * len(keys))
	for _, k := range keys {
		tx.Writes.Delete(k)
	}
	return len(keys)
}

// Encode returns prefix and value in a buffer that the next call reuses.
func (tx *Txn) Encode(prefix []byte, value commands.Message) []byte {
	tx.buffer = wire.AppendMessage(append(tx.buffer[:0], prefix...), value)
	return tx.buffer
}

// NewNumber returns a number that nothing else in the cluster has had.
func (tx *Txn) NewNumber() uint64 {
	var last statepb.Counter
	tx.Load(numberKey, &last)
	last.Value++
	tx.Save(numberKey, &last)
	return last.Value
}

// Incomplete says of an empty reply that the budget ended the search, if it did.
func (tx *Txn) Incomplete(exhausted bool) *bool {
	if tx.NoReceipt && (exhausted || tx.Work > commands.MaxWork || tx.workBytes > commands.MaxWorkBytes) {
		return new(true)
	}
	return nil
}
