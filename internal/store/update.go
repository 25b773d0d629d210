package store

import (
	"bytes"
	"errors"
	"slices"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/keyload/keyload/internal/fault"
)

// update writes the next checkpoint. It reads only from the last one, through old.
type update struct {
	old    *cursor
	bucket *bbolt.Bucket
	root   root
}

// next writes a frozen overlay on top of d in one transaction, and opens the result.
func (d *disk) next(o *overlay, applied AppliedState) (*disk, error) {
	u := &update{old: &cursor{disk: d}, root: *d.root}
	u.root.applied = applied
	var tx *bbolt.Tx
	err := guarded(func() (err error) {
		if tx, err = d.file.db.Begin(true); err != nil {
			return err
		}
		// A commit that failed in its last sync, or a damaged meta page, leaves bbolt elsewhere.
		if tx.ID() != d.tx.ID()+1 {
			return corrupt("the file is no longer at its last checkpoint")
		}
		u.bucket = tx.Bucket(bucketName)
		u.bucket.FillPercent = 0.9
		if err := u.write(o); err != nil {
			return err
		}
		fault.Point("during-checkpoint")
		return tx.Commit()
	})
	if errors.Is(err, bolterrors.ErrIncompatibleValue) {
		err = corrupt("a block is flagged as a bucket")
	}
	if err != nil {
		if tx != nil {
			_ = tx.Rollback() // A failed Commit has done so already.
		}
		return nil, err
	}
	root := u.root
	return d.file.latest(&root, d.free)
}

func (u *update) write(o *overlay) error {
	changes, err := u.listChanges(o, o.tableChanges())
	if err != nil {
		return err
	}
	slices.SortFunc(changes, func(a, b change) int { return bytes.Compare(a.key, b.key) })
	if err := u.writeTree(changes); err != nil {
		return err
	}
	if err := u.writeRuns(o.ids); err != nil {
		return err
	}
	if err := u.writeJournal(o); err != nil {
		return err
	}
	if err := u.remove(rootKey); err != nil {
		return err
	}
	return u.put(rootKey, u.root.encode())
}

// put seals a payload, which it keeps.
func (u *update) put(key, payload []byte) error {
	return u.bucket.Put(key, seal(key, payload))
}

// remove deletes a key that must exist. Blocks are always removed before they are written again:
// if a damaged branch led bbolt astray, the old block would otherwise live on beside the new.
func (u *update) remove(key []byte) error {
	if u.bucket.Get(key) == nil {
		return corrupt("a block is not where its key belongs")
	}
	return u.bucket.Delete(key)
}

func (u *update) nextSerial() uint64 {
	u.root.serial++
	return u.root.serial
}
