package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/keyload/keyload/internal/store/batch"
)

const (
	// MaxKeyBytes bounds table keys and list names.
	MaxKeyBytes = batch.MaxKeyBytes
	// cachedBytes bounds the values that the writer remembers after reading them from disk.
	cachedBytes = 4 << 10
)

// Txn is the single writer. It reads its own writes, and copies all bytes that it is given.
//
// A write that breaks its method's rule does nothing. If it is kept and published, the store
// fails, and none of the Txn becomes visible.
type Txn struct {
	// RareScans says that scans are no reason to keep their tables in order past the next checkpoint, which
	// would make every write to those dearer.
	RareScans bool

	reader
	store         *Store
	started       time.Time
	active, saved *overlay
	begun, kept   moment
	broken        error // By a write since the last Keep or Drop.
	keptBroken    error
}

// Applied returns the state that the Txn began from.
func (t *Txn) Applied() AppliedState { return t.store.Applied() }

// Get implements Reader.
func (t *Txn) Get(key []byte) ([]byte, error) {
	if value, known := t.stack[0].get(key); known {
		return value, nil
	}
	below := [...]layer{t.stack[1], t.saved.whole()}
	layers := below[:]
	if below[0].overlay == nil {
		layers = below[1:]
	}
	value, err := t.get(layers, key)
	if err != nil || len(value) > cachedBytes {
		return value, err
	}
	o := t.active
	o.mu.Lock()
	defer o.mu.Unlock()
	i := o.cellOf(key)
	c := &o.cells[i]
	c.cached, c.unused, c.value = true, value == nil, absent
	if value != nil {
		c.value = o.values.add(value)
	}
	return value, nil
}

// Scan implements Reader.
func (t *Txn) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	t.order(from, to)
	return t.reader.Scan(from, to, visit)
}

// ScanBackward implements Reader.
func (t *Txn) ScanBackward(from, to []byte, visit func(key, value []byte) bool) error {
	t.order(from, to)
	return t.reader.ScanBackward(from, to, visit)
}

func (t *Txn) order(from, to []byte) {
	switch reached, _ := tablesBetween(from, to); {
	case t.active.live.covers(reached):
	case t.RareScans:
		t.active.keepOrdered(reached)
	default:
		t.active.ask(reached)
	}
}

// Put sets a key of at most MaxKeyBytes.
func (t *Txn) Put(key, value []byte) {
	if o := t.active; t.fits(key) {
		o.mu.Lock()
		o.set(o.cellOf(key), o.values.add(value))
		o.mu.Unlock()
	}
}

// Delete removes a key, which need not exist.
func (t *Txn) Delete(key []byte) {
	o := t.active
	o.mu.Lock()
	o.set(o.cellOf(key), absent)
	o.mu.Unlock()
}

// DeleteRange removes the keys with from <= key < to, however many are stored.
func (t *Txn) DeleteRange(from, to []byte) {
	if bytes.Compare(from, to) >= 0 {
		if to == nil {
			t.broken = errors.New("a range to delete has no end")
		}
		return
	}
	o := t.active
	cells := o.cellsBetween(from, to)
	o.unorder(from, to, len(cells))
	o.mu.Lock()
	for _, c := range cells {
		o.set(c, cutOut)
	}
	o.mu.Unlock()
	c := o.editCuts()
	c.add(c.keys, string(from), string(to))
	c.sum.add(sumDeleteRange, xxhash.Sum64(from), xxhash.Sum64(to))
}

// Append adds a record to the journal, and returns its number.
func (t *Txn) Append(record []byte) uint64 { return t.append(record, false) }

// AppendShortLived is Append for a record that will soon be removed or rewritten. Such records are
// stored apart, so that they die by whole files.
func (t *Txn) AppendShortLived(record []byte) uint64 { return t.append(record, true) }

func (t *Txn) append(record []byte, shortLived bool) uint64 {
	o := t.active
	o.mu.Lock()
	o.records = append(o.records, appended{record: o.bodies.add(record), shortLived: shortLived})
	o.mu.Unlock()
	t.records++
	return t.records
}

// Rewrite replaces a record that exists. It is then no longer short-lived.
func (t *Txn) Rewrite(n uint64, record []byte) {
	// INVARIANT(removal-is-final): A removed record never comes back, so replicas agree on its IDs whenever they dropped them.
	if held, err := t.holds(n); !held {
		t.broken = cmp.Or(err, corrupt("record %d is rewritten, but it was removed", n))
		return
	}
	o := t.active
	o.mu.Lock()
	o.rewrite(n, o.values.add(record))
	o.mu.Unlock()
}

// Remove removes a record for good, if it is not gone already. Its IDs go with it, but lists may still name it.
func (t *Txn) Remove(n uint64) {
	if o := t.active; t.numbered(n) {
		o.mu.Lock()
		o.rewrite(n, absent)
		o.mu.Unlock()
	}
}

// Extend adds a record's number to a list. The position must be the list's length plus one. To
// spare a read, a position that does not follow the stored part fails only at the checkpoint.
func (t *Txn) Extend(name []byte, position, record uint64) {
	if !t.fits(name) {
		return
	}
	o := t.active
	o.mu.Lock()
	defer o.mu.Unlock()
	i := o.listOf(name)
	if l := &o.lists[i]; position == 0 || record == 0 || len(l.links) > 0 && position != l.last().position+1 {
		t.broken = errMisplaced(position, l.last().position)
	} else {
		o.link(i, position, record)
	}
}

// Unlink removes the positions from one through another from a list. The others keep theirs, and
// the list never gets shorter: if through is past its end, it goes on after that.
func (t *Txn) Unlink(name []byte, from, through uint64) {
	if from = max(from, 1); from > through || !t.fits(name) {
		return
	}
	length, err := t.length(name)
	if through > batch.MaxNumber {
		err = fmt.Errorf("position %d is out of range", through)
	}
	if err != nil {
		t.broken = err
		return
	}
	o := t.active
	o.mu.Lock()
	i := o.listOf(name)
	if through > length {
		o.link(i, through, 0)
	}
	o.mu.Unlock()
	c, l := o.editCuts(), life{i, o.lists[i].last().start}
	c.add(c.positions, l.positionKey(from), l.positionKey(through+1))
	c.sum.add(sumUnlink, mix(xxhash.Sum64(name), from), through)
}

// DropList removes a list, which need not exist, and leaves nothing of it. Its length is then 0.
func (t *Txn) DropList(name []byte) {
	if o := t.active; t.fits(name) {
		o.mu.Lock()
		o.link(o.listOf(name), 0, 0)
		o.mu.Unlock()
	}
}

// Index files a record's number under a hash, for as long as the record lasts. Hashes should be evenly spread.
func (t *Txn) Index(hash, record uint64) {
	if o := t.active; t.numbered(record) {
		o.mu.Lock()
		o.file(id{hash, record})
		o.mu.Unlock()
	}
}

// MarkErasure says that the writes around it erase something. What they replace then leaves the
// disk soon, and is among the Erasures until it has. It is no part of the content or the Checksum.
func (t *Txn) MarkErasure() { t.active.erasures++ }

func (t *Txn) numbered(n uint64) bool {
	if n == 0 || n > t.records {
		t.broken = corrupt("record %d is not among the %d of the journal", n, t.records)
	}
	return n != 0 && n <= t.records
}

func (t *Txn) fits(key []byte) bool {
	if len(key) > MaxKeyBytes {
		t.broken = fmt.Errorf("a key of %d bytes is over the limit of %d", len(key), MaxKeyBytes)
	}
	return len(key) <= MaxKeyBytes
}

// Keep keeps the writes since the last Keep or Drop.
func (t *Txn) Keep() {
	t.kept = t.active.now()
	if t.broken != nil {
		t.keptBroken = t.broken
	}
}

// Drop undoes the writes since the last Keep or Drop, and takes back their record numbers.
func (t *Txn) Drop() {
	if t.active.now() != t.kept {
		t.active.undo(t.kept)
	}
	t.records, t.broken = t.active.base+uint64(t.kept.records), nil
}

// Publish makes the kept writes visible at once, drops the others, and ends the Txn.
func (t *Txn) Publish(applied AppliedState) {
	if t.keptBroken != nil {
		t.store.fail(t.keptBroken)
		t.Abort()
		return
	}
	t.Drop()
	t.end(func(s *state) {
		if t.active.reordered {
			s.order, t.active.reordered = t.active.live.fork(), false
		}
		if bytes.Equal(applied.Config, s.applied.Config) {
			applied.Config = s.applied.Config
		} else {
			applied.Config = slices.Clone(applied.Config)
		}
		if t.kept.erasures != t.begun.erasures {
			s.erased = s.erased.through(Erasure{Index: applied.Index, Time: applied.Time, pending: true})
		}
		s.at, s.applied = t.kept, applied
		if s.lastWrite = time.Now(); s.firstWrite.IsZero() {
			s.firstWrite = s.lastWrite
		}
	})
}

// Abort undoes all writes, kept ones too, and ends the Txn. After its end, it does nothing.
func (t *Txn) Abort() {
	if t.active != nil {
		t.active.undo(t.begun)
		t.end(func(*state) {})
	}
}

func (t *Txn) end(publish func(*state)) {
	s, c := t.store, t.disk
	t.active.skipped = t.active.skipped[:0]
	s.writing.Add(int64(time.Since(t.started)))
	s.mu.Lock()
	publish(&s.state)
	s.endWrite()
	s.mu.Unlock()
	*t = Txn{}
	s.release(c)
}
