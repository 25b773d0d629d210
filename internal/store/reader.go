package store

import (
	"slices"

	"github.com/keyload/keyload/internal/store/internal/tree"
)

// Reader reads one consistent state, for one goroutine at a time. The bytes that it returns are
// read-only, and valid until the View is closed or the Txn ends. A visit function may read but not
// write, and stops the walk by returning false. Damage is an error, never a miss or an early end.
type Reader interface {
	// Get returns nil for an absent key. An empty value is not nil.
	Get(key []byte) ([]byte, error)
	// Scan visits the keys with from <= key < to, in order. A nil to is no bound.
	Scan(from, to []byte, visit func(key, value []byte) bool) error
	// ScanBackward visits the same keys as Scan, from the last to the first.
	ScanBackward(from, to []byte, visit func(key, value []byte) bool) error
	// First returns the first key that Scan would visit, or nil. It goes through all recent writes,
	// so it suits a rare call. But unlike a scan, it does not make later writes to the table dearer.
	First(from, to []byte) ([]byte, error)

	// Record returns a record of the journal, or nil if it was removed. An empty record is not nil.
	// They count from 1, and a number past the last is damage.
	Record(n uint64) ([]byte, error)
	// Fetch visits what Record would return for each number, and has the disk read them side by side.
	Fetch(numbers []uint64, visit func(i int, record []byte) bool) error
	// Skim is Fetch for a caller that keeps nothing: each record is valid only while it is visited.
	Skim(numbers []uint64, visit func(i int, record []byte) bool) error
	// Records returns the number of the last record, which may be removed.
	Records() uint64

	// List visits a list's entries from a position on, or back from it. Positions count from 1, and
	// removed ones are passed over.
	List(name []byte, from uint64, backward bool, visit func(position, record uint64) bool) error
	// Find returns the records that are filed under a hash and not removed, lowest first. It may use
	// the memory of spare.
	Find(hash uint64, spare []uint64) ([]uint64, error)
}

// reader looks in the active overlay, then in the frozen one if there is one, then on disk.
type reader struct {
	stack   [2]layer
	depth   int
	disk    *checkpoint
	records uint64

	table, tails, journal tree.Finder
	page                  pageReader
	probe                 []byte
	borrows               bool
	loan                  *loan
}

func (r *reader) layers() []layer { return r.stack[:r.depth] }

// key joins a space and a name in a buffer that lasts until the next read.
func (r *reader) key(space byte, name []byte) []byte {
	if r.probe == nil {
		r.probe = make([]byte, 0, 128)
	}
	r.probe = append(append(r.probe[:0], space), name...)
	return r.probe
}

// Get implements Reader.
func (r *reader) Get(key []byte) ([]byte, error) { return r.get(r.layers(), key) }

func (r *reader) get(layers []layer, key []byte) ([]byte, error) {
	for i := range layers {
		if value, known := layers[i].get(key); known {
			return value, nil
		}
	}
	return r.table.Get(&r.disk.tree, r.key(spaceTable, key))
}

// Records implements Reader.
func (r *reader) Records() uint64 { return r.records }

// recentRecord reports whether an overlay knows the answer, which may be that the record is removed.
func (r *reader) recentRecord(n uint64) (record []byte, shortLived, known bool, err error) {
	if n == 0 || n > r.records {
		return nil, false, false, corrupt("record %d is not among the %d of the journal", n, r.records)
	}
	for i := 0; i < r.depth && !known; i++ {
		record, shortLived, known = r.stack[i].record(n)
	}
	return record, shortLived, known, nil
}

// Record implements Reader.
func (r *reader) Record(n uint64) ([]byte, error) {
	if record, _, known, err := r.recentRecord(n); known || err != nil {
		return record, err
	}
	l, _, err := r.locate(n, true)
	if !l.exists() {
		return nil, err
	}
	stored := r.allocate(int(l.Length))
	if err := r.disk.segments.Read(stored, l.Extent); err != nil {
		return nil, err
	}
	return checkRecord(n, stored)
}

// holds reports whether a record exists.
func (r *reader) holds(n uint64) (bool, error) {
	if record, _, known, err := r.recentRecord(n); known || err != nil {
		return record != nil, err
	}
	l, _, err := r.locate(n, true)
	return l.exists(), err
}

// Find implements Reader.
func (r *reader) Find(hash uint64, spare []uint64) ([]uint64, error) {
	filed, err := r.findStored(spare[:0], hash)
	for i := range r.layers() {
		filed = r.stack[i].find(filed, hash)
	}
	// INVARIANT(find-order-is-logical): Replicas find the same records in the same order, however they are stored.
	slices.Sort(filed)
	filed = slices.DeleteFunc(slices.Compact(filed), func(n uint64) (gone bool) {
		held := false
		if err == nil {
			held, err = r.holds(n)
		}
		// INVARIANT(ids-go-with-their-records): An ID whose record is removed is not found, whether it is still stored or not.
		return !held
	})
	if err != nil {
		return nil, err
	}
	return filed, nil
}

// View is the state as of one Publish. However long it lives, it does not hold up the writer. It
// keeps the segments that it may read, unless the disk needs their space: see ErrRevoked.
type View struct {
	reader
	store   *Store
	applied AppliedState
}

// Applied returns the applied state that the view's state was published with.
func (v *View) Applied() AppliedState { return v.applied }

// Close releases the view. Closing it again does nothing.
func (v *View) Close() {
	if c := v.disk; c != nil {
		v.repay()
		v.reader = reader{}
		v.store.release(c)
	}
}
