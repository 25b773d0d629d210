package store_test

import (
	"testing"

	"github.com/keyload/keyload/internal/store"
)

// checksumOf runs writes on a store that holds a key, a record and a list, in memory or on disk.
func checksumOf(t *testing.T, onDisk bool, writes func(*store.Txn)) uint64 {
	s := open(t, newPath(t), store.Options{})
	tx := must(s.Begin())
	tx.Put([]byte("old"), []byte("0"))
	tx.Extend([]byte("list"), 1, tx.Append([]byte("first")))
	tx.Keep()
	tx.Publish(store.AppliedState{Index: 1})
	if onDisk {
		ok(t, s.Checkpoint())
	}
	tx = must(s.Begin())
	defer tx.Abort()
	writes(tx)
	tx.Keep()
	return tx.Checksum()
}

func oneOfEach(tx *store.Txn) {
	tx.Put([]byte("a"), []byte("1"))
	tx.Put([]byte("b"), []byte("2"))
	tx.Delete([]byte("old"))
	tx.Rewrite(1, []byte("erased"))
	tx.Extend([]byte("list"), 2, tx.Append([]byte("second")))
	tx.Extend([]byte("list"), 3, 1)
	tx.Index(7, 2)
}

func TestAChecksumIsOfWhatWasFinallyWritten(t *testing.T) {
	roundabout := func(tx *store.Txn) {
		tx.Put([]byte("b"), []byte("draft"))
		tx.Put([]byte("old"), []byte("draft"))
		tx.Rewrite(tx.Append([]byte("draft")), []byte("second"))
		tx.Index(7, 2)
		tx.Keep()
		tx.Put([]byte("dropped"), nil)
		tx.Rewrite(2, []byte("dropped"))
		tx.Extend([]byte("list"), 2, tx.Append(nil))
		tx.Drop()
		tx.Extend([]byte("list"), 2, 2)
		tx.Rewrite(1, []byte("erased"))
		tx.Extend([]byte("list"), 3, 1)
		tx.Delete([]byte("old"))
		tx.Put([]byte("b"), []byte("2"))
		tx.Put([]byte("a"), []byte("1"))
	}
	for _, onDisk := range []bool{false, true} {
		got := [3]uint64{checksumOf(t, onDisk, oneOfEach), checksumOf(t, onDisk, roundabout), checksumOf(t, onDisk, func(*store.Txn) {})}
		if want := [3]uint64{0x65c34e12e2c12a0c, 0x65c34e12e2c12a0c, 0}; got != want {
			t.Errorf("got %#x, want %#x", got, want)
		}
	}
}

func TestAChecksumOfRemovalsDoesNotDependOnWhereThingsAre(t *testing.T) {
	for _, onDisk := range []bool{false, true} {
		got := checksumOf(t, onDisk, func(tx *store.Txn) {
			tx.DeleteRange([]byte("a"), []byte("p"))
			tx.Remove(1)
			tx.Unlink([]byte("list"), 1, 1)
			tx.DropList([]byte("list"))
			tx.AppendShortLived([]byte("job"))
			tx.MarkErasure()
		})
		if want := uint64(0x42680c317e153836); got != want {
			t.Errorf("got %#x, want %#x", got, want)
		}
	}
}

func TestAChecksumShowsEachKindOfWrite(t *testing.T) {
	seen := map[uint64]string{}
	for name, more := range map[string]func(*store.Txn){
		"nothing":              func(*store.Txn) {},
		"swapped values":       func(tx *store.Txn) { tx.Put([]byte("a"), []byte("2")); tx.Put([]byte("b"), []byte("1")) },
		"an empty value":       func(tx *store.Txn) { tx.Put([]byte("a"), nil) },
		"a deletion":           func(tx *store.Txn) { tx.Delete([]byte("a")) },
		"a record":             func(tx *store.Txn) { tx.Append(nil) },
		"a rewrite":            func(tx *store.Txn) { tx.Rewrite(1, nil) },
		"a link":               func(tx *store.Txn) { tx.Extend([]byte("list"), 4, 1) },
		"another link":         func(tx *store.Txn) { tx.Extend([]byte("list"), 4, 2) },
		"another list":         func(tx *store.Txn) { tx.Extend([]byte("other"), 1, 1) },
		"a short-lived record": func(tx *store.Txn) { tx.AppendShortLived(nil) },
		"a removal":            func(tx *store.Txn) { tx.Remove(1) },
		"a range":              func(tx *store.Txn) { tx.DeleteRange([]byte("x"), []byte("y")) },
		"another range":        func(tx *store.Txn) { tx.DeleteRange([]byte("x"), []byte("z")) },
		"an unlink":            func(tx *store.Txn) { tx.Unlink([]byte("list"), 1, 1) },
		"another unlink":       func(tx *store.Txn) { tx.Unlink([]byte("list"), 1, 2) },
		"a drop":               func(tx *store.Txn) { tx.DropList([]byte("list")) },
		"an ID":                func(tx *store.Txn) { tx.Index(7, 1) },
	} {
		sum := checksumOf(t, false, func(tx *store.Txn) { oneOfEach(tx); more(tx) })
		if twin, taken := seen[sum]; taken {
			t.Errorf("%s and %s have one checksum", name, twin)
		}
		seen[sum] = name
	}
}
