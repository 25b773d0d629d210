package store

import "slices"

// Reader reads one consistent state, for one goroutine at a time. The bytes that it returns are
// read-only, and valid until the View is closed or the Txn ends. A visit function may read but not
// write, and stops the walk by returning false. Damage is an error, never a miss or an early end.
type Reader interface {
	// Get returns nil for an absent key. An empty value is not nil.
	Get(key []byte) ([]byte, error)
	// Scan visits the keys with from <= key < to, in order. A nil to is no bound.
	Scan(from, to []byte, visit func(key, value []byte) bool) error
	// Record returns a record of the journal. They count from 1, and a missing one is damage.
	Record(n uint64) ([]byte, error)
	// Records returns the number of the last record.
	Records() uint64
	// List visits a list's entries, starting with the one at from. Positions count from 1.
	// Backward from past the end, it starts with the last.
	List(name []byte, from uint64, backward bool, visit func(position, record uint64) bool) error
	// Find returns the records that are filed under a hash, lowest first. It may use the memory of spare.
	Find(hash uint64, spare []uint64) ([]uint64, error)
}

// reader looks in the active overlay, then in the frozen one if there is one, then on disk.
type reader struct {
	stack   [2]layer
	cursor  cursor
	records uint64
	spare   []uint64
}

func (r *reader) layers() []layer {
	if r.stack[1].overlay == nil {
		return r.stack[:1]
	}
	return r.stack[:]
}

// Get implements Reader.
func (r *reader) Get(key []byte) ([]byte, error) { return r.get(r.layers(), key) }

func (r *reader) get(layers []layer, key []byte) ([]byte, error) {
	for i := range layers {
		if value, known := layers[i].get(key); known {
			return value, nil
		}
	}
	return r.cursor.lookup(r.cursor.key(spaceTable, key))
}

// Records implements Reader.
func (r *reader) Records() uint64 { return r.records }

// Record implements Reader.
func (r *reader) Record(n uint64) ([]byte, error) {
	if n == 0 || n > r.records {
		return nil, corrupt("record %d is not among the %d of the journal", n, r.records)
	}
	for i := range r.layers() {
		if record := r.stack[i].record(n); record != nil {
			return record, nil
		}
	}
	return r.cursor.record(n)
}

// Find implements Reader.
func (r *reader) Find(hash uint64, spare []uint64) ([]uint64, error) {
	records, err := r.cursor.find(spare[:0], hash)
	if err != nil {
		return nil, err
	}
	for i := range r.layers() {
		records = r.stack[i].find(records, hash)
	}
	// INVARIANT(find-order-is-logical): Replicas find the same records in the same order, however they are stored.
	slices.Sort(records)
	return slices.Compact(records), nil
}

// View is the state as of one Publish. However long it lives, it does not hold up the writer, but
// space freed meanwhile is reused only after Close.
type View struct {
	reader
	applied AppliedState
}

// Applied returns the applied state that the view's state was published with.
func (v *View) Applied() AppliedState { return v.applied }

// Close releases the view. Closing it again does nothing.
func (v *View) Close() {
	if d := v.cursor.disk; d != nil {
		v.reader = reader{}
		d.release()
	}
}
