package leasequeue

import (
	"cmp"
	"hash/crc32"
	"slices"
	"sync"
	"time"
)

// Source supplies items that are not in the table yet. They are due, in order of Due and ID, never
// expire, and come after every item of their key that the table has.
type Source interface {
	// Peek returns the next item, or nil. It is valid until the source moves. Items that were passed over
	// before may be passed over again unread, if stillHeld says so of their keys.
	Peek(stillHeld func(keyHash uint32) bool) (*Item, error)
	// Advance says that the table has taken that item.
	Advance()
	// PassOver leaves it for a later receive.
	PassOver(keyHash uint32)
	// WindowFull reports whether the source can look no further beyond what was passed over.
	WindowFull() bool
	// Rewind goes back to the first item that was passed over.
	Rewind()
	// Seen says how far the source has been read, in the measure of SourceDue.
	Seen() uint64
}

// An item whose key is with a worker will most likely be free in a moment. A receive that packs
// passes it over, since a row for it would cost many times as much.
const (
	// maxPassOver is how long after its claim a key counts as with a worker for a moment.
	maxPassOver = int64(time.Second)
	// patiencePerItem, times a receive's Max, replaces that once it has looked as far ahead as it can
	// and found nothing. Other keys so wait only for a worker that is about as fast as making rows.
	patiencePerItem = int64(25 * time.Microsecond)
)

// admission is what a receive keeps to take items from its source.
type admission struct {
	// open tells of some keys whether this receive holds all their rows, in a run that may grow.
	open  map[string]bool
	packs bool
	*packing

	patience int64
	// oldestPassed is the earliest claim that an item was passed over for, or zero.
	oldestPassed int64
	stillHeld    func(keyHash uint32) bool
}

// packing is memory that one receive leaves to the next.
type packing struct {
	holders holders
	pack    pack
}

var packings = sync.Pool{New: func() any { return new(packing) }}

func (r *receive) runWithSource() error {
	r.packing = packings.Get().(*packing)
	defer packings.Put(r.packing)
	r.pack = pack{r.pack.entries[:0], r.pack.keys[:0]}
	if err := r.holders.fill(r.Table); err != nil {
		return err
	}
	if r.Pack {
		r.patience = maxPassOver
		// A last attempt needs a row, to die with no write.
		r.packs = r.MaxAttempts != 1 && len(r.totals.Batches) < maxBatches && r.packed(0) < maxPacked
	}
	r.stillHeld = func(keyHash uint32) bool {
		b := r.holder(keyHash)
		return b != nil && r.waitsFor(b.Claimed, b.Due)
	}
	err := r.fill()
	short := patiencePerItem * int64(r.Max)
	// INVARIANT(busy-keys-hold-up-no-others): However many items wait for a slow worker, a receive gets past them.
	if err == nil && r.Source.WindowFull() && r.taken.Len() == 0 && r.oldestPassed+short <= r.now {
		r.Source.Rewind()
		r.patience, r.oldestPassed = short, 0
		err = r.fill()
	}
	if r.pack.length() > 0 {
		r.pack.entries = slices.Grow(r.pack.entries, len(r.pack.keys))
		r.taken.Batch = r.addBatch(r.pack, r.Request.Claim, r.Lease)
	}
	if r.oldestPassed != 0 && !r.Exhausted() {
		r.changed, r.totals.Stall = true, &Stall{Seen: r.Source.Seen()}
		if r.Source.WindowFull() {
			r.totals.Stall.Until = r.oldestPassed + short
		}
	}
	return err
}

// SourceDue returns when a receive may find something in a source that has items to give, up to an end.
func (t *Table) SourceDue(end uint64) int64 {
	switch stall := t.totals.Stall; {
	case stall.GetUntil() != 0:
		return stall.Until
	case stall != nil && stall.Seen >= end:
		return Never
	}
	return t.now
}

// admit deals with an item from the source, and reports whether to go on.
func (r *receive) admit(it *Item) (bool, error) {
	if it.Key == "" {
		return r.claimFresh(it, 0)
	}
	r.value = append(r.value[:0], it.Key...)
	hash := cmp.Or(crc32.Checksum(r.value, castagnoli), 1)
	// INVARIANT(batches-hold-their-keys): No item goes out while an earlier one of its key is in another batch.
	if b := r.holder(hash); b != nil {
		if r.waitsFor(b.Claimed, b.Due) {
			r.Source.PassOver(hash)
			return true, nil
		}
		return true, r.unpack(b)
	}
	if r.totals.Rows == 0 {
		return r.claimFresh(it, hash)
	}
	f, err := r.keyHead(it.Key)
	if err != nil {
		return false, err
	} else if f.empty() {
		return r.claimFresh(it, hash)
	}
	if r.Pack {
		head, err := r.head(it.Key)
		if err != nil {
			return false, err
		}
		// Even a run of this receive is left to end, so that its key can go on in batches.
		if head.Claim != 0 && (r.packs || head.Claim != r.Request.Claim) && r.waitsFor(head.Tallied, head.Due) {
			r.Source.PassOver(hash)
			return true, nil
		}
	}
	row := it.row()
	if row.Behind = true; !r.open[it.Key] {
		r.Source.Advance()
		return true, r.save(row, indexEntries{})
	}
	return r.takeFresh(row)
}

// holder returns the batch that has a key, or nil.
func (r *receive) holder(keyHash uint32) *Batch {
	if b := r.holders.of(keyHash); b != nil && slices.Contains(r.totals.Batches, b) {
		return b
	}
	return nil
}

// waitsFor reports whether the items of a claim's keys are passed over, because it is running and recent.
func (r *receive) waitsFor(claimed, due int64) bool {
	if due <= r.now || claimed+r.patience <= r.now {
		return false
	}
	r.oldestPassed = min(cmp.Or(r.oldestPassed, claimed), claimed)
	return true
}

// claimFresh claims an item whose key has no rows.
func (r *receive) claimFresh(it *Item, keyHash uint32) (bool, error) {
	if !r.packs {
		r.open[it.Key] = true
		return r.takeFresh(it.row())
	}
	if !r.fits(it.Size) {
		return false, nil
	}
	r.pack.add(it, keyHash)
	r.Work++
	r.taken.Batch.Length++
	r.taken.Bytes += int(it.Size) + r.Overhead
	r.Source.Advance()
	return true, nil
}

func (r *receive) takeFresh(row *Row) (bool, error) {
	if !r.fits(row.Size) {
		return false, nil
	}
	r.Source.Advance()
	return true, r.take(row, indexEntries{})
}
