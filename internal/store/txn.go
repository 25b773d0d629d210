package store

import (
	"bytes"
	"fmt"
	"slices"
)

const (
	// MaxKeyBytes bounds table keys and list names.
	MaxKeyBytes = 16 << 10
	// MaxRecords bounds the numbers that Index takes.
	MaxRecords = 1<<40 - 1
	// cachedBytes bounds the values that the writer remembers after reading them from disk.
	cachedBytes = 4 << 10
)

// Txn is the single writer. It reads its own writes, and copies all bytes that it is given.
//
// A write that breaks its method's rule does nothing. If it is kept and published, the store
// fails, and none of the Txn becomes visible.
type Txn struct {
	reader
	store         *Store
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
	reached, _ := tablesBetween(from, to)
	t.active.keepOrdered(reached)
	return t.reader.Scan(from, to, visit)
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

// Append adds a record to the journal, and returns its number.
func (t *Txn) Append(record []byte) uint64 {
	o := t.active
	o.mu.Lock()
	o.records = append(o.records, appended{record: o.bodies.add(record)})
	o.mu.Unlock()
	t.records++
	return t.records
}

// Rewrite replaces a record that exists.
func (t *Txn) Rewrite(n uint64, record []byte) {
	if n == 0 || n > t.records {
		t.broken = corrupt("record %d is rewritten, but the journal has %d", n, t.records)
		return
	}
	t.active.mu.Lock()
	t.active.rewrite(n, record)
	t.active.mu.Unlock()
}

// Extend adds a record's number to a list. The position must be the list's length plus one. To
// spare a read, a position that does not follow the stored part fails only at the checkpoint.
func (t *Txn) Extend(name []byte, position, record uint64) {
	if o := t.active; t.fits(name) {
		o.mu.Lock()
		if err := o.extend(name, position, record); err != nil {
			t.broken = err
		}
		o.mu.Unlock()
	}
}

// Index files a record's number under a hash, for good. Hashes should be evenly spread.
func (t *Txn) Index(hash, record uint64) {
	if record > MaxRecords {
		t.broken = corrupt("record number %d is out of range", record)
		return
	}
	t.active.mu.Lock()
	t.active.file(id{hash, record})
	t.active.mu.Unlock()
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
		s.at, s.applied, s.unsaved = t.kept, applied, true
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
	s, d := t.store, t.cursor.disk
	t.active.skipped = t.active.skipped[:0]
	s.mu.Lock()
	publish(&s.state)
	s.endWrite()
	s.mu.Unlock()
	*t = Txn{}
	d.release()
}
